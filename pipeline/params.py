"""Reads params.yaml and checks every key, type and value. The file itself documents each setting."""

import difflib
import reprlib
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from pipeline.errors import UserError
from pipeline.workspace.yaml_text import read_yaml

T = TypeVar("T")
Params = dict[str, Any]


MAX_SEEDS = 1000
MAX_RUNS = 100_000  # of one study
MAX_WEIGHTS = 200_000_000  # between the hidden layers of one network


def _distinct(values: list) -> list:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{value!r} is listed twice")
    return values


def _few_weights(widths: list[int]) -> list[int]:
    if (weights := sum(inputs * outputs for inputs, outputs in pairwise(widths))) > MAX_WEIGHTS:
        raise ValueError(f"these layers have {weights:,} weights, and the limit is {MAX_WEIGHTS:,}")
    return widths


Grid = Annotated[list[T], AfterValidator(_distinct)]
Count = Annotated[int, Field(ge=1, le=1_000_000_000)]
SmallCount = Annotated[int, Field(ge=1, le=10_000)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Bins = Annotated[int, Field(ge=2, le=1024)]
Positive = Annotated[float, Field(gt=0)]
Strength = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Widths = Annotated[
    list[Annotated[int, Field(ge=1, le=16384)]], Field(min_length=1, max_length=100), AfterValidator(_few_weights)
]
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
    group: str | None = "auto"
    time: str | None = ""
    test_path: str | None = ""
    drop: list[str]
    keep: list[str]
    decimal: Literal["auto", ".", ","]
    kind: Literal["auto", "image", "series"]
    channels: Literal["auto", "first", "last"]
    side: Annotated[int, Field(ge=5, le=64)]
    validation: Annotated[float, Field(gt=0, le=0.4)]
    test: Annotated[float, Field(gt=0, le=0.4)]
    seed: Seed

    @model_validator(mode="after")
    def _of_own_data(self) -> Self:
        if not self.path:  # they are of no effect, and must not be looked for
            self.label, self.group, self.time, self.test_path = "", "auto", "", ""
        return self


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
    epsilons: Annotated[Grid[Positive], Field(max_length=100)]
    steps: SmallCount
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
    train_samples: Annotated[int, Field(ge=1, le=1000)]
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
    checkpoints: SmallCount
    activations: Grid[Literal["sigmoid", "tanh", "relu"]]
    control: bool = False


class Edge(Block):
    bins: Grid[Bins]
    reach: Positive
    points: Annotated[int, Field(ge=2, le=100_001)]


class Manifold(Block):
    bins: Bins
    reach: Positive
    points: Annotated[int, Field(ge=0, le=1001)]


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
    seeds: Annotated[Grid[Seed], Field(min_length=1, max_length=MAX_SEEDS)]
    precision: Literal["auto", "fp32"]
    data: Data
    cluster: Cluster
    vib: Vib
    views: Views
    ei: Ei

    @model_validator(mode="after")
    def _few_runs(self) -> Self:
        grids: dict[str, list[Any]] = {
            "vib": [self.vib.betas, self.vib.betas_2d, self.vib.betas_vae, *vars(self.vib.baselines).values()],
            "views": [*vars(self.views.families).values(), *(own.settings for own in self.views.custom.values())],
            "ei": [network.activations for network in self.ei.networks.values()],
        }
        for study, lists in grids.items():
            if (runs := len(self.seeds) * sum(map(len, lists))) > MAX_RUNS:
                raise ValueError(f"seeds and {study} make {runs:,} runs, and the limit is {MAX_RUNS:,}")
        return self


def load(path: Path = Path("params.yaml")) -> Params:
    return checked(read_yaml(path.read_text("utf-8", "replace"), str(path)))


def data_files(data: Mapping[str, Any]) -> dict[str, str]:
    """The settings of the data block that name a file or a folder to read."""
    if not data["path"]:
        return {} if data["mnist"] in ("bundled", "download") else {"mnist": data["mnist"]}
    files = {key: data[key] for key in ("path", "test_path") if data[key]}
    if (data["label"] or "").lower().endswith(".npy"):
        files["label"] = data["label"]
    return files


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
    found = "" if isinstance(value, dict) else f" (found {reprlib.repr(value)})"
    return f"{key or 'the file'}: {message}{found}"
