"""Whole EI of wide layers: its time on one core, and its accuracy against multilevel splitting.

python -m benchmarks.ei_wide [speed] [accuracy]
"""

import math
import resource
import sys
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from benchmarks.splitting import log_volumes
from benchmarks.timing import DEVICE, one_core, timed
from pipeline.ei import measure
from pipeline.ei.bins import OutputBins, thresholds
from pipeline.ei.kernels import linear
from pipeline.ei.measurement import Measurement
from pipeline.ei.polytope import Polytopes
from pipeline.ei.preimages import Preimages

BINS, SEEDS, SPLIT_DRAWS = 8, 8, 24
CUTS = thresholds(nn.Tanh(), OutputBins(-1, 1, BINS), torch.device("cpu"))


def timed_layer(inputs: int, outputs: int) -> tuple[float, Measurement]:
    return timed(measure, linear(torch.randn(outputs, inputs, device=DEVICE) * 1.5 / inputs**0.5), "tanh")


def speed() -> None:
    for inputs, outputs in ((196, 256), (784, 1024), (768, 3072), (4096, 4096)):
        seconds, found = timed_layer(inputs, outputs)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        error = found.ei_stderr / found.ei
        print(
            f"ei: {inputs}-{outputs} in {seconds:.2f} s, {found.ei:.0f} bits ± {error:.2%}; peak memory {memory:.2f} GB"
        )


def layers() -> Iterator[tuple[str, Tensor, Tensor]]:
    """Of tanh units. Most are of the kinds that expectation propagation alone gets wrong."""
    normal, none = torch.randn, torch.zeros
    yield "random", 0.3 * normal(40, 28), 0.3 * normal(40)
    yield "many inputs", 0.15 * normal(20, 80), none(20)
    yield "many outputs", 0.4 * normal(400, 12), 0.3 * normal(400)
    yield "saturated", 5 * normal(60, 20), normal(60)
    yield "rank 3", 0.2 * normal(50, 3) @ normal(3, 20) + 0.005 * normal(50, 20), 0.2 * normal(50)
    yield "one common direction", 0.3 * normal(20) + 0.04 * normal(100, 20), 0.1 * normal(100)
    yield "heavy tails", 0.1 * normal(30, 24) / normal(30, 24).abs().clamp_min(0.01), none(30)
    yield "three copies", 0.3 * normal(14, 20).repeat(3, 1) + 0.002 * normal(42, 20), none(42)
    yield "ten near copies", 0.3 * normal(10, 20).repeat(10, 1) + 0.01 * normal(100, 20), none(100)
    yield "nearly diagonal", torch.diag(1 + torch.rand(28)) + 0.01 * normal(28, 28), none(28)
    yield "smooth filters", 0.7 * (-((torch.linspace(0, 20, 50)[:, None] - torch.arange(20)) ** 2) / 8).exp(), none(50)
    yield "sparse", normal(36, 24) * (torch.rand(36, 24) < 0.12) + 1e-4 * normal(36, 24), none(36)


def split_log_ratios(weight: Tensor, bias: Tensor, u: Tensor) -> Tensor:
    """log P(y | x's cell) - log P(y), in nats, for z = weight @ u + bias."""
    z, length, reach = u @ weight.T + bias, weight.norm(dim=1), weight.abs().sum(1)
    fences, bins = (
        torch.cat([torch.tensor([-math.inf]), CUTS.at, torch.tensor([math.inf])]),
        torch.bucketize(z, CUTS.at),
    )
    low, high = ((fences[side] - z).clamp(-reach, reach) / length for side in (bins, bins + 1))

    def log_share(corner: Tensor, side: float) -> Tensor:
        bounds = torch.cat([corner - u, low], 1), torch.cat([corner + side - u, high], 1)
        polytopes = Polytopes((weight / length[:, None])[None], *bounds)
        return log_volumes(polytopes) - u.shape[1] * math.log(side)

    return log_share((u * BINS).floor() / BINS, 1 / BINS) - log_share(torch.zeros_like(u), 1)


def accuracy() -> None:
    """The reference is a long run of ours, moved by the mean difference of splitting from it on some draws."""
    close, covered = 0, 0
    for count, (name, weight, bias) in enumerate(list(layers()), 1):
        layer, u = linear(weight, bias), torch.rand(SPLIT_DRAWS, weight.shape[1])
        on_cube = 2 * weight, bias - weight.sum(1)
        ours = Preimages(*on_cube, CUTS, BINS).log_ratios(u, 0.01, True, torch.Generator().manual_seed(0))
        assert ours.corrections is not None
        gaps = (split_log_ratios(*on_cube, u) - ours.fitted - ours.corrections[:, 0]) / math.log(2)
        truth = measure(layer, "tanh", relative_tolerance=0.001, seed=SEEDS).ei + float(gaps.mean())
        doubt = math.hypot(gaps.std() / SPLIT_DRAWS**0.5, 0.001 * truth)
        runs = [measure(layer, "tanh", seed=seed) for seed in range(SEEDS)]
        close += sum(abs(run.ei - truth) <= 0.01 * truth + 2 * doubt for run in runs)
        covered += sum(abs(run.ei - truth) <= 2 * run.ei_stderr for run in runs)
        print(
            f"ei: {name}: {truth:.2f} ± {doubt:.2f} bits, of which splitting moved {gaps.mean():+.2f}; ours "
            f"{min(run.ei for run in runs):.2f} to {max(run.ei for run in runs):.2f} ± {runs[0].ei_stderr:.2f}. So "
            "far, "
            f"of {count * SEEDS}: {close} within 1% and twice the doubt, {covered} within two standard errors",
            flush=True,
        )


if __name__ == "__main__":
    one_core()
    torch.manual_seed(0)
    for part in sys.argv[1:] or ("speed", "accuracy"):
        {"speed": speed, "accuracy": accuracy}[part]()
