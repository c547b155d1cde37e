"""Delimited text: CSV, TSV, and columns between spaces, as in word vectors and data loggers' files."""

import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise

from embedkit.io.tables.dialect import BLANK, Dialect
from embedkit.io.tables.layout import HEAD_ROWS, find_layout, trimmed
from embedkit.io.tables.numbers import is_quantity
from embedkit.io.tables.table import Block
from embedkit.io.tables.text import UNREAD, Line, Source, first_lines, take_lines

_MAX_CELL_LINES = 10_000
# A record whatever the delimiter. Quoted cells may span lines, and the last vector may be unfinished.
_RECORD = re.compile(r'(?:[^\n"]++|(?<![^\n,;\t|])"(?:(?:[^"]|"")*+"(?![^\n,;\t|])|\[[^"]*\Z)|")++')
_OTHER_FORMAT = re.compile(r"(?i)\s*(<[?!]|<html|%PDF)|\S+ \w+=\S+ \d{10,}$")  # the last is InfluxDB's


def read_delimited(source: Source) -> Iterator[Block]:
    head = "\n".join(text for _, text in source.head if text.strip())
    sample = _RECORD.findall(head)[:HEAD_ROWS] or [""]
    if _OTHER_FORMAT.match(sample[0]):
        raise ValueError(UNREAD)
    dialect = Dialect.of(sample, source.options.delimiter)
    return table_blocks(_records(source.lines(), dialect), dialect, source, "line")


def table_blocks(records: Iterator[Line], dialect: Dialect, source: Source, unit: str) -> Iterator[Block]:
    """The table among records of delimited text, none of them blank."""
    head, rows = first_lines(records, HEAD_ROWS), {}
    for number, text in head:
        try:
            rows[number] = trimmed(dialect.split(text))
        except ValueError as error:
            raise ValueError(f"{unit} {number} {error}") from None
    if not (rows := {number: cells for number, cells in rows.items() if cells}):
        return
    names, named, start, fewest, labels = find_layout(rows, dialect.delimiter, source, unit)
    records = chain([record for record in head if record[0] >= start], records)
    for block in chain([take_lines(records)], iter(lambda: take_lines(records), [])):
        cells, errors = dialect.split_all([text for _, text in block], names, fewest)
        for row, problem in errors.items():
            if not re.match(r'"?#(\s|,|$)', block[row][1]):  # a comment
                raise ValueError(f"{unit} {block[row][0]} {problem}")
        cells = cells.filter([row not in errors for row in range(len(block))]) if errors else cells
        positions = [line[0] for row, line in enumerate(block) if row not in errors]
        yield Block(cells, positions, unit, named, labels=labels, delimiter=dialect.delimiter)


def _records(lines: Iterator[Line], dialect: Dialect) -> Iterator[Line]:
    """The lines that are not blank. One that ends inside a quoted cell is joined with those that follow."""
    mark, blank, pairs = dialect.delimiter, dialect.delimiter + BLANK, pairwise(chain(lines, [(0, "")]))
    inside = '[^"\t]' if mark == "\t" else '[^"]'  # a quote before further tabs is text
    opens_cell = re.compile(f'(?:^|{re.escape(mark)}) *"(?:{inside}|"")*+$').search
    for (number, text), (_, following) in pairs:
        is_open = '"' in text and dialect.quoted and text.count('"') % 2 and opens_cell(text)
        if is_open and not _are_rows(text, following, mark):
            for (_, part), _ in islice(pairs, _MAX_CELL_LINES):
                text += "\n" + part
                if part.count('"') % 2:
                    break
        if text.strip(blank):
            yield number, text


def _are_rows(line: str, following: str, delimiter: str) -> bool:
    """Whether each line is a whole row, so that the quote in the first is a ditto mark or part of a word."""
    first, second = line.split(delimiter), following.split(delimiter)
    is_alike = len(first) == len(second) > 1 and (f"{delimiter} " in line) == (f"{delimiter} " in following)
    return is_alike and any(is_quantity(a) and is_quantity(b) for a, b in zip(first, second, strict=True))
