"""Splits a source so that its test error holds for new examples, and says how."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline.data import splitters
from pipeline.data.groups import group_numbers
from pipeline.data.labels import check_class_sizes, classes_of, strata_of
from pipeline.data.settings import DataSettings
from pipeline.data.source import TEST, TRAIN, VAL, Source, listed
from pipeline.errors import UserError

WORDS = {TRAIN: "training", VAL: "validation", TEST: "test"}
EVEN_ROWS = {"classify": " within each class", "regress": " within each range of the label", "none": ""}
EVEN_GROUPS = {"classify": ", with even classes", "regress": ", with even labels", "none": ""}
BY_ROW = "Set data.group to another column, or to none to split by row"


@dataclass(frozen=True)
class Splits:
    classes: list[str]
    y: np.ndarray  # class numbers, amounts, or zeros
    rows: list[np.ndarray]  # of train, validation and test, shuffled
    statement: str
    groups: np.ndarray | None = None


def split_source(source: Source, settings: DataSettings) -> Splits:
    given = np.full(len(source.labels), TRAIN) if source.given is None else source.given
    classes: list[str] = []
    if source.task == "classify":
        classes, y = classes_of(source.labels)
        _check_trained(classes, y, np.flatnonzero(given == TRAIN), "Do the sets number their classes alike?")
        check_class_sizes(classes, y)
        strata = y
    else:
        strata = strata_of(source.labels, source.task)
        y = source.labels.to_numpy() if source.task == "regress" else strata
    groups, said = _groups(source, settings)
    usable = np.ones(len(y), bool) if groups is None else _without_overlap(given, groups, said)

    free = np.flatnonzero(usable & (given == TRAIN))
    own = [split for split in (VAL, TEST) if (given == split).any()]
    validation, test = 0 if VAL in own else settings.validation, 0 if TEST in own else settings.test
    random = np.random.default_rng(settings.seed)
    if source.times is not None:
        times = source.times.iloc[free]
        starts = times if groups is None else times.groupby(groups[free]).transform("min")
        parts = splitters.by_time(starts.to_numpy(), validation, test)
        first = "" if groups is None else ", each group by its first row"
        how, cure = (
            f"by {source.times.name}{first}: earliest to train, latest to test",
            "Is data.time the right column?",
        )
    elif groups is not None:
        parts = splitters.by_group(strata[free], groups[free], validation, test, random)
        how, cure = "at random by group" if source.identifiers else "at random", BY_ROW
        how += EVEN_GROUPS[source.task]
    else:
        parts = splitters.by_class(strata[free], validation, test, random)
        how, cure = f"at random{EVEN_ROWS[source.task]}", "More examples are needed"
    rows = [free[part] for part in parts]
    for split in own:
        rows[split] = np.flatnonzero(usable & (given == split))
    rows = [random.permutation(part) for part in rows]

    for split, part in enumerate(rows):
        # A held-out class is a class however alone it is, but one amount has no variance to explain.
        must_vary = source.task == "regress" or (source.task == "classify" and split not in own)
        if len(part) < 2 or (must_vary and len(np.unique(y[part])) < 2):
            what = {"classify": "classes", "regress": "different labels", "none": "examples"}[source.task]
            raise UserError(f"split {how}, the {WORDS[split]} split would not hold two {what}. {cure}")
        if classes and (absent := [classes[number] for number in np.setdiff1d(y, y[part])]):
            said.append(f"The {WORDS[split]} split has no example of {listed(absent, 5)}.")
    if classes:
        _check_trained(classes, y, rows[TRAIN], f"The rows were split {how}. {cure}")
    return Splits(classes, y, rows, " ".join([_opening(how, own, rows), *said]), groups)


def _groups(source: Source, settings: DataSettings) -> tuple[np.ndarray | None, list[str]]:
    if settings.group == "none":
        return None, ["No rows are kept together, as data.group is none."]
    # A text that recurs is a copy, whatever its other columns say.
    x, equal = (source.x[[source.text]], "equal texts") if source.text else (source.x, "")
    if source.times is None or settings.group_column or not source.identifiers:
        return group_numbers(x, source.identifiers, equal)
    # To split by time is to ask about the future, which may well hold the same subjects.
    groups, said = group_numbers(x, {}, equal)
    return groups, [*said, f"One {listed(source.identifiers)} may occur in several splits; see data.group."]


def _without_overlap(given: np.ndarray, groups: np.ndarray, said: list[str]) -> np.ndarray:
    """A mask. The user's held-out sets stay whole, so a group that reaches into one is not trained on."""
    usable = pd.Series(given).groupby(groups).transform("max").to_numpy() == given
    for split in (TRAIN, VAL):
        lost = np.count_nonzero(~usable & (given == split))
        if lost > np.count_nonzero(given == split) / 2:
            raise UserError(
                f"{lost:,} of the {WORDS[split]} examples belong with held-out ones, which would flatter every error. "
                f"{' '.join(said)} Set data.group to none to use your splits as they are"
            )
        if lost:
            said.append(f"Left out, as they belong with held-out ones: {lost:,} {WORDS[split]} examples.")
    return usable


def _check_trained(classes: list[str], y: np.ndarray, train: np.ndarray, cure: str) -> None:
    if unseen := [repr(classes[number]) for number in np.setdiff1d(y, y[train])]:
        raise UserError(f"the labels {listed(unseen, 10)} occur in held-out examples, but in none to train on. {cure}")


def _opening(how: str, own: list[int], rows: list[np.ndarray]) -> str:
    sizes = "{:,} examples to train on, {:,} to validate and {:,} to test".format(*map(len, rows))
    if len(own) == 2:
        return f"The data's own splits: {sizes}."
    kept = f" The {WORDS[own[0]]} split is the data's own." if own else ""
    return f"Split {how}: {sizes}.{kept}"
