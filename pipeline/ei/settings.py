"""The EI study's settings and their defaults. params.yaml explains each."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pipeline.deferred import Code
from pipeline.settings import Auto, Count, Encoder, Grid, Name, Positive, SmallCount, Widths, between

Bins = Annotated[int, between(2, 1024)]
Activation = Literal["sigmoid", "tanh", "relu", "leaky_relu", "gelu", "silu"]
Loss = Literal["squared", "cross_entropy"]
Optimiser = Literal["sgd", "adam"]
Overflow = Literal["clip", "drop"]
FACTORS = ("width", "depth", "learning_rate", "weight_decay", "data_share", "label_noise")
IN_PLANE = ("ixt_lower", "ixt_upper", "ity")  # the columns of the information plane
MOST_NETWORKS = 5000  # of one seed's population
FINE_STEP = 0.005  # between the weights at which the limit of fine bins is computed
TOP_SHARE, MOST_TOP_EDGES = 0.1, 20  # of a layer's edges, that are each cut alone


def ablation_outcome(ranking: str, share: float | None = None) -> str:
    """Without a share, the mean over the top edges, each cut alone."""
    return f"cut_{ranking}_accuracy" if share is None else f"cut_{ranking}_{share:g}_accuracy"


@dataclass(frozen=True, kw_only=True)
class Training:
    batch: Count = 50
    checkpoints: SmallCount = 16
    initial_scale: Positive = 1.0


@dataclass(frozen=True, kw_only=True)
class Network(Training):
    """`auto` is the paper's way on its small inputs, and today's where a network reads the data whole."""

    data: Literal["auto", "iris", "mnist", "small", "own"] = "auto"
    model: Encoder = "auto"
    hidden: Widths | Auto = "auto"
    steps: Count | Auto = "auto"
    bias: bool | Auto = "auto"
    loss: Loss | Auto = "auto"
    optimiser: Optimiser | Auto = "auto"
    learning_rate: Positive | Auto = "auto"
    activations: Grid[Activation] = ("sigmoid",)
    control: bool = False

    def dataset(self, own_data: bool) -> str | None:
        """The prepared one that it reads, if it trains on such data."""
        if self.data == "auto":
            return "main" if isinstance(self.model, Code) or self.model == "conv" else "small"
        if own_data:
            return {"small": "small", "own": "main"}.get(self.data)
        return {"iris": "iris", "mnist": "small", "small": "small"}.get(self.data)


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
    "mnist": Network(
        data="mnist", hidden=(6, 6, 6), steps=100_000, activations=("sigmoid", "tanh", "relu"), control=True
    ),
    "mnist-shallow": Network(data="mnist", hidden=(6,), steps=100_000, initial_scale=4.0),
    "mnist-deep": Network(data="mnist", hidden=(6, 6, 6, 6, 6), steps=100_000, initial_scale=4.0),
    "own": Network(data="own", checkpoints=10, activations=("tanh",), control=True),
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


@dataclass(frozen=True)
class Population:
    """Each seed trains a network for every combination."""

    enabled: bool = True
    width: Grid[Annotated[int, between(1, 4096)]] = (8, 16, 32)
    depth: Grid[Annotated[int, between(1, 64)]] = (1, 2)
    learning_rate: Grid[Positive] = (0.003, 0.01)
    weight_decay: Grid[Annotated[float, between(0, 100)]] = (0.0, 0.3)
    data_share: Grid[Annotated[float, between(0.001, 1)]] = (0.2, 1.0)
    label_noise: Grid[Annotated[float, between(0, 1)]] = (0.0, 0.3)
    examples: Count = 1000
    steps: Count = 1000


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
    population: Population = Population()


@dataclass(frozen=True, kw_only=True)
class Design(Training, Protocol):
    """What the networks of a pack share."""

    activation: str  # own, for the user's module
    hidden: tuple[int, ...]
    steps: int
    method: "Method | None" = None  # None for the paper's

    def measuring(self, max_samples: int, seed: int, step: int) -> dict[str, Any]:
        """The options of `measure`. At a tolerance of 0.02 bit, a wide layer is measured to 1%."""
        precision = {"tolerance": self.tolerance, "relative_tolerance": self.tolerance / 2, "max_samples": max_samples}
        return {"bins": self.bins, "overflow": self.overflow, "seed": seed * 10**9 + step} | precision


@dataclass(frozen=True)
class Method:
    """How a network trains that departs from the paper."""

    model: Literal["mlp", "conv", "own"]
    bias: bool
    loss: Loss
    optimiser: Optimiser


@dataclass(frozen=True)
class Member:
    seed: int
    shuffled: bool  # its labels


@dataclass(frozen=True)
class Breed:
    """What a pack of the population shares."""

    width: int
    depth: int  # hidden layers
    learning_rate: float
    weight_decay: float
    examples: int
    steps: int
    bins: int


@dataclass(frozen=True)
class Individual:
    data_share: float
    label_noise: float
    seed: int


@dataclass(frozen=True)
class OneEdge:
    activation: Activation
    bins: int
    overflow: Overflow
