"""Reads a CSV or TSV file as people save them, and accounts for each of its lines."""

import csv
import gzip
import io
import itertools
import re
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.cells import MISSING
from pipeline.data.header import TITLE_LINES, Header, Table, Wanted, best_header, title_note
from pipeline.data.numerals import SAMPLE_CELLS, decimal_mark
from pipeline.data.source import LIMITS, check_limits, listed
from pipeline.errors import UserError


def read_delimited(path: Path, wanted: Wanted) -> Table:
    content = _content(path)
    top = [line.decode().rstrip("\n") for line in itertools.islice(io.BytesIO(content), 2 * TITLE_LINES)]
    header = _header(path, top, wanted)
    wanted.check(path, header.names)
    rows, columns = content.count(b"\n") - header.line, len(header.names)
    check_limits(path, rows=rows - 1, columns=columns, values=rows * columns)
    # Not skiprows, which a quote in a title would lead astray.
    body = content.split(b"\n", header.line)[-1]
    del content
    if _has_row_names(top, header):
        body = f'""{header.delimiter}'.encode() + body

    def parse(**options: Any) -> pd.DataFrame:
        plain = {"index_col": False, "skipinitialspace": True, "skip_blank_lines": False, "keep_default_na": False}
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            return pd.read_csv(io.BytesIO(body), sep=header.delimiter, **plain, **options)

    try:
        sample = parse(nrows=SAMPLE_CELLS // columns, dtype=object)
        label, text = wanted.label_among(sample.columns), wanted.text_among(sample.columns)
        mark = decimal_mark(sample.drop(columns=text), header.delimiter, wanted.decimal, wanted.usual_decimal)
        # By position, and one further: rows often end in a delimiter that the header lacks.
        missing = {number: MISSING for number, name in enumerate([*sample.columns, ""]) if name != label}
        options = {"decimal": mark if mark != header.delimiter else "\0", "na_values": missing}
        frame = parse(dtype=dict.fromkeys(text, str), **options)
        if mixed := [name for name, cells in frame.items() if cells.dtype == object]:  # of blocks typed differently
            frame = parse(dtype=dict.fromkeys([*text, *mixed], str), **options)
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise UserError(f"{path}: {_explain(error, header)}") from None
    table = Table(frame, mark, title_note([_fields(line, header.delimiter) for line in top[: header.line]]))
    _number_lines(path, table, body, header, label)
    return table


def _content(path: Path) -> bytes:
    """In UTF-8, with plain line ends."""
    import charset_normalizer  # a bare training box reads no text files

    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            raw = b"".join(itertools.islice(iter(lambda: file.read(2**24), b""), LIMITS["bytes"] // 2**24 + 1))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UserError(f"{path} is no whole gzip file") from None
    check_limits(f"{path}, unpacked in part,", bytes=len(raw))
    decoded = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if not decoded or not str(decoded).strip() or "\0" in str(decoded):
        raise UserError(f"{path} is empty or is no text table. Save it as CSV, in UTF-8")
    return str(decoded).replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").encode() + b"\n"


def _fields(line: str, delimiter: str, quoting: Any = csv.QUOTE_MINIMAL) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, quoting=quoting), [])
    except csv.Error:  # a field too long to be a name
        return []


def _header(path: Path, top: list[str], wanted: Wanted) -> Header:
    def under(delimiters: str) -> list[Header]:
        lines = enumerate(top[:TITLE_LINES])
        return [Header(number, _fields(line, mark), mark) for number, line in lines for mark in delimiters]

    header = best_header(under("\t;,|"), wanted)
    if not (header and wanted.is_in(header.names)):  # spaces part the words of any title, so they come last
        spaced = best_header(under(" "), wanted)
        header = (
            spaced if spaced and wanted.is_in(spaced.names) and not (header and header.line <= spaced.line) else header
        )
    if header is None:
        raise UserError(f"{path} has no header of two or more columns parted by commas, semicolons, tabs or bars")
    return header


def _has_row_names(top: list[str], header: Header) -> bool:
    """As R writes them: a first column of distinct values, which the header passes over."""
    rows = [_fields(line, header.delimiter) for line in top[header.line + 1 :] if line.strip()]
    if any(len(row) != len(header.names) + 1 for row in rows):
        return False
    return any(row[-1].strip() for row in rows) and len({row[0] for row in rows}) == len(rows)


def _explain(error: Exception, header: Header) -> str:
    if found := re.search(r"EOF inside string starting at row (\d+)", str(error)):
        return f"a quote opens in line {header.line + int(found[1]) + 1} or just after, and never closes"
    if found := re.search(r"Expected \d+ fields in line (\d+), saw (\d+)", str(error)):
        line = header.line + int(found[1])
        return f"line {line} does not fit the header: it has {found[2]} fields, and the header {len(header.names)}"
    return f"a row does not fit the header: it has more than {len(header.names)} fields"


def _number_lines(path: Path, table: Table, body: bytes, header: Header, label: str | None) -> None:
    """Gives each row the line in which it starts, and drops blank ones."""
    frame = table.frame
    first = 1 + sum(name.count("\n") for name in frame.columns)  # of the body's lines, counted from 0
    breaks = np.zeros(len(frame), int)
    if first + len(frame) < body.count(b"\n"):
        for _, cells in frame.select_dtypes("str").items():
            breaks += cells.str.count("\n").fillna(0).to_numpy(int)
    starts = first + np.arange(len(frame)) + np.cumsum(breaks) - breaks
    frame.index = pd.Index(starts + header.line + 1, name="line")

    empty = np.ones(len(frame), bool)
    for _, cells in frame.items():
        if (rows := np.flatnonzero(empty)).size:
            empty[rows] = (cells.iloc[rows].isna() | (cells.iloc[rows] == "")).to_numpy()
    if not (breaks.any() or empty.any()):
        return
    lines = body.split(b"\n")
    labels = set(frame[label].dropna().str.strip()) if label else set()
    for row in np.flatnonzero(breaks):
        spanned = [line.decode() for line in lines[starts[row] : starts[row] + breaks[row] + 1]]
        if sum(_is_row(line, header.delimiter, frame.columns, label, labels) for line in spanned) > 1:
            raise UserError(
                f"{path}: a quote opens in line {frame.index[row]} and closes {breaks[row]:,} lines later, so that "
                'the rows between would be one cell. Remove both, or write a cell such as 5" as "5"""'
            )
    if breaks.any():
        table.notes.append(
            f"Rows with line breaks inside quotes start in the lines {listed(frame.index[breaks > 0], 5)}."
        )
    for row in np.flatnonzero(empty):  # NA in every cell is a row still
        empty[row] = not lines[starts[row]].strip(b' \t"' + header.delimiter.encode())
    table.frame = frame[~empty]


def _is_row(line: str, delimiter: str, names: pd.Index, label: str | None, labels: set[str]) -> bool:
    """Whether a line inside quotes would be a row without them."""
    for fields in (_fields(line, delimiter), _fields(line, delimiter, csv.QUOTE_NONE)):
        if len(fields) < len(names) or any(field.strip() for field in fields[len(names) :]):
            continue
        if fields[names.get_loc(label)].strip(' "') in labels if label else len(names) > 2:
            return True
    return False
