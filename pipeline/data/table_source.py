"""A table of cells, and perhaps a second one to test on, as examples."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.data.cells import as_numbers, find_column, holds_objects, trimmed
from pipeline.data.columns import Columns, sort_columns
from pipeline.data.dataset import Task
from pipeline.data.dates import read_times
from pipeline.data.header import Table, Wanted
from pipeline.data.labels import amounts_of, label_text, task_of
from pipeline.data.settings import DataSettings
from pipeline.data.source import TEST, TRAIN, Source
from pipeline.data.tables import read_table
from pipeline.errors import UserError


def read_labelled_table(path: Path, test_path: Path | None, settings: DataSettings) -> Source:
    unlabelled = not settings.label and settings.task in ("auto", "none")
    wanted = Wanted(
        None if unlabelled else settings.label, [settings.text] if settings.text else [], decimal=settings.decimal
    )
    return labelled_table(path.name, read_table(path, wanted), wanted, test_path, settings)


def labelled_table(title: str, table: Table, wanted: Wanted, test_path: Path | None, settings: DataSettings) -> Source:
    label = wanted.label_among(table.frame.columns)
    task, labels, unread = _take_labels(title, table, wanted, settings)
    columns = sort_columns(table.frame, labels, task, table.mark, settings)
    columns.require_inputs()
    x, notes = pd.DataFrame(columns.inputs, copy=False), table.notes + columns.notes()
    marks, given = table.frame[list(dict.fromkeys(filter(None, [*columns.groups, columns.time])))], None

    if test_path:
        text = [name for name in x if x[name].dtype == "str"]
        named = [*([columns.time] if columns.time else []), *(columns.groups if settings.group_column else [])]
        wanted = Wanted(
            None if task == "none" else wanted.label,
            [*x, *named],
            [*text, *(name for name in marks if marks[name].dtype == "str")],
            usual_decimal=table.mark,
        )
        test = read_table(test_path, wanted)
        _, test_labels, test_unread = _take_labels(test_path.name, test, wanted, replace(settings, task=task))
        given = np.repeat([TRAIN, TEST], [len(labels), len(test_labels)])
        x, labels = pd.concat([x, _as_in(columns, test, test_path)]), pd.concat([labels, test_labels])
        shared = {name: test.frame[found] for name in marks if (found := find_column(list(test.frame), name))}
        marks = pd.concat([marks, pd.DataFrame(shared, test.frame.index)])
        unread |= test_unread
        notes += [f"{test_path.name}: {note}" for note in test.notes]

    if gaps := sum(int(values.isna().sum()) for _, values in x.items()):
        notes.append(
            f"Missing cells: {gaps:,}. A number takes the training median; a missing text is a value of its own."
        )
    title = title if task == "none" else f"{title}, labelled by {label}"
    source = Source(title, "table", x, labels, given, unread=unread, notes=notes)
    source.decimal, source.units, source.task, source.text = table.mark, columns.units, task, columns.text
    mark_rows(source, marks, columns)
    return source


def mark_rows(source: Source, cells: pd.DataFrame, columns: Columns) -> None:
    """Gives the source its groups and times."""
    named = {name: label_text(cells[name]).str.casefold() for name in columns.groups}
    source.identifiers = {name: values for name, values in named.items() if values.nunique() < values.count()}
    source.times = read_times(cells[columns.time], source.decimal) if columns.time else None


def _take_labels(
    title: str, table: Table, wanted: Wanted, settings: DataSettings
) -> tuple[Task, pd.Series, dict[str, pd.Index]]:
    """Removes the label column from the table, and the rows without a label. Those are returned by name."""
    name, index = wanted.label_among(table.frame.columns), table.frame.index
    repeated_header = np.ones(len(index), bool)
    others = [column for column in table.frame.columns if column != name]
    for column in [name or others[0], *others[-1:]]:
        is_text = not pd.api.types.is_numeric_dtype(cells := table.frame[column]) and not holds_objects(cells)
        repeated_header &= (cells.astype("str").str.strip() == column).to_numpy() if is_text else False
    task: Task = "none"
    labels = pd.Series("", index)
    if name is None:
        if pd.to_numeric(pd.Series(table.frame.columns), errors="coerce").notna().all():
            table.notes.append("The first line was read as the header, although it holds only numbers.")
    elif holds_objects(cells := table.frame.pop(name).mask(repeated_header)):
        raise UserError(f"{title}: the label column {name!r} holds bytes or lists. A label is one word or number")
    elif (task := task_of(cells, settings, table.mark)) == "regress":
        labels = amounts_of(cells, settings, table.mark)
    elif task == "classify":
        labels = label_text(cells)
    reasons = {"have no label": labels.isna().to_numpy() & ~repeated_header, "repeat the header": repeated_header}
    unread = {f"{index.name}s of {title} that {why}": index[rows] for why, rows in reasons.items()}
    if (left_out := np.any(list(reasons.values()), 0)).all():
        raise UserError(f"{title} has no row with a label in the column {name!r}" if name else f"{title} has no rows")
    if left_out.any():
        table.frame, labels = table.frame[~left_out], labels[~left_out]
    return task, labels, {reason: rows for reason, rows in unread.items() if len(rows)}


def _as_in(columns: Columns, test: Table, path: Path) -> pd.DataFrame:
    """The test file's inputs, each of the type that it has in the training file."""
    try:
        return pd.DataFrame(
            {
                name: trimmed(test.frame[name])
                if values.dtype == "str"
                else as_numbers(test.frame[name], test.mark, columns.units.get(name, ""))
                for name, values in columns.inputs.items()
            }
        )
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
