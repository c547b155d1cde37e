"""Batches of CSV lines as rows."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from embedkit.io.stream.rows import Codec, Rows, unreadable
from embedkit.io.tables.checks import Totals
from embedkit.io.tables.columns import choose_features, match_names
from embedkit.io.tables.dialect import BLANK, Dialect
from embedkit.io.tables.layout import column_names, trimmed, uncommented
from embedkit.io.tables.numbers import is_missing, is_quantity
from embedkit.io.tables.table import Block
from embedkit.io.tables.text import Line

_NUMBER_CELL = re.compile(r'(?:^|[,;\t|])[ "]*-?[\d.]+[ "]*(?:[,;\t|]|$)| -?\d+\.\d+ ')


class CsvCodec(Codec):
    """Examines lines until one shows the columns, without waiting for a second, and then parses batches."""

    dialect, names = Dialect(","), list[str]()  # of the last header
    problem = ""  # why the last line examined did not fit the model

    def examine(self, number: int, text: str) -> bool:
        """Whether the columns are known after this line. Lines above a header are its title."""
        dialect, known = Dialect.of([text], self.options.delimiter), self.choice.model_names
        if is_header := self._is_header(cells := _cells(text, dialect)):
            self.dialect, self.names, self.start = dialect, column_names(cells), number + 1
            if not known or self.choice.features or not any(match_names(known, self.names)):
                return False
        named = is_header or (bool(self.start) and self.dialect.delimiter in text)
        dialect, names = (self.dialect, self.names) if named else (dialect, column_names([], len(cells)))
        row, errors = dialect.split_all([] if is_header else [text], names, len(names))
        if errors or not names:
            return False
        try:
            block = Block(row, [number], named=named, delimiter=dialect.delimiter)
            self.roles = choose_features(block, self.options, self.choice)
        except ValueError as error:
            if named and known:
                raise
            self.problem = f": {error}"
            return False
        self.dialect, self.names, self.first_names, self.numbers = dialect, names, names, self.roles.numbers
        self.features, self.start, self.totals = self.roles.features, self.start * named, Totals()
        return True

    def _is_header(self, cells: list[str]) -> bool:
        if self.options.header is not None:
            return self.options.header and not self.start
        found, width = match_names(self.choice.model_names or (), cells), self.choice.model_width or 0
        numbers = list(filter(is_quantity, cells))
        has_default_names = width > 2 and numbers == list(map(str, range(width)))  # as pandas gives
        if (found and None not in found) or (has_default_names and not self.start):
            return True
        is_wide = any(found) or sum(not is_missing(cell) for cell in cells) >= width
        return is_wide and not numbers and len(set(cells)) == len(cells)

    def parse(self, lines: list[Line]) -> Iterator[Rows]:
        """Files that are sent one after another each bring a header, perhaps with the columns moved."""
        lines, start = [line for line in lines if line[1].strip(self.dialect.delimiter + BLANK)], 0
        for row, (_, text) in enumerate(lines if self.start else ()):
            if not _NUMBER_CELL.search(text) and (names := self._as_header(text)):
                rows = self._read(lines[start : row + 1])
                rows.errors[row - start] = "another header, which names the columns from here on"
                yield rows
                self.names, start = names, row + 1
        yield self._read(lines[start:])

    def _as_header(self, text: str) -> list[str]:
        """The line's cells, spelled as in the first header, if they name the features."""
        cells = [cell.strip() for cell in _cells(text, self.dialect)]
        spelling = dict(zip(match_names(self.first_names, cells), self.first_names, strict=True))
        names = [spelling.get(cell, cell) for cell in cells]
        share = len(set(names) & set(self.features)) / len(self.features)
        fits = share == 1 or (share > 0.5 and len(names) == len(self.names))
        return names if fits and len(set(names)) == len(names) else []

    def _read(self, lines: list[Line]) -> Rows:
        numbers, texts = [number for number, _ in lines], [text for _, text in lines]
        # A line that was cut off in transit must not pass for one that omits its last cells.
        cells, errors = self.dialect.split_all(texts, self.names, len(self.names))
        errors |= {row: problem for row, problem in enumerate(map(unreadable, texts)) if problem}
        for name in set(self.first_names) - set(self.names):  # gone from a later header
            cells = cells.append_column(name, [[""] * len(cells)])
        block = Block(cells.select(self.first_names), numbers)
        values, carried = self.roles.split(block)
        rows = Rows(values, carried, numbers, errors, self).check(partial(self.roles.complaint, block))
        for row in self.totals.find(values, carried, footer=False):
            rows.reject(row, "a row of totals, not an observation")
        return rows


def _cells(text: str, dialect: Dialect) -> list[str]:
    with suppress(ValueError):
        return uncommented(trimmed(dialect.split(text)))
    return []
