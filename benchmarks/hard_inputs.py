"""Inputs that mislead estimators of mutual information. Each case maps a generator to (arguments, bits)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from benchmarks.closed_forms import dense, normal

Case = tuple[dict[str, Any], float]
PAIRS, FEW = 10_000, 600


def twice(random: Generator) -> Case:
    x, y = random.normal(size=(2, PAIRS // 2, 20)).repeat(2, 1)
    return {"x": x, "y": y}, 0.0


def separable(random: Generator, size: int) -> Case:
    y, centres = random.integers(100, size=PAIRS), random.normal(size=(100, size))
    if size == 1:
        centres[:, 0] = random.permutation(100)
    return {"x": centres[y] + 0.05 * random.normal(size=(PAIRS, size)), "y": y}, math.log2(100)


def renamed(random: Generator) -> Case:
    x = random.integers(256, size=PAIRS)
    return {"x": x, "y": random.permutation(256)[x]}, 8.0


def digits(random: Generator) -> Case:
    """The bits are what logistic regression shows."""
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return {"x": x, "y": y, "seed": int(random.integers(1000))}, 3.18


def gaussian(random: Generator, size: int, bits: float) -> Case:
    x, y, _ = normal(random, PAIRS, size, bits, size)
    return {"x": x, "y": y}, bits


def warped(random: Generator) -> Case:
    found, bits = gaussian(random, 5, 20)
    return {"x": found["x"] ** 3, "y": np.exp(found["y"] @ np.linalg.qr(random.normal(size=(5, 5)))[0])}, bits


def cube(random: Generator, size: int, noise: float) -> Case:
    """A uniform with normal noise, turned. The noise adds 1.806 times its size to the entropy in nats."""
    x = random.random((PAIRS, size))
    y = (x + noise * random.normal(size=x.shape)) @ np.linalg.qr(random.normal(size=(size, size)))[0]
    return {"x": x, "y": y}, size * (1.806 * noise - math.log(noise * math.sqrt(2 * math.pi * math.e))) / math.log(2)


def levels(random: Generator, bits: int) -> Case:
    """Two nearly exact readings of one of many levels. They look like one normal."""
    shared = random.normal(size=(2**bits, 2))[random.integers(2**bits, size=PAIRS)]
    x, y = shared + 1e-5 * random.normal(size=(2, PAIRS, 2))
    return {"x": x, "y": y}, bits


def few_pairs(random: Generator) -> Case:
    x, y, bits = dense(random, 200, 25)
    return {"x": x, "y": y}, bits


def mixed(random: Generator) -> Case:
    """A table of names and numbers on each side."""
    kind, (a, b) = random.integers(4, size=PAIRS), random.normal(size=(2, PAIRS))
    x = pd.DataFrame({"kind": np.array(list("abcd"))[kind], "a": a})
    return {"x": x, "y": pd.DataFrame({"b": (a + b) * (-1) ** kind, "low": kind < 2, "odd": kind % 2})}, 2.5


def chain(random: Generator) -> Case:
    x, a, b = random.normal(size=(3, PAIRS))
    return {"x": x, "y": x + a + b, "given": x + a}, 0.0


def chain_link(random: Generator) -> Case:
    x, a, b = random.normal(size=(3, PAIRS))
    return {"x": x, "y": x + a, "given": x + a + b}, 0.5 * math.log2(4 / 3)


def collider(random: Generator) -> Case:
    x, y, noise = random.normal(size=(3, PAIRS))
    return {"x": x, "y": y, "given": x + y + 0.5 * noise}, 0.5 * math.log2(25 / 9)


def xor(random: Generator, of_signs: bool) -> Case:
    x, y = random.normal(size=(2, PAIRS))
    given = (x > 0) ^ (y > 0)
    return {"x": x, "y": y, "given": given} if of_signs else {"x": x > 0, "y": y > 0, "given": given}, 1.0


CASES: dict[str, Callable[[Generator], Case]] = {
    "each row twice": twice,
    "100 classes in 1": partial(separable, size=1),
    "100 classes in 10": partial(separable, size=10),
    "256 codes renamed": renamed,
    "digits": digits,
    "10 bits in 1": partial(gaussian, size=1, bits=10),
    "10 bits in 20": partial(gaussian, size=20, bits=10),
    "20 bits in 1": partial(gaussian, size=1, bits=20),
    "20 bits in 20": partial(gaussian, size=20, bits=20),
    "20 bits warped": warped,
    "noisy cube": partial(cube, size=5, noise=0.01),
    "65,536 levels": partial(levels, bits=16),
    "200 pairs": few_pairs,
    "mixed tables": mixed,
    "chain": chain,
    "chain's link": chain_link,
    "collider": collider,
    "XOR of bits": partial(xor, of_signs=False),
    "XOR of signs": partial(xor, of_signs=True),
}


def unrelated(random: Generator, copies: int = 1) -> dict[str, Any]:
    x, y = random.standard_t(3, (2, FEW // copies, 3)).repeat(copies, 1)
    return {"x": x, "y": y}


def unrelated_classes(random: Generator) -> dict[str, Any]:
    return {"x": random.integers(20, size=FEW), "y": random.integers(5, size=FEW)}


def unrelated_subjects(random: Generator) -> dict[str, Any]:
    """Each has its own features and its own label."""
    groups = np.arange(FEW) // 10
    x = random.normal(size=(FEW // 10, 5))[groups] + 0.1 * random.normal(size=(FEW, 5))
    return {"x": x, "y": random.integers(3, size=FEW // 10)[groups], "groups": groups}


def common_cause(random: Generator) -> dict[str, Any]:
    cause, a, b = random.normal(size=(3, FEW))
    return {"x": np.sin(2 * cause) + 0.3 * a, "y": cause**2 + 0.3 * b, "given": cause}


def tangled_cause(random: Generator) -> dict[str, Any]:
    """These rows are too few to learn it well."""
    cause, (a, b) = random.normal(size=(FEW, 4)), random.normal(size=(2, FEW))
    effect = np.cos(cause[:, 0] + cause[:, 1]) * cause[:, 2] + np.abs(cause[:, 3])
    return {"x": effect + 0.2 * a, "y": effect + 0.2 * b, "given": cause}


def unrelated_rounded(random: Generator) -> dict[str, Any]:
    x, y = random.normal(size=(2, FEW // 2)).round(1).repeat(2, 1)
    return {"x": x, "y": y}


INDEPENDENT: dict[str, Callable[[Generator], dict[str, Any]]] = {
    "heavy tails": unrelated,
    "each row four times": partial(unrelated, copies=4),
    "rounded, each row twice": unrelated_rounded,
    "classes": unrelated_classes,
    "subjects": unrelated_subjects,
    "given a common cause": common_cause,
    "given a tangled cause": tangled_cause,
}
