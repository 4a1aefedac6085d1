"""Settings are frozen dataclasses. `parse` makes one from plain values, and checks each against its field's type."""

import dataclasses
import difflib
import math
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import pairwise
from numbers import Integral, Real
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pipeline.deferred import Code
from pipeline.errors import UserError

T = TypeVar("T")
Check = Callable[[Any], str | None]  # says what is wrong with a value, if anything
MAX_WEIGHTS = 200_000_000  # between the hidden layers of one network


def between(low: float, high: float = math.inf, ends: str = "[]") -> Check:
    """A round bracket in `ends` leaves that end out."""

    def check(value: float) -> str | None:
        if value < low or (value == low and ends[0] == "("):
            return f"must be greater than {low}" if ends[0] == "(" else f"must be greater than or equal to {low}"
        if value > high or (value == high and ends[1] == ")"):
            return f"must be less than {high}" if ends[1] == ")" else f"must be at most {high}"
        return None

    return check


def entries(least: int, most: int = 1_000_000) -> Check:
    return lambda values: None if least <= len(values) <= most else f"needs at least {least} and at most {most} entries"


def _distinct(values: tuple) -> str | None:
    return next((f"{plain(value)!r} is listed twice" for value, count in Counter(values).items() if count > 1), None)


def _few_weights(widths: tuple[int, ...]) -> str | None:
    weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    return f"these layers have {weights:,} weights, and the limit is {MAX_WEIGHTS:,}" if weights > MAX_WEIGHTS else None


Grid = Annotated[tuple[T, ...], _distinct]
Count = Annotated[int, between(1, 1_000_000_000)]
SmallCount = Annotated[int, between(1, 10_000)]
Seed = Annotated[int, between(0, 2**31, "[)")]
Positive = Annotated[float, between(0, ends="(]")]
Strength = Annotated[float, between(0)]
Share = Annotated[float, between(0, 1)]
PositiveShare = Annotated[float, between(0, 1, "(]")]
Fraction = Annotated[float, between(0, 1, "[)")]
Width = Annotated[int, between(1, 16384)]
Widths = Annotated[tuple[Width, ...], entries(0, 100), _few_weights]
Name = Annotated[str, lambda name: None if re.fullmatch(r"\w[\w -]*", name) else "must be letters, digits, _ and -"]
Auto = Literal["auto"]
Precision = Literal["auto", "fp32"]
Encoder = Literal["auto", "mlp", "conv"] | Code


@dataclasses.dataclass(frozen=True)
class Common:
    """What all studies share."""

    seeds: Annotated[Grid[Seed], entries(1, 1000)] = (0, 1, 2)
    precision: Precision = "auto"


def parse(kind: Any, raw: Any, key: str = "") -> Any:
    """`raw` as a value of `kind`, or one message that names the wrong key. A missing key takes its default.

    A class with a `parse` method of its own is written as one text.
    """
    origin, arguments = get_origin(kind), get_args(kind)
    raw = raw.tolist() if hasattr(raw, "tolist") else raw  # NumPy's arrays and numbers
    if origin is Annotated:
        value = parse(arguments[0], raw, key)
        if problem := next(filter(None, (check(value) for check in arguments[1:])), None):
            raise _Wrong(key, problem, raw)
        return value
    if origin in (Union, UnionType):
        errors = []
        for option in arguments:
            try:
                return parse(option, raw, key)
            except _Wrong as error:
                errors.append(error)
        raise _Wrong(key, ", or ".join(error.problem for error in errors), raw)
    if origin is tuple:
        if not isinstance(raw, list | tuple | range):
            raise _Wrong(key, "must be a list", raw)
        return tuple(parse(arguments[0], item, f"{key}[{number}]") for number, item in enumerate(raw))
    if origin is dict or (dataclasses.is_dataclass(kind) and not hasattr(kind, "parse")):
        if not isinstance(raw, Mapping):
            raise _Wrong(key or "the file", "must hold named settings", raw)
        if origin is None:
            return _parse_block(kind, raw, key)
        return {parse(arguments[0], name, key): parse(arguments[1], raw[name], f"{key}.{name}") for name in raw}
    try:
        return kind.parse(raw) if hasattr(kind, "parse") else _parse_scalar(kind, raw)
    except ValueError as error:
        raise _Wrong(key, str(error), raw) from None


def check_names(names: Any, known: Any, key: str = "") -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"Known: {', '.join(known)}"
            raise UserError(f"{key}.{name} is not a setting. {hint}".lstrip("."))


def _parse_block(kind: Any, raw: Mapping[str, Any], key: str) -> Any:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    check_names(raw, fields, key)
    for name, field in fields.items():
        if name not in raw and field.default is field.default_factory:
            raise UserError(f"{key}.{name} is missing")
    values = {name: parse(fields[name].type, value, f"{key}.{name}".lstrip(".")) for name, value in raw.items()}
    try:
        return kind(**values)
    except ValueError as error:  # from a check of several fields
        raise UserError(f"{key}: {error}") from None


def _parse_scalar(kind: Any, raw: Any) -> Any:
    if get_origin(kind) is Literal:
        if raw not in get_args(kind):
            raise ValueError(f"must be one of: {', '.join(get_args(kind))}")
        return raw
    if kind is str and raw is None:  # as YAML reads a key with nothing after it
        return ""
    accepted, words = {
        bool: (bool, "true or false"),
        int: (Integral, "a whole number"),
        float: (Real, "a number"),
        str: (str | Integral, "text"),
        type(None): (type(None), "empty"),
    }[kind]
    if kind is float and isinstance(raw, int | float) and not abs(raw) < 1e308:
        raise ValueError("must be finite")
    if not isinstance(raw, accepted) or (isinstance(raw, bool) and kind is not bool):
        raise ValueError(f"must be {words}")
    return None if raw is None else kind(raw)


class _Wrong(UserError):
    def __init__(self, key: str, problem: str, raw: Any) -> None:
        super().__init__(f"{key}: {problem} (found {reprlib.repr(raw)})")
        self.problem = problem


def plain(value: Any) -> Any:
    """As params.yaml would have it."""
    if hasattr(value, "parse"):
        return str(value)
    if dataclasses.is_dataclass(value):
        return plain(vars(value))
    if isinstance(value, dict):
        return {name: plain(inner) for name, inner in value.items()}
    return [plain(item) for item in value] if isinstance(value, tuple) else value


def codes_in(value: Any, key: str = "") -> dict[str, Code]:
    """The user's functions in settings, by their keys."""
    if isinstance(value, Code):
        return {key: value}
    block = vars(value) if dataclasses.is_dataclass(value) else value if isinstance(value, dict) else {}
    found: dict[str, Code] = {}
    for name, inner in block.items():
        found |= codes_in(inner, f"{key}.{name}".lstrip("."))
    return found


def with_codes(value: Any, change: Callable[[Code], Code]) -> Any:
    """The same settings, with each of the user's functions changed."""
    if isinstance(value, Code):
        return change(value)
    if isinstance(value, dict):
        return {name: with_codes(inner, change) for name, inner in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **with_codes(vars(value), change))
    return value


def fields_of(kind: Any, settings: Any) -> dict[str, Any]:
    """The values that `settings` has for the fields of its base class `kind`."""
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(kind)}
