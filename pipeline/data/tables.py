"""Reads the cells of a text, Parquet or Excel table."""

import warnings
import zipfile
from pathlib import Path

import pandas as pd

from pipeline.data.cells import find_column
from pipeline.data.delimited import read_delimited
from pipeline.data.header import TITLE_LINES, Header, Table, Wanted, best_header, title_note
from pipeline.data.npy import as_column, load_npy
from pipeline.data.numerals import SAMPLE_CELLS, decimal_mark
from pipeline.data.source import check_limits, listed
from pipeline.errors import UserError

NOT_READ = (".xls", ".ods", ".pkl", ".pickle", ".pt", ".json", ".jsonl", ".zip", ".tar", ".tgz", ".h5", ".mat")


def read_table(path: Path, wanted: Wanted) -> Table:
    """Wanted columns get the names under which they were asked for."""
    if Path(path.name.lower().removesuffix(".gz")).suffix in NOT_READ:
        raise UserError(
            f"{path}: give a CSV, TSV, .xlsx, Parquet, .npz or .npy file, or a folder of images or IDX files"
        )
    check_limits(path, bytes=path.stat().st_size)
    readers = {".parquet": _read_parquet, ".pq": _read_parquet, ".xlsx": _read_excel, ".xlsm": _read_excel}
    readers[".npy"] = _read_records
    table = readers.get(path.suffix.lower(), read_delimited)(path, wanted)
    table.frame.columns = names = [str(name).strip() for name in table.frame.columns]
    found = {name: find_column(names, name) for name in set(wanted.inputs) - set(names)}
    if absent := [name for name in wanted.inputs if found.get(name, name) is None]:
        raise UserError(f"{path} lacks the columns {listed(absent)}")
    table.frame = table.frame.rename(columns={column: name for name, column in found.items()})
    return table


def _read_parquet(path: Path, wanted: Wanted) -> Table:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        rows, names = file.metadata.num_rows, file.schema_arrow.names
        check_limits(path, rows=rows, columns=len(names), values=rows * len(names))
        wanted.check(path, names)
        frame = file.read().to_pandas(ignore_metadata=True)
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from None
    return typed_table(frame.set_axis(pd.RangeIndex(1, rows + 1, name="row")), wanted)


def _read_records(path: Path, wanted: Wanted) -> Table:
    records = load_npy(path)
    wanted.check(path, records.dtype.names or ())
    if records.ndim != 1 or any(records[name].ndim != 1 for name in records.dtype.names or ()):
        raise UserError(f"{path}: each record must be one row, and each field one value")
    return typed_table(
        pd.DataFrame({name: as_column(records[name]) for name in records.dtype.names or ()}).rename_axis("row"), wanted
    )


def _read_excel(path: Path, wanted: Wanted) -> Table:
    """The first sheet that has the wanted columns."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_limits(path, bytes=sum(entry.file_size for entry in archive.infolist()))
        with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path, engine="openpyxl") as book:
            sizes = {sheet.title: (sheet.max_row or 0) * (sheet.max_column or 0) for sheet in book.book.worksheets}
            options = {"header": None, "dtype": object, "keep_default_na": False}
            tops = {name: book.parse(name, nrows=TITLE_LINES, **options).map(str).to_numpy().tolist() for name in sizes}
            found = {name: best_header(map(Header, range(len(top)), top), wanted) for name, top in tops.items()}
            headers = {name: header for name, header in found.items() if header}
            if not headers:
                raise UserError(f"{path} has no sheet with a header of two or more columns")
            sheet = max(headers, key=lambda name: wanted.is_in(headers[name].names))
            header = headers[sheet]
            wanted.check(path, header.names)
            check_limits(path, values=sizes[sheet])
            frame = book.parse(sheet, **options | {"header": header.line})
    except UserError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, EOFError) as error:  # a SyntaxError is broken XML
        raise UserError(f"{path} cannot be read as an Excel workbook: {error}") from None
    frame = frame.rename(columns=str).set_axis(pd.RangeIndex(len(frame), name="row") + header.line + 2)
    frame = frame.mask(frame == "").dropna(how="all").infer_objects()
    table = typed_table(frame, wanted)
    table.notes += title_note(tops[sheet][: header.line])
    if others := [name for name, top in tops.items() if top and name != sheet]:
        table.notes.append(f"The sheet {sheet} was read, and not: {listed(others)}.")
    return table


def typed_table(frame: pd.DataFrame, wanted: Wanted) -> Table:
    """Of a format whose numbers need no decimal mark, though its text may hold further ones."""
    categorical = frame.select_dtypes("category").columns
    frame = frame.astype(dict.fromkeys(categorical, object)).infer_objects()
    sample = frame.head(SAMPLE_CELLS // frame.shape[1]).drop(columns=wanted.text_among(frame.columns))
    text = sample.select_dtypes(["str", "object"]).map(lambda cell: cell if isinstance(cell, str) else "")
    return Table(frame, decimal_mark(text, "", wanted.decimal, wanted.usual_decimal))
