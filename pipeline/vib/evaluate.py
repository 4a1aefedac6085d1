"""Errors, calibration and information of trained packs, in fp32. A figure is a tensor of (members, examples)."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from pipeline.data.dataset import Dataset, Split, surprise_bits
from pipeline.mi.encoder_bounds import encoder_bounds
from pipeline.mi.infonce import infonce_terms
from pipeline.mi.intervals import unexplained
from pipeline.pack.loop import Loop
from pipeline.pack.random import Seeds
from pipeline.vib.bottleneck import Posterior
from pipeline.vib.misfit import label_values
from pipeline.vib.model import Model, posteriors

SAMPLES = 12
CALIBRATION_BINS = 15
BOUND_EXAMPLES = 1000
INFORMATION_SAMPLES = 3
RATE_SAMPLES = 4  # where the prior gives the rate no closed form
LEAST_SPREAD = 1e-4  # in standard deviations of the label
TRAIN_EXAMPLES = 10_000


def measured(
    model: Model, data: Dataset, seeds: Seeds, loop: Loop, batch: int = 1000
) -> tuple[dict[str, Tensor], Tensor]:
    """The figures, and the test predictions from the mean of z, as the saved model makes them."""
    figures: dict[str, Tensor] = {}
    uppers = {}
    splits = {"train": data.train.head(TRAIN_EXAMPLES), "val": data.val, "test": data.test}
    split_figures: Callable = _class_figures
    if data.target:
        on_val = posteriors(model, loop.tensor(data.val.x), batch)
        misses = _sampled(model, on_val, seeds, "val") - loop.tensor(data.val.y)
        split_figures = partial(_amount_figures, misses.square().mean((1, 2)).sqrt(), data.target["scale"])
    for name, split in splits.items():
        posterior = posteriors(model, loop.tensor(split.x), batch)
        found, predictions = split_figures(model, posterior, split, seeds, name)
        found |= _rates(model, posterior, split, seeds, name)
        if model.any_noisy and posterior.shear is None:
            found["izx_lower_bits"], uppers[name] = _bounds(model, posterior, seeds, name)
        figures |= {f"{name}_{key}": value for key, value in found.items()}
    for name, upper in uppers.items():
        figures[f"{name}_izx_upper_bits"] = upper[range(len(seeds)), uppers["val"].mean(2).argmin(1)]

    # Information is reported on the test split unless a name says otherwise. A baseline has no finite I(Z;X).
    noisy = model.noisy.view(-1, 1) > 0
    return {
        (key.removeprefix("test_") if key.endswith("_bits") else key): (
            value.where(noisy, math.nan) if "rate" in key or "izx" in key else value
        )
        for key, value in figures.items()
    }, predictions


def _class_figures(
    model: Model, posterior: Posterior, split: Split, seeds: Seeds, name: str
) -> tuple[dict[str, Tensor], Tensor]:
    y = torch.tensor(split.y, device=seeds.device)

    by_mean = model.decode(posterior, None)[:, 0]
    pooled, fit = torch.full_like(by_mean, -math.inf), torch.zeros_like(by_mean[..., 0], dtype=torch.float64)
    for sample in range(SAMPLES):
        log_q = model.decode(posterior, seeds.normal(name, sample, 1, len(y), model.size))[:, 0].log_softmax(-1)
        pooled = torch.logaddexp(pooled, log_q - math.log(SAMPLES))
        fit += label_values(log_q, y).double() / SAMPLES
    return {
        "error": pooled.argmax(-1) != y,
        "error_mean_z": by_mean.argmax(-1) != y,
        "error_one_z": log_q.argmax(-1) != y,
        "nll": -label_values(pooled, y),
        "ece": calibration_error(pooled.exp(), y),
        "izy_bits": torch.tensor(surprise_bits(split.y), device=y.device) + fit / math.log(2),
    }, by_mean.argmax(-1)


def _sampled(model: Model, posterior: Posterior, seeds: Seeds, name: str) -> Tensor:
    """(members, samples, examples) predictions of a number."""
    draws = (seeds.normal(name, sample, 1, *posterior.mean.shape[1:]) for sample in range(SAMPLES))
    return torch.cat([model.decode(posterior, noise) for noise in draws], 1).squeeze(3)


def _amount_figures(
    spread: Tensor, unit: float, model: Model, posterior: Posterior, split: Split, seeds: Seeds, name: str
) -> tuple[dict[str, Tensor], Tensor]:
    """q(y|z) is normal, with each member's `spread` on validation. `unit` is the label's own scale."""
    y = torch.tensor(split.y, device=seeds.device)
    by_mean, sampled = model.decode(posterior, None)[:, 0, :, 0], _sampled(model, posterior, seeds, name)
    spread = spread.clamp_min(LEAST_SPREAD).view(-1, 1, 1)
    log_q = torch.distributions.Normal(sampled, spread, validate_args=False).log_prob(y)
    predictions = {"error": sampled.mean(1), "error_mean_z": by_mean, "error_one_z": sampled[:, -1]}
    squares = {key: (found - y).square().cpu().numpy() for key, found in predictions.items()}
    figures = {key: torch.from_numpy(unexplained(errors, split.y)) for key, errors in squares.items()}
    return figures | {
        "squared_error": (predictions["error"] - y).double().square() * unit**2,
        "nll": math.log(SAMPLES * unit) - log_q.logsumexp(1),
        "izy_bits": torch.stack([label_information(*member, y) for member in zip(sampled, spread)]),
    }, by_mean


def label_information(means: Tensor, spread: Tensor, y: Tensor) -> Tensor:
    """Each example's term of a lower bound on I(Z;Y) in bits, from (samples, examples) means of a normal q(y|z).

    H(Y) of a number is unknown, and a normal's in its place would give no bound. This is InfoNCE with q as its critic.
    """
    means, y = means[:INFORMATION_SAMPLES, :BOUND_EXAMPLES], y[:BOUND_EXAMPLES]
    scores = -0.5 * ((y[:, None] - means[:, None]) / spread).square()  # [sample, i, j]: y_i given z_j
    return infonce_terms(scores).double().mean(0) / math.log(2)


def calibration_error(probabilities: Tensor, y: Tensor) -> Tensor:
    """Each example's term of the mean gap between confidence and accuracy, over equal bins of confidence."""
    confidence, predicted = probabilities.nan_to_num().double().max(-1)
    bins = (confidence * CALIBRATION_BINS).long().clamp_max(CALIBRATION_BINS - 1)
    excess = confidence - (predicted == y).double()
    gaps = confidence.new_zeros(len(confidence), CALIBRATION_BINS).scatter_add_(1, bins, excess)
    return excess * gaps.sign().gather(1, bins)


def _rates(model: Model, posterior: Posterior, split: Split, seeds: Seeds, name: str) -> dict[str, Tensor]:
    if model.prior is None:
        return {"rate_bits": posterior.rate().double() / math.log(2)}
    draws = (seeds.normal(f"{name} rate", sample, len(split.y), model.size) for sample in range(RATE_SAMPLES))
    nats = {"rate_bits": torch.stack([model.rate(posterior, noise) for noise in draws]).mean(0)}
    if model.knows_classes:
        y = torch.tensor(split.y, device=seeds.device)
        nats["residual_rate_bits"] = model.prior.residual(posterior, y.expand(len(seeds), -1))
    return {key: value.double() / math.log(2) for key, value in nats.items()}


def _bounds(model: Model, posterior: Posterior, seeds: Seeds, name: str) -> tuple[Tensor, Tensor]:
    mean, scale = posterior.mean[:, :BOUND_EXAMPLES], posterior.scale[:, :BOUND_EXAMPLES]
    noise = seeds.normal(f"{name} bounds", 0, *mean.shape[1:])
    log_priors = [None] * len(seeds) if model.prior is None else model.prior.log_density(mean + scale * noise)
    found = list(map(encoder_bounds, mean, scale, noise, log_priors))
    return torch.stack([bounds.lower for bounds in found]), torch.stack([bounds.upper for bounds in found])
