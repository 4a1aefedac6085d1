"""Errors, calibration and information of trained packs, in fp32. A figure is a tensor of (members, examples)."""

import math

import torch
from torch import Tensor

from pipeline.data.dataset import Dataset, Split, surprise_bits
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
    """The figures, and the test predictions from the mean of z, as the saved model makes them."""
    figures: dict[str, Tensor] = {}
    uppers = {}
    for name, split in (("train", data.train.head(TRAIN_EXAMPLES)), ("val", data.val), ("test", data.test)):
        posterior = posteriors(model, loop.tensor(split.x), batch)
        found, predictions = _split_figures(model, posterior, split, seeds, name)
        if model.any_noisy and posterior.shear is None:
            found["izx_lower_bits"], uppers[name] = _bounds(posterior, seeds, name)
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


def _split_figures(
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
        "rate_bits": posterior.rate().double() / math.log(2),
        "izy_bits": torch.tensor(surprise_bits(split.y), device=y.device) + fit / math.log(2),
    }, by_mean.argmax(-1)


def calibration_error(probabilities: Tensor, y: Tensor) -> Tensor:
    """Each example's term of the mean gap between confidence and accuracy, over equal bins of confidence."""
    confidence, predicted = probabilities.nan_to_num().double().max(-1)
    bins = (confidence * CALIBRATION_BINS).long().clamp_max(CALIBRATION_BINS - 1)
    excess = confidence - (predicted == y).double()
    gaps = confidence.new_zeros(len(confidence), CALIBRATION_BINS).scatter_add_(1, bins, excess)
    return excess * gaps.sign().gather(1, bins)


def _bounds(posterior: Posterior, seeds: Seeds, name: str) -> tuple[Tensor, Tensor]:
    mean, scale = posterior.mean[:, :BOUND_EXAMPLES], posterior.scale[:, :BOUND_EXAMPLES]
    found = [encoder_bounds(*member) for member in zip(mean, scale, seeds.normal(f"{name} bounds", 0, *mean.shape[1:]))]
    return torch.stack([bounds.lower for bounds in found]), torch.stack([bounds.upper for bounds in found])
