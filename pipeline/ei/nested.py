"""Whole EI = H(Y) - H(Y|X) by nested sampling, with a standard error.

H(Y) comes from independent inputs. H(Y|X) is a multilevel sum: very many input cells with few points
each settle the mean over cells, and ever fewer cells with ever more points remove the bias that few points
leave. A pool of the first inputs, shrunk to the size of a cell, supplies those points.
Entropies use Grassberger's (2003) estimator.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from pipeline.ei.bins import OutputBins
from pipeline.ei.channel import Channel, Unresolved
from pipeline.pack.heap import keep_heap

PILOT = 2**12
FIRST_COUNT = 2**15
POOL = 2**17  # points kept for reuse inside cells, unless a cell needs more
POOL_ELEMENTS = 2**26  # 256 MB
CHUNK_ELEMENTS = 2**17  # stays in a core's cache
FIRST_POINTS = 16  # a cell's points at the first level; each further level has four times as many
MIN_LEVELS = 4  # the estimator keeps a bias of 0.7 bit / points, even with few states
SOBOL_CELLS = 256
FIRST_REPLICATES = 32  # of the first level, from which its variance is judged
ROUGH_BITS, ROUGH_REPLICATES = 0.04, 8  # from this tolerance, so many already give less error than is asked for
MAX_UNSEEN_BITS = 0.1  # a larger correction for unseen states is a guess, and no EI is given
DOUBT = 0.25  # the share of that correction that counts as error
DROPPED = -1


class TooManyStates(Unresolved):
    """To count."""


@dataclass(frozen=True)
class Precision:
    """The standard error at which sampling stops, and the samples after which it does anyway."""

    bits: float
    share: float  # of EI, which volumes settle for too
    max_samples: int


@dataclass
class Level:
    """Independent replicates of one term of the multilevel sum."""

    points: int
    values: list[float] = field(default_factory=list)
    rare: np.ndarray = field(default_factory=lambda: np.zeros(3))  # states seen once, seen twice; samples

    @property
    def cells(self) -> int:
        return SOBOL_CELLS if self.points == FIRST_POINTS else max(1, 1024 // self.points)

    @property
    def cost(self) -> int:
        return self.points * self.cells

    @property
    def variance(self) -> float:
        """Of one replicate, on the high side: it comes from few of them, and sampling stops when it looks low."""
        return 1.2 * float(np.var(self.values, ddof=3))


class Sampler:
    def __init__(self, channel: Channel, in_bins: int, out: OutputBins, held: Tensor | None, seed: int) -> None:
        """`held` marks the inputs that make up X. The others are noise; None holds them all."""
        keep_heap()
        self.channel, self.in_bins, self.out = channel, in_bins, out
        self.device, self.inputs = channel.low.device, len(channel.low)
        self.random = np.random.Generator(np.random.SFC64(seed))
        self.cell_width: Tensor | float = 1 / in_bins
        self.corner_step: Tensor | float = 1 / in_bins
        if held is not None:
            self.cell_width = torch.where(held, 1 / in_bins, 1.0).view(-1, 1, 1)
            self.corner_step = (held / in_bins).view(-1, 1)

        first = channel.embed(torch.zeros(self.inputs, 1, device=self.device))
        self.width, outputs = len(first), len(channel.respond(first))
        self.chunk = 2 ** int(math.log2(max(256, CHUNK_ELEMENTS // max(self.width, outputs, self.inputs // 8))))
        self.chunk *= 16 if self.device.type == "cuda" else 1
        # A state's code is a weighted sum of bin numbers, exact in floats: positional while that fits, else a hash.
        states = out.count**outputs
        radix = (
            float(out.count) ** np.arange(outputs)
            if states <= 2**53
            else self.random.integers(2**53 // (out.count * outputs), size=outputs)
        )
        small = states <= 2**24 and self.device.type == "cpu"  # CUDA may round fp32 products to TF32
        self.radix = torch.tensor(radix, dtype=torch.float32 if small else torch.float64, device=self.device)
        self.code_type = torch.int32 if states < 2**31 else torch.int64
        self.pool: list[Tensor] = []  # chunks of embedded points
        self.turn = 0
        self.codes = torch.empty(0, dtype=self.code_type, device=self.device)

    def states(self, embedded: Tensor) -> Tensor:
        """(width, samples) -> (samples,) codes. Overwrites its argument."""
        y = self.channel.respond(embedded)
        kept = self.out.kept(y).all(0) if self.out.drop else None
        codes = (self.radix @ self.out.index(y).to(self.radix.dtype)).to(self.code_type)
        return codes if kept is None else codes.where(kept, DROPPED)

    def draw(self) -> Tensor:
        """A chunk of embedded uniform inputs. Sixteen bits an input are ample, and five times cheaper to draw."""
        words = self.random.bit_generator.random_raw(self.inputs * self.chunk // 4).view(np.int16)
        u = torch.from_numpy(words).to(self.device).float().mul_(2**-16).add_(0.5 + 2**-17)
        return self.channel.embed(u.view(self.inputs, -1))

    def count_up_to(self, samples: int) -> None:
        """Adds the states of fresh inputs to `codes`."""
        codes = [self.codes]
        for start in range(len(self.codes), samples, self.chunk):
            points = self.draw()
            if start < POOL and start * self.width < POOL_ELEMENTS:
                self.pool.append(points.clone())
            codes.append(self.states(points))
        self.codes = torch.cat(codes)

    def replicate(self, level: Level, count: int, total_entropy: float) -> None:
        """Adds `count` replicates of E[H(Y) - H(Y|cell)], or of its change from a quarter of the points."""
        while len(self.pool) * self.chunk < 4 * level.points:
            self.pool.append(self.draw())
        per_call = max(1, 4 * self.chunk // level.cost)
        for start in range(0, count, per_call):
            replicates = min(per_call, count - start)
            codes = self._cell_states(self._corners(level, replicates), level.points)
            # Cells weigh by the samples they keep. With nothing dropped, all weigh the same.
            entropy, kept, rare = _entropies(codes)
            gain = kept * (total_entropy - entropy)
            if level.points > FIRST_POINTS:
                entropy, kept, _ = _entropies(codes.view(-1, level.points // 4))
                gain = gain - (kept * (total_entropy - entropy)).reshape(-1, 4).sum(1)
            level.values += (gain.reshape(replicates, -1).sum(1) / (level.cost * self.kept_share)).tolist()
            level.rare += rare

    @property
    def kept_share(self) -> float:
        return float((self.codes != DROPPED).float().mean()) if self.out.drop else 1.0

    def _corners(self, level: Level, replicates: int) -> Tensor:
        """Embedded corners of random cells. The first level's are Sobol points under a random digital shift."""
        if level.points == FIRST_POINTS and self.inputs <= torch.quasirandom.SobolEngine.MAXDIM:
            shifts = self.random.integers(2**30, size=(self.inputs, replicates, 1))
            cells = ((_sobol(self.inputs) ^ shifts) * self.in_bins >> 30).reshape(self.inputs, -1)
        else:
            cells = self.random.integers(self.in_bins, size=(self.inputs, replicates * level.cells))
        return self.channel.embed(torch.from_numpy(cells).to(self.device, torch.float32) * self.corner_step)

    def _cell_states(self, corners: Tensor, points: int) -> Tensor:
        """(cells, points) codes. Each cell takes a run of the pool's points."""
        codes = torch.empty(corners.shape[1] * points, dtype=self.code_type, device=self.device)
        run = min(points, self.chunk)
        corners = corners.repeat_interleave(points // run, 1).unsqueeze(2)
        for start in range(0, len(codes), self.chunk):
            count = min(self.chunk, len(codes) - start)
            self.turn += 1
            inside = self.pool[self.turn % len(self.pool)][:, :count].unflatten(1, (-1, run))
            corner = corners[:, start // run : (start + count) // run]
            if isinstance(self.cell_width, float):
                embedded = torch.add(corner, inside, alpha=self.cell_width)
            else:
                embedded = torch.addcmul(corner, inside, self.cell_width)
            codes[start : start + count] = self.states(embedded.flatten(1))
        return codes.view(-1, points)


def whole_ei(sampler: Sampler, tolerance: float, max_samples: int) -> tuple[float, float]:
    """(EI, its standard error) in bits, refined until that error is within `tolerance` or the samples are spent."""
    entropy, variance = _total_entropy(sampler, tolerance**2 / 2, max_samples // 4)
    most_points = min(max_samples // 16, POOL_ELEMENTS // sampler.width // 4)
    budget = max(tolerance**2 - variance, tolerance**2 / 2)

    levels: list[Level] = []
    first = ROUGH_REPLICATES if tolerance >= ROUGH_BITS else FIRST_REPLICATES
    while len(levels) < MIN_LEVELS or (
        (DOUBT * _unseen(levels[-1].rare)) ** 2 > budget / 4 and 4 * levels[-1].points <= most_points
    ):
        level = Level(FIRST_POINTS * 4 ** len(levels))
        # The higher a level, the less its replicates differ, and the more each costs.
        sampler.replicate(level, max(4, min(first, first * 2048 // level.cost)) if levels else first, entropy)
        levels.append(level)
    unseen = _checked_unseen(levels[-1].rare, levels[-1].points)
    budget = max(budget - (DOUBT * unseen) ** 2, budget / 2)

    while sum(level.variance / len(level.values) for level in levels) > budget:
        spare = max_samples - sum(level.cost * len(level.values) for level in levels)
        if spare <= 0:
            break
        # The cheapest way to a given variance takes replicates in proportion to √(variance / cost).
        effort = sum(math.sqrt(level.variance * level.cost) for level in levels)
        scale = min(1.1 * effort / budget, 1.1 * max_samples / effort)
        for level in levels:
            wanted = math.ceil(scale * math.sqrt(level.variance / level.cost))
            sampler.replicate(level, wanted - len(level.values), entropy)

    variance += sum(level.variance / len(level.values) for level in levels) + (DOUBT * unseen) ** 2
    ei = sum(float(np.mean(level.values)) for level in levels) - unseen
    if sampler.out.drop:
        variance += ei**2 * (1 / sampler.kept_share - 1) / len(sampler.codes)
    return max(ei, 0.0), math.sqrt(variance)


def _total_entropy(sampler: Sampler, budget: float, most: int) -> tuple[float, float]:
    """H(Y) and its variance, from ever more samples until that variance is within the budget."""
    size = min(PILOT, POOL_ELEMENTS // sampler.width + 1)
    while True:
        sampler.count_up_to(size)
        size = len(sampler.codes)
        codes = sampler.codes[sampler.codes != DROPPED] if sampler.out.drop else sampler.codes
        counts = _runs(codes.view(1, -1))[0] if len(codes) else np.zeros(0, int)
        lonely = np.count_nonzero(counts == 1) / max(len(codes), 1)
        # The share of samples whose state recurs grows more slowly than the root of their number.
        if len(codes) >= min(size, 1000) and 1 - lonely < min(0.3, 1.3 * math.sqrt(size / most)):
            raise TooManyStates(f"too many output states: {lonely:.0%} of {size:,} samples gave one seen only once")
        if len(codes) < 1000:
            if size >= most:
                raise Unresolved("nearly every sample has an output past the range, and is dropped")
            size *= 2
            continue
        surprise = _grassberger(np.array([len(codes)]))[0] - _grassberger(counts)
        entropy = (counts * surprise).sum() / len(codes)
        rare = np.array([(counts == 1).sum(), (counts == 2).sum(), len(codes)])
        noise = ((counts * (surprise - entropy) ** 2).sum() + 1) / len(codes) ** 2
        variance = noise + (DOUBT * _unseen(rare)) ** 2
        if size >= most or (size >= FIRST_COUNT and variance <= budget):
            return entropy + _checked_unseen(rare, size), variance
        size = min(most, max(FIRST_COUNT, int(size * min(4, 1.1 * (variance / budget) ** 0.7))))


def _unseen(rare: np.ndarray) -> float:
    """The bits that Grassberger's estimator still misses, from the states seen once and twice.

    If the mass in states rarer than p goes as p^γ, then γ = 2·twice / once, and the estimate falls short by
    (once / samples) / (γ·2^γ) nats. Real tails steepen as they go: against runs with 16 times the
    samples, the shortfall is 0.6 to 1.0 of that, so 0.8 of it is taken.
    """
    once, twice, samples = rare
    power = max(2 * (twice + 1) / (once + 1), 0.25)
    return float(0.8 * once / max(samples, 1) / power * 0.5**power / math.log(2))


def _checked_unseen(rare: np.ndarray, samples: int) -> float:
    if _unseen(rare) > MAX_UNSEEN_BITS:
        share = rare[0] / rare[2]
        raise TooManyStates(f"too many output states: {share:.0%} of {samples:,} samples gave one seen only once")
    return _unseen(rare)


def _entropies(codes: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row its entropy and the samples it keeps, and over all rows the tally of rare states."""
    counts, firsts, dropping = _runs(codes)
    counts[firsts[dropping]] = 0
    kept = np.add.reduceat(counts, firsts)
    weighted = np.add.reduceat(counts * _grassberger(counts), firsts)
    rare = np.array([np.count_nonzero(counts == 1), np.count_nonzero(counts == 2), kept.sum()])
    return _grassberger(kept) - weighted / np.maximum(kept, 1), kept, rare


def _runs(codes: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's counts of equal codes, end to end; where each row's begin; and whether its first is DROPPED."""
    # On a CPU, NumPy's SIMD sort is 50 times faster than torch's.
    ordered = codes.sort().values.cpu().numpy() if codes.is_cuda else np.sort(codes.numpy())
    flat = ordered.ravel()
    fresh = np.empty(flat.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=fresh[1:-1])
    fresh[:: ordered.shape[1]] = True
    starts = np.flatnonzero(fresh)
    firsts = np.searchsorted(starts, np.arange(0, flat.size, ordered.shape[1]))
    return np.diff(starts), firsts, ordered[:, 0] == DROPPED


def _grassberger(counts: np.ndarray) -> np.ndarray:
    """G(n) in bits, the nearly unbiased stand-in for log n."""
    table = _grassberger_table()
    values = table.take(counts, mode="clip")
    large = np.flatnonzero(counts >= len(table))
    values[large] = np.log2(counts[large])
    return values


@lru_cache
def _grassberger_table() -> np.ndarray:
    halves = torch.arange(2**12, dtype=torch.float64) // 2
    return (torch.digamma(halves + 0.5) / math.log(2) + 1).numpy()


@lru_cache
def _sobol(inputs: int) -> np.ndarray:
    points = torch.quasirandom.SobolEngine(inputs).draw(SOBOL_CELLS, dtype=torch.float64)
    return (points.T * 2**30).long().unsqueeze(1).numpy()
