"""-log q(target|z), for classes, numbers and reconstructions."""

from torch import Tensor
from torch.nn import functional


def distortion(outputs: Tensor, x: Tensor, image: bool) -> Tensor:
    """-log q(x|z) in nats: Bernoulli for pixels, else a unit normal without its constant."""
    if image:
        return functional.binary_cross_entropy_with_logits(outputs, x.expand_as(outputs), reduction="none").sum(-1)
    return 0.5 * (outputs - x).square().sum(-1)


def log_softmax(logits: Tensor) -> Tensor:
    """Over the last axis. A CPU is several times faster at it when the few classes do not come last in memory."""
    return logits.mT.log_softmax(-2).mT


def label_values(values: Tensor, y: Tensor) -> Tensor:
    """values[..., y], for labels that broadcast over the leading axes."""
    return values.gather(-1, y.expand(values.shape[:-1]).unsqueeze(-1)).squeeze(-1)


def misfit(
    task: str,
    outputs: Tensor,
    targets: Tensor,
    image: bool,
    smoothing: Tensor | None = None,
    confidence: Tensor | None = None,
) -> Tensor:
    """-log q(target|z) in nats. Numbers have a normal of unit variance, without its constant.

    Classes may get each member's label smoothing and confidence penalty.
    """
    if task == "reconstruct":
        return distortion(outputs, targets, image)
    if task == "regress":
        return 0.5 * (outputs.squeeze(-1) - targets).square()
    log_q = log_softmax(outputs)
    fit = -label_values(log_q, targets)
    if smoothing is not None:
        fit = (1 - smoothing) * fit - smoothing * log_q.mean(-1)
    if confidence is not None:
        fit = fit + confidence * (log_q.exp() * log_q).sum(-1)
    return fit
