"""Delimited text, compressed or not, in blocks of rows."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from embedkit.io.tables.dialect import Dialect
from embedkit.io.tables.layout import HEAD_ROWS, Row, TableLayout, filled_length, find_layout
from embedkit.io.tables.table import BLOCK_BYTES, Block, ReadOptions

MAX_LINE = 16 << 20
COMPRESSIONS: dict[str, Callable[[Path, str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path, mode: (pa.input_stream if mode == "rb" else pa.output_stream)(path, "zstd"),
}
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_ENCODING_SAMPLE = 4 << 20

# Bytes that cannot be decoded become a lone surrogate, so that the fault is told with its line.
KEEP_UNDECODED = "embedkit.mark"
codecs.register_error(KEEP_UNDECODED, lambda error: ("\udcff", error.end))


def detect_encoding(sample: bytes) -> str:
    import chardet

    found = chardet.detect(sample, max_bytes=_ENCODING_SAMPLE, include_encodings=_ENCODINGS)["encoding"]
    return "utf-8" if found is None or found == "ascii" else found  # accents may follow the sample


def is_decoded(line: str) -> bool:
    """False if the line holds bytes that its encoding does not allow, kept as surrogates."""
    try:
        return line.isascii() or bool(line.encode())
    except UnicodeEncodeError:
        return False


def text_blocks(path: Path, options: ReadOptions) -> Iterator[Block]:
    with ExitStack() as stack:
        source = io.BufferedReader(_open(path, stack), _ENCODING_SAMPLE)
        encoding = options.encoding or detect_encoding(source.peek())
        lines = islice(_lines(io.TextIOWrapper(source, encoding, KEEP_UNDECODED)), options.skip, None)
        head = _take(islice(lines, 5 * HEAD_ROWS), 1 << 20, at_least=8)
        sample = _take((line[: 1 << 17] for line in head[:HEAD_ROWS] if line.strip()), 1 << 15, at_least=2)
        if not sample:
            raise ValueError("the file is empty")
        dialect = Dialect.of(sample, options.delimiter)
        layout = find_layout(_head_rows(head, lines, dialect, options.skip), options.header, "line")
        if len(layout.names) == 1 and "," in layout.names[0] and options.decimal is None:
            # A spreadsheet that did not split a CSV file on opening it saves each line as one quoted cell.
            raise ValueError(
                f"the only column is {layout.names[0][:40]!r}: remove any quotes around whole lines or, "
                "if it is one column, pass --decimal"
            )
        notes = [*layout.notes, *(["Windows-1252 text"] if encoding == "Windows-1252" else [])]
        lines = islice(chain(head, lines), layout.start - 1 - options.skip, None)
        for cells, positions in _split(lines, dialect, layout):
            yield Block(cells, positions, "line", layout.named, delimiter=dialect.delimiter, notes=notes)


def _open(path: Path, stack: ExitStack) -> Any:
    suffix = path.suffix.lower()
    if suffix != ".zip":
        return stack.enter_context(COMPRESSIONS.get(suffix, open)(path, "rb"))
    archive = stack.enter_context(zipfile.ZipFile(path))
    members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if len(members) != 1:
        raise ValueError(f"the archive holds {len(members)} files; it must hold one table")
    return stack.enter_context(archive.open(members[0]))


def _lines(file: io.TextIOWrapper) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
        if len(line) == MAX_LINE:
            raise ValueError(f"line {number} is longer than the limit of {MAX_LINE:,} characters")
        if not is_decoded(line):
            raise ValueError(f"line {number} is not {file.encoding} text: pass --encoding, such as cp1252")
        yield line.removeprefix("\ufeff")


def _take(lines: Iterator[str], size: int, at_least: int = 1) -> list[str]:
    taken = []
    for line in lines:
        taken.append(line)
        size -= len(line) + 64  # short lines cost memory too
        if size <= 0 and len(taken) >= at_least:
            break
    return taken


def _rows(lines: list[str], more: Iterator[str], dialect: Dialect, before: int) -> Iterator[Row]:
    """The non-blank rows that start in `lines`, which grows if the last runs on into `more`."""

    def extended() -> Iterator[str]:
        yield from lines[:count]
        for line in more:
            lines.append(line)
            yield line

    count = len(lines)
    reader = dialect.reader(extended())
    while (done := reader.line_num) < count:
        try:
            cells = next(reader)
        except csv.Error as error:
            raise ValueError(
                f"line {before + done + 1} has an unpaired quote or an overlong cell ({error})"
            ) from None
        if filled_length(cells) and not dialect.is_blank(lines[done]):
            yield before + done + 1, cells


def _head_rows(head: list[str], more: Iterator[str], dialect: Dialect, before: int) -> list[Row]:
    return list(islice(_rows(head, more, dialect, before), HEAD_ROWS))


def _split(
    lines: Iterator[str], dialect: Dialect, layout: TableLayout
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    before = layout.start - 1
    block = _take(lines, BLOCK_BYTES)
    while True:
        filled = [i for i, line in enumerate(block) if not dialect.is_blank(line)]
        cells = dialect.split_quickly([block[i] for i in filled], layout.names)
        if cells is not None:
            yield cells, np.array(filled) + before + 1
        else:
            yield gather(_rows(block, lines, dialect, before), layout, "line")
        before += len(block)
        if not (block := _take(lines, BLOCK_BYTES)):
            return


def gather(rows: Iterable[Row], layout: TableLayout, unit: str) -> tuple[pa.Table, np.ndarray]:
    """Rows as columns and positions. A comment is skipped; any other row of the wrong length is an error."""
    kept, positions = [], []
    for position, cells in rows:
        if misfit := layout.misfit(cells):
            if cells[0].startswith("# ") or cells[0] == "#":
                continue
            raise ValueError(f"{unit} {position} {misfit}")
        kept.append(cells)
        positions.append(position)
    return layout.columns(kept), np.array(positions, dtype=np.int64)
