"""Reads params.yaml and checks every key, type and value. The file itself documents each setting."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from pipeline.errors import UserError

T = TypeVar("T")
Params = dict[str, Any]


def _distinct(values: list) -> list:
    for position, value in enumerate(values):
        if value in values[:position]:
            raise ValueError(f"{value!r} is listed twice")
    return values


Grid = Annotated[list[T], AfterValidator(_distinct)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Bins = Annotated[int, Field(ge=2, le=1024)]
Positive = Annotated[float, Field(gt=0)]
Strength = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Widths = Annotated[list[Annotated[int, Field(ge=1, le=16384)]], Field(min_length=1)]
Name = Annotated[str, Field(pattern=r"^\w[\w -]*$")]
Auto = Literal["auto"]
SPACES = "rgb|ydbdr|yiq|opponent|xyz|lab|hsv|whitened"
OBJECTIVES = "unsupervised|supervised|semi"
FACTORS = "digit|position|background"


class Block(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Data(Block):
    mnist: Annotated[str, Field(min_length=1)]
    path: str | None
    label: str | None
    drop: list[str]
    keep: list[str]
    decimal: Literal["auto", ".", ","]
    kind: Literal["auto", "image", "series"]
    channels: Literal["auto", "first", "last"]
    side: Annotated[int, Field(ge=5, le=64)]
    validation: Annotated[float, Field(gt=0, le=0.4)]
    test: Annotated[float, Field(gt=0, le=0.4)]
    seed: Seed


class Cluster(Block):
    address: str | None
    cpus_per_pack: Count
    gpus_per_pack: Share | Auto
    memory_gb: Positive | Auto
    max_pack: Count
    retries: Annotated[int, Field(ge=0)]
    wait_seconds: Strength
    checkpoints: str | None
    checkpoint_seconds: Positive

    @model_validator(mode="after")
    def _joinable(self) -> Self:
        if "://" in (self.address or ""):
            raise ValueError(
                "address is auto or host:port, on a node of the cluster. From elsewhere, use `infosweep launch`"
            )
        return self


class Baselines(Block):
    none: Grid[Annotated[float, Field(ge=0, le=0)]] = []
    weight_decay: Grid[Strength] = []
    dropout: Grid[Fraction] = []
    label_smoothing: Grid[Fraction] = []
    confidence_penalty: Grid[Strength] = []


class Attacks(Block):
    epsilons: Grid[Positive]
    steps: Count
    examples: Count


class Vib(Block):
    enabled: bool
    betas: Annotated[Grid[Strength], Field(min_length=1)]
    objective: Literal["linear", "squared"]
    baselines: Baselines
    betas_2d: Grid[Strength]
    betas_vae: Grid[Strength]
    hidden: Widths
    bottleneck: Annotated[int, Field(ge=1, le=4096)]
    steps: Count | Auto
    batch: Count
    learning_rate: Positive
    final_rate_share: Annotated[float, Field(gt=0, le=1)]
    momentum: Fraction
    second_momentum: Fraction = 0.999  # optional, as the params.yaml of 0.1.0 lacks these two
    initial_scale: Positive = 1.0
    averaging: Fraction
    train_samples: Count
    attacks: Attacks


class Families(Block):
    augment: Grid[Strength] = []
    crop: Grid[Strength] = []
    jitter: Grid[Strength] = []
    noise: Grid[Strength] = []
    patch: Grid[Strength] = []
    frequency: Grid[Positive] = []
    known: Grid[Strength] = []
    windows: Grid[Share] = []
    mask: Grid[Share] = []
    columns: Grid[Annotated[float, Field(gt=0, le=1)]] = []
    scenes: Grid[Annotated[str, Field(pattern=rf"^({FACTORS})(\+({FACTORS}))*$")]] = []
    colour: Grid[Annotated[str, Field(pattern=rf"^({SPACES})$")]] = []
    learned: Grid[Annotated[str, Field(pattern=rf"^({SPACES}) ({OBJECTIVES})$")]] = []
    channels: Grid[Annotated[str, Field(pattern=rf"^(raw|whitened)( ({OBJECTIVES}))?$")]] = []


class Custom(Block):
    function: Annotated[str, Field(pattern=r"^[\w./]+:\w+$")]
    settings: Annotated[Grid[int | float | str], Field(min_length=1)]
    shared_encoder: bool | None = None

    @model_validator(mode="after")
    def _as_module(self) -> Self:
        module, name = self.function.split(":")
        self.function = f"{module.removeprefix('./').removesuffix('.py').replace('/', '.')}:{name}"
        return self


class Views(Block):
    enabled: bool
    families: Families
    custom: dict[Name, Custom]
    encoder: Literal["mlp", "conv"]
    hidden: Annotated[int, Field(ge=1, le=16384)]
    code: Annotated[int, Field(ge=1, le=4096)]
    steps: Count
    batch: Annotated[int, Field(ge=2, le=16384)]
    learning_rate: Positive
    temperature: Positive
    pairs: Annotated[int, Field(ge=2, le=5000)]
    labels: Annotated[int, Field(ge=2)]
    label_counts: Grid[Annotated[int, Field(ge=2)]]
    validation_labels: Count
    generator_steps: Count
    generator_mi_weight: Strength

    @model_validator(mode="after")
    def _own_names(self) -> Self:
        for name in self.custom.keys() & {*Families.model_fields, "control"}:
            raise ValueError(f"custom.{name} takes the name of a built-in family")
        return self


class Network(Block):
    data: Literal["iris", "small"]
    hidden: Widths
    batch: Count
    steps: Count
    checkpoints: Count
    activations: Grid[Literal["sigmoid", "tanh", "relu"]]
    control: bool = False


class Edge(Block):
    bins: Grid[Bins]
    reach: Positive
    points: Annotated[int, Field(ge=2)]


class Manifold(Block):
    bins: Bins
    reach: Positive
    points: Annotated[int, Field(ge=0)]


class Ei(Block):
    enabled: bool
    networks: dict[Name, Network]
    spacing: Literal["quadratic", "linear"]
    examples: Count
    learning_rate: Positive
    bins: Bins
    overflow: Literal["clip", "drop"]
    tolerance: Positive
    edge: Edge
    manifold: Manifold


class Root(Block):
    seeds: Annotated[Grid[Seed], Field(min_length=1)]
    precision: Literal["auto", "fp32"]
    data: Data
    cluster: Cluster
    vib: Vib
    views: Views
    ei: Ei


def load(path: Path = Path("params.yaml")) -> Params:
    try:
        return checked(YAML(typ="safe", pure=True).load(path))
    except YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None


def checked(raw: Any) -> Params:
    """Plain, normalised values, or one message that names the first wrong key."""
    try:
        return Root.model_validate(raw).model_dump()
    except ValidationError as error:
        raise UserError(f"params.yaml: {_explain(error.errors(), raw)}") from None


def _explain(problems: list[Any], raw: Any) -> str:
    # A misspelt key is also a missing one, and the misspelling is the cause.
    problem = min(problems, key=lambda problem: problem["type"] != "extra_forbidden")
    key, value, block = "", raw, Root
    for part in problem["loc"]:
        if isinstance(value, list) and isinstance(part, int):
            key, value = f"{key}[{part}]", value[part]
        elif isinstance(value, dict) and (part in value or problem["type"] == "missing"):
            key, value = f"{key}.{part}".lstrip("."), value.get(part)
            kind = block.model_fields[part].annotation if part in block.model_fields else None
            kind = getattr(kind, "__args__", [kind])[-1]
            block = kind if isinstance(kind, type) and issubclass(kind, Block) else block  # type: ignore[assignment]
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(problem["loc"][-1]), block.model_fields, 1)
        return f"{key} is not a setting. " + (
            f"Did you mean {close[0]}?" if close else f"Known: {', '.join(block.model_fields)}"
        )
    if problem["type"] == "missing":
        return f"{key} is missing"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key or 'the file'}: {message}" + ("" if isinstance(value, dict) else f" (found {value!r})")
