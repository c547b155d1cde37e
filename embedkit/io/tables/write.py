"""Writing a table chunk by chunk, in the format that the file name gives."""

import csv
import io
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from xopen import xopen

from embedkit.core.atomic import replacing
from embedkit.io.tables.columns import COORDINATE
from embedkit.io.tables.results import python_values

Write = Callable[[pa.Table], None]
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t", "": ","}
_COMPRESSIONS = {".gz": "gz", ".bz2": "bz2", ".xz": "xz", ".zst": "zst"}
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_TEXT = 1_048_576, 16_384, 32_767


def delimited(table: pa.Table, delimiter: str, header: bool) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    if header:
        writer.writerow(table.column_names)
    writer.writerows(zip(*map(_printable, table.columns), strict=True))
    return text.getvalue().encode()


def _printable(column: pa.ChunkedArray) -> list[Any]:
    # Arrow prints the shortest digits of a float32; Python would print those of its float64 value.
    return python_values(column.cast(pa.string()) if pa.types.is_floating(column.type) else column)


def check_table_target(path: Path, n_rows: int = 0) -> None:
    """Refuses a name that gives no known format, or a format that cannot hold the rows."""
    if _writer(path) is _sheet_writer and n_rows >= _SHEET_ROWS:
        raise ValueError(f"{path}: a sheet holds {_SHEET_ROWS - 1:,} rows at most; write .csv or .parquet")


@contextmanager
def table_writer(path: Path | None) -> Iterator[Write]:
    """Yields a function to call with each chunk. The file appears, complete, when the block ends.

    Without a path, CSV goes to standard output.
    """
    if path is None:
        yield _text_chunks(sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
    else:
        with replacing(path) as scratch, _writer(path)(scratch, path) as write:
            yield write


def _writer(path: Path) -> Callable[[Path, Path], AbstractContextManager[Write]]:
    if _text_suffix(path) in _DELIMITERS:
        return _text_writer
    writers = {".parquet": _parquet_writer, ".xlsx": _sheet_writer, ".npy": _array_writer}
    if path.suffix.lower() not in writers:
        raise ValueError(f"{path}: the output can be .csv or .tsv (also compressed), .parquet, .xlsx or .npy")
    return writers[path.suffix.lower()]


def _text_suffix(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path).suffix.lower()


def _text_chunks(file: Any, delimiter: str) -> Write:
    started = False

    def write(table: pa.Table) -> None:
        nonlocal started
        for start in range(0, max(len(table), 1), 1 << 16):
            file.write(delimited(table.slice(start, 1 << 16), delimiter, header=not started))
            started = True

    return write


@contextmanager
def _text_writer(scratch: Path, path: Path) -> Iterator[Write]:
    with xopen(scratch, "wb", threads=0, format=_COMPRESSIONS.get(path.suffix.lower())) as file:
        yield _text_chunks(file, _DELIMITERS[_text_suffix(path)])


@contextmanager
def _parquet_writer(scratch: Path, path: Path) -> Iterator[Write]:
    import pyarrow.parquet

    writers: list[pyarrow.parquet.ParquetWriter] = []  # the first chunk gives the schema

    def write(table: pa.Table) -> None:
        if not writers:
            writers.append(pyarrow.parquet.ParquetWriter(scratch, table.schema))
        writers[0].write_table(table)

    try:
        yield write
    finally:
        for writer in writers:
            writer.close()


@contextmanager
def _array_writer(scratch: Path, path: Path) -> Iterator[Write]:
    """An array has no room for other columns: it gets the coordinates alone."""
    parts = []

    def write(table: pa.Table) -> None:
        names = [name for name in table.column_names if COORDINATE.fullmatch(name)]
        parts.append(np.column_stack([table[name].to_numpy() for name in names]))

    yield write
    with scratch.open("wb") as file:
        np.save(file, np.concatenate(parts))


@contextmanager
def _sheet_writer(scratch: Path, path: Path) -> Iterator[Write]:
    import xlsxwriter

    with tempfile.TemporaryDirectory() as folder:
        workbook = xlsxwriter.Workbook(
            scratch, {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        )
        sheet = workbook.add_worksheet("embedkit")
        count = 0

        def write(table: pa.Table) -> None:
            nonlocal count
            check_table_target(path, count - 1 + len(table))
            if table.num_columns > _SHEET_COLUMNS:
                raise ValueError(f"{path}: a sheet holds {_SHEET_COLUMNS:,} columns at most")
            rows = zip(*map(python_values, table.columns), strict=True)
            for row in rows if count else [table.column_names, *rows]:
                for j, value in enumerate(row):
                    _write_cell(sheet, count, j, value)
                count += 1

        yield write
        try:
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None


def _write_cell(sheet: Any, row: int, column: int, value: Any) -> None:
    """Text is stored as text, so that `=1+1` is never a formula and 007 keeps its zeros."""
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif (isinstance(value, float) and math.isfinite(value)) or (
        isinstance(value, int) and abs(value) < 1e15
    ):
        sheet.write_number(row, column, value)
    elif value is not None and (text := str(value)):
        if len(text) > _SHEET_TEXT:
            raise ValueError(f"row {row} has a text too long for a sheet; write .csv or .parquet")
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own markup
            sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
        else:
            sheet.write_string(row, column, text)
