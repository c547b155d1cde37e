"""Delimited text: CSV, TSV, and columns between spaces, as in word vectors and data loggers' files."""

import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise

from embedkit.io.tables.dialect import Dialect
from embedkit.io.tables.layout import HEAD_ROWS, find_layout
from embedkit.io.tables.numbers import is_quantity
from embedkit.io.tables.table import Block
from embedkit.io.tables.text import Line, Source, first_lines, take_lines

_MAX_CELL_LINES = 10_000


def read_delimited(source: Source) -> Iterator[Block]:
    sample = [text for _, text in source.head if text.strip()][:HEAD_ROWS]
    dialect = Dialect.of(sample or [""], source.options.delimiter)
    return table_blocks(_records(source.lines(), dialect), dialect, source, "line")


def table_blocks(records: Iterator[Line], dialect: Dialect, source: Source, unit: str) -> Iterator[Block]:
    """The table among records of delimited text, none of them blank."""
    head, rows = first_lines(records, HEAD_ROWS), []
    for number, text in head:
        try:
            rows.append((number, dialect.split(text)))
        except ValueError as error:
            raise ValueError(f"{unit} {number} {error}") from None
    layout = find_layout(rows, source, unit)
    records = chain([record for record in head if record[0] >= layout.start], records)
    for block in chain([take_lines(records)], iter(lambda: take_lines(records), [])):
        cells, errors = dialect.split_all([text for _, text in block], layout.names, layout.required)
        for row, error in errors.items():
            if not re.match(r'"?#(\s|,|$)', block[row][1]):  # a comment
                raise ValueError(f"{unit} {block[row][0]} {error}")
        kept = [row for row in range(len(block)) if row not in errors]
        cells = cells.take(kept) if errors else cells
        yield Block(cells, [block[row][0] for row in kept], unit, layout.named, delimiter=dialect.delimiter)


def _records(lines: Iterator[Line], dialect: Dialect) -> Iterator[Line]:
    """The lines that are not blank. One that ends inside a quoted cell is joined with those that follow."""
    mark, pairs = dialect.delimiter, pairwise(chain(lines, [(0, "")]))
    opens_cell = re.compile(f'(?:^|{re.escape(mark)}) *"(?:[^"]|"")*+$').search
    for (number, text), (_, following) in pairs:
        if '"' in text and text.count('"') % 2 and opens_cell(text) and not _are_rows(text, following, mark):
            for (_, part), _ in islice(pairs, _MAX_CELL_LINES):
                text += "\n" + part
                if part.count('"') % 2:
                    break
        if not dialect.is_blank(text):
            yield number, text


def _are_rows(line: str, following: str, delimiter: str) -> bool:
    """Whether each line is a whole row, so that the quote in the first is a ditto mark or part of a word."""
    first, second = ([is_quantity(cell) for cell in text.split(delimiter)] for text in (line, following))
    return delimiter == " " or (len(first) == len(second) > 1 and any(map(min, first, second)))
