"""The VIB study's settings and their defaults. params.yaml explains each."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pipeline.settings import (
    Auto,
    Count,
    Encoder,
    Fraction,
    Grid,
    Positive,
    PositiveShare,
    Precision,
    SmallCount,
    Strength,
    Widths,
    between,
    entries,
)

BETAS = (0.0, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 0.6, 1.0, 2.0)
COLLAPSED = 0.25  # of the best β's I(Z;Y)
MAX_INPUTS = 500  # that each get a bottleneck
CLOSING_BETA = 0.01  # under which even an input of noise keeps bits, unless rows are many
USED_BITS = 0.05  # from which an input counts as used
WIDE, NARROW = (256, 256), (64,)  # hidden layers
MAX_TREE_CLASSES = 100  # boosting grows a tree for each class in every round
ATTACKS = {"fgsm": "FGSM", "pgd": "L∞ PGD", "l2": "L2 PGD"}


def attack_outcome(attack: str, epsilon: float) -> str:
    return f"{attack}_{epsilon:.10g}_accuracy"


@dataclass(frozen=True)
class Baselines:
    """One that is not named does not run."""

    none: Grid[Annotated[float, between(0, 0)]] = ()
    weight_decay: Grid[Strength] = ()
    dropout: Grid[Fraction] = ()
    label_smoothing: Grid[Fraction] = ()
    confidence_penalty: Grid[Strength] = ()


@dataclass(frozen=True)
class Attacks:
    epsilons: Annotated[Grid[Positive], entries(0, 100)] = (0.03, 0.06, 0.1, 0.15, 0.25)
    steps: SmallCount = 20
    examples: Count = 300


@dataclass(frozen=True, kw_only=True)
class Training:
    objective: Literal["linear", "squared"] = "linear"
    prior: Literal["standard", "learned", "class"] = "standard"
    bottleneck: Annotated[int, between(1, 4096)] = 32
    batch: Count = 100
    learning_rate: Positive = 0.002
    final_rate_share: PositiveShare = 0.2
    momentum: Fraction = 0.9
    second_momentum: Fraction = 0.99
    initial_scale: Positive = 1.0
    averaging: Fraction = 0.99
    train_samples: Annotated[int, between(1, 1000)] = 1


@dataclass(frozen=True, kw_only=True)
class Settings(Training):
    enabled: bool = True
    betas: Grid[Strength] = BETAS
    sweep: Literal["separate", "annealed"] = "separate"
    extra_betas: Annotated[int, between(0, 100)] | Auto = "auto"
    rate_bits: Grid[Positive] = ()
    inputs: bool = True
    baselines: Baselines = Baselines(
        none=(0.0,),
        weight_decay=(0.1, 0.3, 1.0, 3.0),
        dropout=(0.1, 0.25, 0.4, 0.55),
        label_smoothing=(0.01, 0.03, 0.1, 0.3),
        confidence_penalty=(0.1, 0.5, 1.0, 2.0),
    )
    classical: Grid[Literal["linear", "trees"]] = ("linear", "trees")
    betas_2d: Grid[Strength] = (0.001, 0.03, 0.3)
    betas_vae: Grid[Strength] = (0.1, 0.3, 1.0, 3.0, 10.0)
    encoder: Encoder = "auto"
    hidden: Widths | Auto = "auto"
    steps: Count | Auto = "auto"
    keep: Literal["auto", "best", "last"] = "auto"
    attacks: Attacks = Attacks()

    def __post_init__(self) -> None:
        if not (self.betas or self.rate_bits):
            raise ValueError("betas needs at least 1 entry, unless rate_bits has one")


@dataclass(frozen=True, kw_only=True)
class Design(Training):
    """What the members of a pack share."""

    # To embed is to classify by two dimensions with full covariance.
    task: Literal["classify", "embed", "regress", "reconstruct"]
    encoder: Literal["mlp", "conv", "own", "each"] = "mlp"  # each: one for each input, and `hidden` is the decoder's
    hidden: tuple[int, ...] = WIDE
    keep: Literal["best", "last"] = "last"
    steps: int
    precision: Precision
    attacks: Attacks | None = None
    betas: tuple[float, ...] = ()  # along which the members are annealed, if they are
    only: tuple[str, ...] = ()  # the inputs that it sees, if not all
    steered: bool = False  # each member's strength is a target rate


@dataclass(frozen=True)
class Classical:
    """A model that is no network, and has no seed."""

    method: str


@dataclass(frozen=True)
class Member:
    method: str  # vib, vib_rate, vib_2d, vae, or a baseline
    strength: float  # β, a target rate in bits, or the baseline's own knob
    seed: int
