"""Randomness that follows from a member's own seed, whatever its pack.

Every draw is named by (seed, purpose, step) and not by what was drawn before, so there is no state to
checkpoint, and members that share a seed share one draw.
"""

import math
import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")
Fill = Callable[..., Tensor]
NORMAL, UNIFORM = Tensor.normal_, Tensor.uniform_


def draw_seed(seed: int, purpose: str, step: int = 0) -> int:
    return zlib.crc32(f"{seed}/{purpose}/{step}".encode())


def generator(seed: int, purpose: str, step: int = 0, device: torch.device = CPU) -> torch.Generator:
    return torch.Generator(device).manual_seed(draw_seed(seed, purpose, step))


def global_generators(device: torch.device) -> list[torch.Generator]:
    if device.type == "cuda":
        return [torch.default_generator, torch.cuda.default_generators[device.index or torch.cuda.current_device()]]
    return [torch.default_generator]


@contextmanager
def seeded_globals(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """For the user's code, which draws from the global generators. They are left as they were."""
    generators = global_generators(device)
    states, numpy_state, python_state = [g.get_state() for g in generators], np.random.get_state(), random.getstate()
    for each in generators:
        each.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        for each, state in zip(generators, states):
            each.set_state(state)
        np.random.set_state(numpy_state)
        random.setstate(python_state)


class Seeds:
    """The seeds of a pack's members. Every draw has the shape (members, *shape)."""

    def __init__(self, seeds: Sequence[int], device: torch.device = CPU) -> None:
        self.values = list(seeds)
        self.device = device
        self.distinct = sorted(set(seeds))
        self.slots = torch.tensor([self.distinct.index(seed) for seed in seeds], device=device)

    def __len__(self) -> int:
        return len(self.values)

    def spread(self, drawn: Tensor) -> Tensor:
        """From a row for each distinct seed to one for each member."""
        return drawn.index_select(0, self.slots)

    def each(self, draw: Callable[[int], Tensor]) -> Tensor:
        return self.spread(torch.stack([draw(seed) for seed in self.distinct]).to(self.device))

    def drawn(self, fill: Fill, purpose: str, step: int, *shape: int) -> Tensor:
        """(distinct seeds, *shape)"""
        values = torch.empty(len(self.distinct), *shape, dtype=torch.float32, device=self.device)
        for seed, row in zip(self.distinct, values):
            fill(row, generator=generator(seed, purpose, step, self.device))
        return values

    def normal(self, purpose: str, step: int, *shape: int) -> Tensor:
        return self.spread(self.drawn(NORMAL, purpose, step, *shape))

    def uniform(self, purpose: str, step: int, *shape: int) -> Tensor:
        return self.spread(self.drawn(UNIFORM, purpose, step, *shape))

    def weights(self, purpose: str, bound: float, *shape: int) -> Tensor:
        """U(±bound), drawn on the CPU so that every device starts from the same network."""
        return self.each(lambda s: (torch.rand(shape, generator=generator(s, purpose)) * 2 - 1) * bound)


class Draws:
    """Random numbers for each step, made many steps at a time. The step spreads them over its members."""

    VALUES_AT_ONCE = 2**17  # for each seed

    def __init__(self, seeds: Seeds, fill: Fill, purpose: str, *shape: int) -> None:
        self.block_steps = max(1, self.VALUES_AT_ONCE // max(1, math.prod(shape)))
        self._draw = lambda number: seeds.drawn(fill, purpose, number, self.block_steps, *shape)
        self._number, self._block = -1, torch.empty(0)

    def __getitem__(self, step: int) -> Tensor:
        """(distinct seeds, *shape)"""
        number, offset = divmod(step, self.block_steps)
        if number != self._number:
            self._number, self._block = number, self._draw(number)
        return self._block[:, offset]


class Batches:
    """Row numbers for each step: every member walks through its own reshuffle of each epoch."""

    ROWS_AT_ONCE = 20_000  # a small dataset is shuffled many epochs at a time

    def __init__(self, seeds: Seeds, rows: int, size: int) -> None:
        self.seeds, self.rows, self.size = seeds, rows, min(size, rows)
        self.epochs = max(1, self.ROWS_AT_ONCE // rows)
        self.block_steps = self.epochs * (rows // self.size)
        self._number, self._block = -1, torch.empty(0)

    def __getitem__(self, step: int) -> Tensor:
        """(members, size)"""
        return self.span(step, step + 1)[0]

    def span(self, start: int, stop: int) -> Tensor:
        """(steps, members, size) from `start`, up to `stop` or the end of the current block."""
        number, offset = divmod(start, self.block_steps)
        if number != self._number:
            block = self.seeds.each(lambda seed: self._shuffled(seed, number))
            self._number, self._block = number, block.transpose(0, 1).contiguous()
        return self._block[offset : offset + stop - start]

    def _shuffled(self, seed: int, number: int) -> Tensor:
        order = np.tile(np.arange(self.rows), (self.epochs, 1))
        order = np.random.default_rng([seed, number]).permuted(order, axis=1)
        return torch.from_numpy(order[:, : self.rows // self.size * self.size].reshape(-1, self.size))


def below(uniform: Tensor, count: int | Tensor) -> Tensor:
    """Whole numbers under `count`, which is at most 2²⁴, from U(0, 1)."""
    return (uniform * count).long()


def take(x: Tensor, rows: Tensor) -> Tensor:
    """x[rows], several times faster."""
    return x.index_select(0, rows.flatten()).unflatten(0, rows.shape)
