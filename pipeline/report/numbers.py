"""How numbers and names are written."""

import math
from dataclasses import dataclass

from pipeline.mi.intervals import Interval, Outcomes

NAMES = {
    "vib": "VIB",
    "none": "no regulariser",
    "ei_parts": "EI_parts",
    "linear": "linear model",
    "trees": "boosted trees",
}


@dataclass(frozen=True)
class Shown:
    """A mean with its interval, as in 4.5% [3.4, 5.9]."""

    interval: Interval
    digits: int = 2
    scale: float = 1.0
    unit: str = ""
    sign: str = ""

    def __str__(self) -> str:
        mean, low, high = (self.scale * value for value in (self.interval.mean, self.interval.low, self.interval.high))
        if math.isnan(mean):
            return "–"
        text = number(mean, self.digits, self.sign) + self.unit
        return text if math.isnan(low) else f"{text} [{number(low, self.digits)}, {number(high, self.digits)}]"


def shown(outcomes: Outcomes, digits: int = 2, unit: str = "") -> Shown:
    return Shown(outcomes.interval, digits, unit=unit and f" {unit}")


def percent(outcomes: Outcomes, digits: int = 1) -> Shown:
    return Shown(outcomes.interval, digits, 100, "%")


def signed(gap: Outcomes, unit: str = "points") -> Shown:
    """Points are hundredths."""
    if unit == "points":
        return Shown(gap.interval, 1, 100, " points", "+")
    return Shown(gap.interval, 1 if abs(gap.mean) >= 10 else 2, 1, f" {unit}".rstrip(), "+")


def number(value: float, digits: int = 2, sign: str = "") -> str:
    if math.isnan(value):
        return "–"
    return f"{value:{sign}z,.{digits}f}".replace("-", "−").replace("inf", "∞")


def finite(value: float) -> float | None:
    return float(f"{value:.6g}") if math.isfinite(value) else None


def words(name: str) -> str:
    return NAMES.get(name, name.replace("_", " "))


def label(setting: str) -> str:
    return setting.removesuffix(".0")
