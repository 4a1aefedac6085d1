"""The views study's settings and their defaults. params.yaml explains each."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

from pipeline.deferred import Code
from pipeline.settings import (
    Count,
    Encoder,
    Grid,
    Name,
    Positive,
    PositiveShare,
    Precision,
    Share,
    Strength,
    Width,
    between,
    entries,
)

OBJECTIVES = ("unsupervised", "supervised", "semi")
FACTORS = ("digit", "position", "background")
Several = Annotated[int, between(2)]


def probe_outcome(task: str, labels: int) -> str:
    return f"{task}_{labels}_accuracy"


@dataclass(frozen=True)
class ChannelSplit:
    """Channel 1 against the rest, in a space or as a generator learns them from it. Written as "rgb semi"."""

    space: str
    objective: str = ""  # or whitened, for a generator's whitening alone. None, if the space is taken as it is
    spaces: ClassVar[tuple[str, ...]] = ("raw", "whitened")
    objectives: ClassVar[tuple[str, ...]] = ("", *OBJECTIVES)

    @classmethod
    def parse(cls, raw: Any) -> Self:
        for split in (cls(space, objective) for space in cls.spaces for objective in cls.objectives):
            if raw == str(split):
                return split
        then = f", and then one of: {', '.join(filter(None, cls.objectives))}" if any(cls.objectives) else ""
        raise ValueError(f"must be one of: {', '.join(cls.spaces)}{then}")

    def __str__(self) -> str:
        return f"{self.space} {self.objective}".strip()

    @property
    def kind(self) -> str:
        """fixed, whitened, or the objective by which it is learned."""
        return self.objective or ("whitened" if self.space == "whitened" else "fixed")

    @property
    def control(self) -> "ChannelSplit":
        """What its generator gives before it has learned anything."""
        if self.space in ("raw", "rgb", "whitened"):
            return ChannelSplit("whitened")
        return ChannelSplit(self.space, "whitened")


class ColourSplit(ChannelSplit):
    spaces, objectives = ("rgb", "ydbdr", "yiq", "opponent", "xyz", "lab", "hsv", "whitened"), ("",)


class LearnedSplit(ChannelSplit):
    spaces, objectives = ColourSplit.spaces, (*OBJECTIVES, "whitened")


@dataclass(frozen=True)
class Shared:
    """The factors that two scenes share. Written as "digit+position"."""

    factors: tuple[str, ...]

    @classmethod
    def parse(cls, raw: Any) -> Self:
        if not set(factors := tuple(str(raw).split("+"))) <= set(FACTORS):
            raise ValueError(f"must be some of {', '.join(FACTORS)}, joined by +")
        return cls(factors)

    def __str__(self) -> str:
        return "+".join(self.factors)


@dataclass(frozen=True)
class Families:
    """One that is not named does not run."""

    augment: Grid[Strength] = ()
    crop: Grid[Strength] = ()
    jitter: Grid[Strength] = ()
    noise: Grid[Strength] = ()
    patch: Grid[Strength] = ()
    frequency: Grid[Positive] = ()
    known: Grid[Strength] = ()
    windows: Grid[Share] = ()
    mask: Grid[Share] = ()
    columns: Grid[PositiveShare] = ()
    scenes: Grid[Shared] = ()
    colour: Grid[ColourSplit] = ()
    learned: Grid[LearnedSplit] = ()
    channels: Grid[ChannelSplit] = ()


DEFAULT_FAMILIES = Families(
    augment=(0.0, 0.03, 0.15, 0.25, 0.35, 0.45, 0.8),
    crop=(0.0, 0.02, 0.1, 0.4, 1.0),
    jitter=(0.0, 0.2, 1.0, 1.5, 3.0),
    noise=(0.0, 0.05, 0.3, 0.6, 2.0),
    patch=(0.0, 0.02, 0.1, 0.3, 0.6),
    frequency=(0.4, 0.7, 1.2, 3.0),
    known=(0.0, 0.1, 1.0, 3.3, 5.3, 8.3, 12.3, 19.3),
    windows=(0.0, 0.02, 0.1, 0.35, 0.75),
    mask=(0.0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.95),
    columns=(1.0, 0.75, 0.5, 0.25, 0.1),
    scenes=tuple(map(Shared.parse, (*FACTORS, "+".join(FACTORS)))),
    colour=tuple(map(ColourSplit, ("rgb", "ydbdr", "lab", "hsv", "whitened"))),
    learned=tuple(LearnedSplit(space, objective) for space in ("rgb", "ydbdr") for objective in OBJECTIVES),
    channels=(ChannelSplit("raw"), ChannelSplit("whitened"), *(ChannelSplit("raw", name) for name in OBJECTIVES)),
)


@dataclass(frozen=True)
class Custom:
    function: Code
    settings: Annotated[Grid[int | float | str], entries(1)]
    shared_encoder: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Training:
    hidden: Width = 256
    code: Annotated[int, between(1, 4096)] = 32
    steps: Count = 200
    batch: Annotated[int, between(2, 16384)] = 128
    learning_rate: Positive = 0.01
    temperature: Positive = 0.3
    pairs: Annotated[int, between(2, 5000)] = 1000
    labels: Several = 500
    label_counts: Grid[Several] = (50, 150)
    validation_labels: Count = 500


@dataclass(frozen=True, kw_only=True)
class Settings(Training):
    enabled: bool = True
    families: Families = DEFAULT_FAMILIES
    custom: dict[Name, Custom] = field(default_factory=dict)
    encoder: Encoder = "auto"
    final_factor: Annotated[int, between(1, 1000)] = 12
    generator_steps: Count = 400
    generator_mi_weight: Strength = 0.2

    def __post_init__(self) -> None:
        for name in self.custom.keys() & {*vars(self.families), "control"}:
            raise ValueError(f"custom.{name} takes the name of a built-in family")


@dataclass(frozen=True, kw_only=True)
class Design(Training):
    """What the members of a pack share."""

    family: str
    precision: Precision
    encoder: Literal["mlp", "conv", "own"] = "mlp"
    generator_steps: int = 0  # 0 for views that are not learned
    generator_mi_weight: float = 0.0
    raw_input: bool = False  # the control without any encoder
    final: bool = False  # the longer training of the chosen views, whose weights are kept
    custom: Custom | None = None  # with one setting, since views of two shapes cannot share a pack
    custom_code: str = ""  # its fingerprint
    embedded_at: Any = None  # the one setting whose views pass a frozen model, once for all seeds


@dataclass(frozen=True)
class Member:
    setting: Any
    seed: int
