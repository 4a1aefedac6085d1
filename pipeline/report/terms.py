"""What the report calls a score, by the task."""

from dataclasses import dataclass

import numpy as np

from pipeline.mi.intervals import Interval, Outcomes
from pipeline.report.numbers import Shown

LONGEST_NAME = 40  # of an input
OF_NUMBERS = (
    " The label is a number, so accuracy here is R², the share of its variance that is explained, and error is 1 − R²."
)


@dataclass(frozen=True)
class Terms:
    accuracy: str
    error: str
    guess: str  # the prediction that reads no input


LOSSES = {"squared": "squared error", "cross_entropy": "cross-entropy"}
TERMS = {
    "classify": Terms("accuracy", "error", "commonest class"),
    "regress": Terms("R²", "1 − R²", "training mean"),
    "none": Terms("R²", "1 − R²", "mean example"),
}


def rmse(squared_errors: Outcomes) -> Shown:
    """To three digits, in the label's own unit."""
    found = squared_errors.interval
    root = Interval(*np.sqrt([found.mean, found.low, found.high]).tolist())
    return Shown(root, int(np.clip(2 - np.floor(np.log10(max(root.mean, 1e-12))), 0, 12)))
