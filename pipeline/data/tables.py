"""Reads a CSV, TSV or Parquet file as people save them."""

import csv
import io
import itertools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd
import pyarrow
import pyarrow.parquet

from pipeline.data.columns import clean_columns, folded
from pipeline.data.encoding import MISSING
from pipeline.data.numerals import decimal_mark
from pipeline.data.source import Source, check_limits
from pipeline.data.splits import label_text
from pipeline.errors import UserError

TITLE_LINES = 100  # that may stand above the header
SAMPLE_CELLS = 200_000  # from which the decimal mark is read


def read_table(path: Path, settings: Mapping[str, Any]) -> Source:
    check_limits(path, bytes=path.stat().st_size)
    reader = _read_parquet if path.suffix.lower() in (".parquet", ".pq") else _read_text
    frame, label, mark = reader(path, settings["label"] or "", settings["decimal"])
    labels = label_text(frame.pop(label))
    if labels.isna().all():
        raise UserError(f"{path} has no row with a label in the column {label!r}")
    filled = frame.loc[labels.isna()].astype("str").apply(lambda column: column.str.strip().str.len() > 0).any(axis=1)
    notes = [f"Rows left out, as they have no label: {filled.sum():,}."] if filled.any() else []
    frame = frame.rename(columns=lambda name: str(name).strip())
    if labels.isna().any():
        frame, labels = frame[labels.notna()], labels.dropna()
    frame = clean_columns(frame, mark, settings["drop"], settings["keep"], notes)
    return Source(f"{path.name}, labelled by {label.strip()}", "table", frame, labels, notes=notes, decimal=mark)


def _label_column(path: Path, names: Sequence[str], label: str) -> str:
    matches = [name for name in names if label and folded(name) == folded(label)]
    if len(matches) > 1 and matches.count(label) == 1:
        return label
    if len(matches) == 1:
        return matches[0]
    cause = f"{'several columns' if matches else 'no column'} named {label!r}" if label else "no label column chosen"
    raise UserError(f"{path}: {cause}. Set data.label (--label) to one of: {', '.join(names[:60])}")


def _read_parquet(path: Path, label: str, decimal: str) -> tuple[pd.DataFrame, str, str]:
    try:
        file = pyarrow.parquet.ParquetFile(path)
        rows, names = file.metadata.num_rows, file.schema_arrow.names
        check_limits(path, rows=rows, columns=len(names), values=rows * len(names))
        label = _label_column(path, names, label)
        frame = file.read().to_pandas(ignore_metadata=True)
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from None
    frame.index += 1
    text = frame.head(SAMPLE_CELLS // len(names)).drop(columns=label).select_dtypes(["str", "object"]).astype("str")
    return frame, label, decimal_mark(text, "", decimal)


def _read_text(path: Path, label: str, decimal: str) -> tuple[pd.DataFrame, str, str]:
    decoded = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if not decoded or not str(decoded).strip() or "\0" in str(decoded):
        raise UserError(f"{path} is empty or is no text table. Save it as CSV, in UTF-8")
    content = str(decoded).replace("\r\n", "\n").replace("\r", "\n").encode()
    del decoded
    start, delimiter, names = _header(path, content, label)
    label, rows = _label_column(path, names, label), content.count(b"\n")
    check_limits(path, rows=rows, columns=len(names), values=rows * len(names))

    def parse(**options: Any) -> pd.DataFrame:
        body = io.BytesIO(content)
        for _ in range(start):  # not skiprows, which a quote in a title would lead astray
            body.readline()
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # clean_columns settles mixed columns
            return pd.read_csv(
                body,
                sep=delimiter,
                index_col=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                **options,
            )

    try:
        sample = parse(nrows=SAMPLE_CELLS // len(names), dtype=object)
        mark = decimal_mark(sample.drop(columns=label), delimiter, decimal)
        # By position, and one further: rows often end in a delimiter that the header lacks.
        missing = {number: MISSING for number, name in enumerate([*sample.columns, None]) if name != label}
        frame = parse(dtype={label: str}, decimal=mark if mark != delimiter else "\0", na_values=missing)
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise UserError(
            f"{path}: a row does not fit the header, counting lines from the header: {error}".strip()
        ) from None
    frame.index += start + 2  # the file's own line numbers, for messages
    return frame, label, mark


def _header(path: Path, content: bytes, label: str) -> tuple[int, str, list[str]]:
    """(line number, delimiter, names) of the first line that names the label beside another column."""
    candidates = []
    lines = enumerate(itertools.islice(io.BytesIO(content), TITLE_LINES))
    # One delimiter at a time: asked about all at once, the sniffer takes a comma inside a name for the delimiter.
    for (number, raw), allowed in itertools.product(lines, "\t;,|"):
        try:
            delimiter = csv.Sniffer().sniff(raw[:2000].decode(errors="ignore"), allowed).delimiter
            names = next(csv.reader([raw.decode()], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        if sum(bool(name.strip()) for name in names) >= 2:
            candidates.append((number, delimiter, names))
    if not candidates:
        raise UserError(f"{path} has no header of two or more columns parted by commas, semicolons, tabs or bars")
    named = [line for line in candidates if folded(label) in map(folded, line[2])]
    return (
        max(named, key=lambda line: len(line[2]))
        if label and named
        else max(candidates, key=lambda line: sum(map(bool, line[2])))
    )
