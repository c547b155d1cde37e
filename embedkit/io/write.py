"""Result tables: the carried columns followed by the results, in the format that the file name gives."""

import csv
import io
import math
import os
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from embedkit.core.atomic import replacing
from embedkit.io.columns import COORDINATE
from embedkit.io.text import COMPRESSIONS

Write = Callable[[pa.Table], None]
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t", "": ","}
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_TEXT = 1_048_576, 16_384, 32_767


def coordinate_columns(embedding: np.ndarray) -> dict[str, np.ndarray]:
    return {f"tsne_{j + 1}": column for j, column in enumerate(embedding.T)}


def displaced(name: str, taken: Collection[str]) -> str:
    """A new name for an input column that has the name of a result."""
    while name in taken:
        name = f"input_{name}"
    return name


def with_results(carried: pa.Table, results: Mapping[str, Any]) -> pa.Table:
    taken = {*results, *carried.column_names}
    names = [displaced(name, taken) if name in results else name for name in carried.column_names]
    return pa.table([*carried.columns, *map(result_column, results.values())], names=[*names, *results])


def result_column(values: Any) -> pa.Array:
    """NaN and None become empty cells. Objects are text, even in a chunk that has none to show it."""
    is_text = isinstance(values, np.ndarray) and values.dtype == object
    return pa.array(values, pa.string() if is_text else None, from_pandas=True)


def delimited(table: pa.Table, delimiter: str, header: bool) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    if header:
        writer.writerow(table.column_names)
    writer.writerows(zip(*map(_printable, table.columns), strict=True))
    return text.getvalue().encode()


def _printable(column: pa.ChunkedArray) -> list[Any]:
    # Arrow prints the shortest digits of a float32; Python would print those of its float64 value.
    return list((column.cast(pa.string()) if pa.types.is_floating(column.type) else column).to_pylist())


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


def check_targets(targets: Iterable[Path | None], sources: Iterable[Path | None]) -> None:
    """Refuses outputs that would overwrite an input or each other, or that cannot be written."""
    taken = [(path, "an input") for path in sources if path is not None]
    for target in targets:
        if target is None:
            continue
        real = Path(os.path.realpath(target))
        for other, role in taken:
            if real == Path(os.path.realpath(other)) or (
                real.exists() and other.exists() and real.samefile(other)
            ):
                raise ValueError(f"{target} is also {role}: choose another name")
        if not real.parent.is_dir():
            raise ValueError(f"{target} cannot be written: there is no folder {target.parent}")
        if real.exists() and not (real.is_file() and os.access(real, os.W_OK)):
            raise ValueError(
                f"{target} cannot be written: it is {'read-only' if real.is_file() else 'not a file'}"
            )
        try:
            with replacing(real):
                raise _Rehearsed
        except _Rehearsed:
            taken.append((target, "another output"))
        except OSError as error:
            raise ValueError(f"{target} cannot be written: {error.strerror}") from None


class _Rehearsed(Exception):
    """Abandons a trial write."""


def _writer(path: Path) -> Callable[[Path, Path], AbstractContextManager[Write]]:
    if _text_suffix(path) in _DELIMITERS:
        return _text_writer
    writers = {".parquet": _parquet_writer, ".xlsx": _sheet_writer, ".npy": _array_writer}
    if path.suffix.lower() not in writers:
        raise ValueError(f"{path}: the output can be .csv or .tsv (also compressed), .parquet, .xlsx or .npy")
    return writers[path.suffix.lower()]


def _text_suffix(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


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
    with COMPRESSIONS.get(path.suffix.lower(), open)(scratch, "wb") as file:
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
            rows = zip(*(short_floats(column).to_pylist() for column in table.columns), strict=True)
            for row in rows if count else [table.column_names, *rows]:
                for j, value in enumerate(row):
                    _write_cell(sheet, count, j, value)
                count += 1

        yield write
        try:
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None


def short_floats(column: Any) -> Any:
    """A float32 column as the float64 numbers that its shortest digits spell."""
    return column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column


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
