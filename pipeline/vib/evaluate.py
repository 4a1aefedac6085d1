"""Errors, calibration and information of trained packs, in fp32. Every figure is a tensor of (members,)."""

import math

import torch
from torch import Tensor

from pipeline.data.dataset import Dataset, Split, entropy_bits
from pipeline.mi.encoder_bounds import encoder_bounds
from pipeline.pack.loop import Loop
from pipeline.pack.random import Seeds
from pipeline.vib.bottleneck import Posterior
from pipeline.vib.model import Model
from pipeline.vib.train import label_values

SAMPLES = 12
CALIBRATION_BINS = 15
BOUND_EXAMPLES = 1000
TRAIN_EXAMPLES = 10_000


def posteriors(model: Model, x: Tensor, batch: int = 1000) -> Posterior:
    parts = [model.encode(part.expand(len(model.noisy), -1, -1)) for part in x.flatten(1).split(batch)]
    fields = zip(*((part.mean, part.scale, part.shear) for part in parts))
    return Posterior(*(None if field[0] is None else torch.cat(field, 1) for field in fields))  # type: ignore[arg-type]


def classification(
    model: Model, data: Dataset, seeds: Seeds, loop: Loop, batch: int = 1000
) -> tuple[dict[str, Tensor], Tensor]:
    """The figures, and the (members, test examples) predictions from the mean of z, as the saved model makes them."""
    figures: dict[str, Tensor] = {}
    uppers = {}
    for name, split in (("train", data.train.head(TRAIN_EXAMPLES)), ("val", data.val), ("test", data.test)):
        posterior = posteriors(model, loop.tensor(split.x), batch)
        found, predictions = _split_figures(model, posterior, split, seeds, name)
        if model.any_noisy and posterior.shear is None:
            found["izx_lower_bits"], uppers[name] = _bounds(posterior, seeds, name)
        figures |= {f"{name}_{key}": value for key, value in found.items()}
    for name, upper in uppers.items():
        chosen = upper.gather(1, uppers["val"].argmin(1, keepdim=True)).squeeze(1)
        figures[f"{name}_izx_upper_bits"] = torch.minimum(chosen, figures[f"{name}_rate_bits"])
    figures["gap"] = figures["test_error"] - figures["train_error"]

    # Information is reported on the test split unless a name says otherwise. A baseline has no finite I(Z;X).
    noisy = model.noisy.flatten() > 0
    return {
        (key.removeprefix("test_") if key.endswith("_bits") else key): (
            value.where(noisy, math.nan) if "rate" in key or "izx" in key else value
        )
        for key, value in figures.items()
    }, predictions


def _split_figures(
    model: Model, posterior: Posterior, split: Split, seeds: Seeds, name: str
) -> tuple[dict[str, Tensor], Tensor]:
    y = torch.tensor(split.y, device=seeds.device)

    def error(scores: Tensor) -> Tensor:
        return (scores.argmax(-1) != y).double().mean(1)

    by_mean = model.decode(posterior, None)[:, 0]
    pooled, fit = (torch.full_like(by_mean, -math.inf), torch.zeros(len(seeds), dtype=torch.float64, device=y.device))
    for sample in range(SAMPLES):
        log_q = model.decode(posterior, seeds.normal(name, sample, 1, len(y), model.size))[:, 0].log_softmax(-1)
        pooled = torch.logaddexp(pooled, log_q - math.log(SAMPLES))
        fit += label_values(log_q, y).double().mean(1) / SAMPLES
    return {
        "error": error(pooled),
        "error_mean_z": error(by_mean),
        "error_one_z": error(log_q),
        "nll": -label_values(pooled, y).double().mean(1),
        "ece": calibration_error(pooled.exp(), y),
        "rate_bits": posterior.rate().double().mean(1) / math.log(2),
        "izy_bits": entropy_bits(split.y) + fit / math.log(2),
    }, by_mean.argmax(-1)


def calibration_error(probabilities: Tensor, y: Tensor) -> Tensor:
    """The mean gap between confidence and accuracy, over equal bins of confidence."""
    confidence, predicted = probabilities.nan_to_num().double().max(-1)
    bins = (confidence * CALIBRATION_BINS).long().clamp_max(CALIBRATION_BINS - 1)
    gaps = confidence.new_zeros(len(confidence), CALIBRATION_BINS)
    return gaps.scatter_add_(1, bins, confidence - (predicted == y).double()).abs().sum(1) / len(y)


def _bounds(posterior: Posterior, seeds: Seeds, name: str) -> tuple[Tensor, Tensor]:
    mean, scale = posterior.mean[:, :BOUND_EXAMPLES], posterior.scale[:, :BOUND_EXAMPLES]
    found = [encoder_bounds(*member) for member in zip(mean, scale, seeds.normal(f"{name} bounds", 0, *mean.shape[1:]))]
    return mean.new_tensor([bounds.lower for bounds in found]), torch.stack([bounds.upper for bounds in found])
