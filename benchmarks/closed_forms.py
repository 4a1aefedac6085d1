"""Paired samples whose mutual information is known. Each case maps (generator, pairs) to (x, y, bits)."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy import special

Sample = tuple[np.ndarray, np.ndarray, float]


def normal(random: Generator, pairs: int, size: int, bits: float, linked: int) -> Sample:
    correlation = math.sqrt(1 - 2 ** (-2 * bits / linked))
    x, y = random.normal(size=(2, pairs, size))
    y[:, :linked] = correlation * x[:, :linked] + math.sqrt(1 - correlation**2) * y[:, :linked]
    return x, y, bits


def dense(random: Generator, pairs: int, size: int) -> Sample:
    """Every correlation is a half."""
    x, y = random.normal(size=(2, pairs, size)) + random.normal(size=(pairs, 1))
    return x, y, 0.5 * math.log2((size + 1) ** 2 / (2 * size + 1))


def warped(random: Generator, pairs: int, size: int) -> Sample:
    x, y, bits = normal(random, pairs, size, 2.0, size)
    return x**3, np.exp(2 * y), bits


def folded(random: Generator, pairs: int, size: int) -> Sample:
    """All the information is in the size of x, none in its sign."""
    x, y, bits = normal(random, pairs, size, 2.0, min(size, 3))
    return np.exp(x) * random.choice([-1, 1], x.shape), y, bits


def uniform(random: Generator, pairs: int, size: int, reach: float) -> Sample:
    x = random.random((pairs, size))
    nats = reach - math.log(2 * reach) if reach <= 0.5 else 1 / (4 * reach)
    return x, x + random.uniform(-reach, reach, x.shape), size * nats / math.log(2)


def student(random: Generator, pairs: int, size: int, freedom: int) -> Sample:
    """Uncorrelated, and dependent through a shared scale."""

    def term(k: int) -> float:
        return special.gammaln(k / 2) - k / 2 * special.digamma(k / 2)

    x, y = random.normal(size=(2, pairs, size)) / np.sqrt(random.chisquare(freedom, (pairs, 1)))
    return x, y, (term(freedom) + term(freedom + 2 * size) - 2 * term(freedom + size)) / math.log(2)


CASES: dict[str, Callable[[Generator, int], Sample]] = {
    "normal 1": partial(normal, size=1, bits=3.0, linked=1),
    "normal 25": partial(normal, size=25, bits=3.0, linked=25),
    "weak normal 25": partial(normal, size=25, bits=0.5, linked=25),
    "sparse normal 25": partial(normal, size=25, bits=2.0, linked=2),
    "dense normal 25": partial(dense, size=25),
    "independent 25": partial(normal, size=25, bits=0.0, linked=1),
    "warped normal 5": partial(warped, size=5),
    "folded 1": partial(folded, size=1),
    "folded 25": partial(folded, size=25),
    "student 2": partial(student, size=2, freedom=1),
    "student 5": partial(student, size=5, freedom=2),
    "student 25": partial(student, size=25, freedom=3),
    "uniform 1": partial(uniform, size=1, reach=0.1),
    "uniform 3": partial(uniform, size=3, reach=0.5),
    "uniform 5": partial(uniform, size=5, reach=0.75),
    "uniform 25": partial(uniform, size=25, reach=3.5),
}
