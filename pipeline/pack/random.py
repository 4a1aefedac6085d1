"""Randomness that follows from a member's own seed, whatever its pack.

Every draw is named by (seed, purpose, step) and not by what was drawn before, so there is no state to
checkpoint, and members that share a seed share one draw.
"""

import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")


def draw_seed(seed: int, purpose: str, step: int = 0) -> int:
    return zlib.crc32(f"{seed}/{purpose}/{step}".encode())


def generator(seed: int, purpose: str, step: int = 0, device: torch.device = CPU) -> torch.Generator:
    return torch.Generator(device).manual_seed(draw_seed(seed, purpose, step))


@contextmanager
def seeded_globals(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """For the user's code, which draws from the global generators. They are left as they were."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or torch.cuda.current_device()])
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

    def each(self, draw: Callable[[int], Tensor]) -> Tensor:
        return torch.stack([draw(seed) for seed in self.distinct]).to(self.device).index_select(0, self.slots)

    def normal(self, purpose: str, step: int, *shape: int) -> Tensor:
        on = self.device
        return self.each(lambda s: torch.randn(shape, generator=generator(s, purpose, step, on), device=on))

    def uniform(self, purpose: str, step: int, *shape: int) -> Tensor:
        on = self.device
        return self.each(lambda s: torch.rand(shape, generator=generator(s, purpose, step, on), device=on))

    def weights(self, purpose: str, bound: float, *shape: int) -> Tensor:
        """U(±bound), drawn on the CPU so that every device starts from the same network."""
        return self.each(lambda s: (torch.rand(shape, generator=generator(s, purpose)) * 2 - 1) * bound)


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


def take(x: Tensor, rows: Tensor) -> Tensor:
    """x[rows], several times faster."""
    return x.index_select(0, rows.flatten()).unflatten(0, rows.shape)
