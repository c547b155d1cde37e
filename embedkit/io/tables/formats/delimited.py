"""Delimited text: CSV, TSV and columns between spaces."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from embedkit.io.tables.dialect import Dialect
from embedkit.io.tables.layout import HEAD_ROWS, Row, filled_length, find_layout
from embedkit.io.tables.table import Block, ReadOptions
from embedkit.io.tables.text import Line, line_blocks, read_lines

_MAX_CELL_LINES = 10_000


def read_delimited(path: Path, options: ReadOptions) -> Iterator[Block]:
    notes: list[str] = []
    lines = read_lines(path, options, notes)
    head = _head(lines, 5 * HEAD_ROWS)
    if not (sample := [text for _, text in head if text.strip()][:HEAD_ROWS]):
        raise ValueError("the file is empty")
    dialect = Dialect.of(sample, options.delimiter)
    records = _records(chain(head, lines), dialect)
    head = _head(records, HEAD_ROWS)
    layout = find_layout(list(_rows(head, dialect)), options.header, "line")
    if len(layout.names) == 1 and "," in layout.names[0] and options.decimal is None:
        # A spreadsheet that did not split a CSV file on opening it saves each line as one quoted cell.
        raise ValueError(
            f"the only column is {layout.names[0][:40]!r}: remove any quotes around whole lines or, "
            "if it is one column, pass --decimal"
        )
    notes += layout.notes
    for block in line_blocks(chain([line for line in head if line[0] >= layout.start], records)):
        cells = dialect.split_quickly([text for _, text in block], layout.names)
        positions = np.array([number for number, _ in block])
        if cells is None:
            cells, positions = layout.gather(_rows(block, dialect), "line")
        yield Block(cells, positions, "line", layout.named, delimiter=dialect.delimiter, notes=notes)


def _head(lines: Iterator[Line], count: int) -> list[Line]:
    """The next lines: `count` of them, or fewer if they are very long."""
    head = list(islice(lines, 8))
    longest = max((len(text) for _, text in head), default=0)
    return head + list(islice(lines, min(count, (1 << 20) // (longest + 1))))


def _records(lines: Iterator[Line], dialect: Dialect) -> Iterator[Line]:
    """The lines that are not blank. One that ends inside a quoted cell is joined with those that follow."""
    opens_cell = re.compile(f'(?:^|{re.escape(dialect.delimiter)}) *"(?:[^"]|"")*+$').search
    for number, text in lines:
        if '"' in text and text.count('"') % 2 and opens_cell(text):
            parts = [text]
            for _, part in islice(lines, _MAX_CELL_LINES):
                parts.append(part)
                if part.count('"') % 2:
                    break
            text = "\n".join(parts)
        if not dialect.is_blank(text):
            yield number, text


def _rows(lines: Iterable[Line], dialect: Dialect) -> Iterator[Row]:
    for number, text in lines:
        try:
            cells = dialect.split(text)
        except ValueError as error:
            raise ValueError(f"line {number} {error}") from None
        if filled_length(cells):
            yield number, cells
