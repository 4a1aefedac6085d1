"""The EI study's settings and their defaults. params.yaml explains each."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pipeline.settings import Count, Grid, Name, Positive, SmallCount, Widths, between

Bins = Annotated[int, between(2, 1024)]
Activation = Literal["sigmoid", "tanh", "relu"]
Overflow = Literal["clip", "drop"]
FINE_STEP = 0.005  # between the weights at which the limit of fine bins is computed
TOP_SHARE, MOST_TOP_EDGES = 0.1, 20  # of a layer's edges, that are each cut alone


def ablation_outcome(ranking: str, share: float | None = None) -> str:
    """Without a share, the mean over the top edges, each cut alone."""
    return f"cut_{ranking}_accuracy" if share is None else f"cut_{ranking}_{share:g}_accuracy"


@dataclass(frozen=True, kw_only=True)
class Training:
    hidden: Widths = (6, 6, 6)
    batch: Count = 50
    steps: Count = 100_000
    checkpoints: SmallCount = 16
    initial_scale: Positive = 1.0


@dataclass(frozen=True, kw_only=True)
class Network(Training):
    data: Literal["iris", "small"] = "small"
    activations: Grid[Activation] = ("sigmoid",)
    control: bool = False


NETWORKS = {
    "iris": Network(
        data="iris",
        hidden=(5, 5),
        batch=10,
        steps=40_000,
        checkpoints=20,
        activations=("sigmoid", "tanh", "relu"),
        control=True,
    ),
    "mnist": Network(activations=("sigmoid", "tanh", "relu"), control=True),
    "mnist-shallow": Network(hidden=(6,), initial_scale=4.0),
    "mnist-deep": Network(hidden=(6, 6, 6, 6, 6), initial_scale=4.0),
}


@dataclass(frozen=True)
class Edge:
    bins: Grid[Bins] = (8, 16, 32, 64)
    reach: Positive = 8.0
    points: Annotated[int, between(2, 100_001)] = 801


@dataclass(frozen=True)
class Manifold:
    bins: Bins = 64
    reach: Positive = 10.0
    points: Annotated[int, between(0, 1001)] = 31


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """Of all networks."""

    spacing: Literal["geometric", "quadratic", "linear"] = "geometric"
    examples: Count = 25_000
    learning_rate: Positive = 0.01
    relu_training: Literal["alive", "paper"] = "alive"
    bins: Bins = 8
    overflow: Overflow = "clip"
    tolerance: Positive = 0.02


@dataclass(frozen=True, kw_only=True)
class Settings(Protocol):
    enabled: bool = True
    networks: dict[Name, Network] = field(default_factory=NETWORKS.copy)
    edge: Edge = Edge()
    manifold: Manifold = Manifold()


@dataclass(frozen=True, kw_only=True)
class Design(Training, Protocol):
    """What the networks of a pack share."""

    activation: Activation


@dataclass(frozen=True)
class Member:
    seed: int
    shuffled: bool  # its labels


@dataclass(frozen=True)
class OneEdge:
    activation: Activation
    bins: int
    overflow: Overflow
