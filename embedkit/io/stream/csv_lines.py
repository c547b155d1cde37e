"""Batches of CSV lines as rows."""

import re
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from embedkit.io.stream.rows import Codec, Rows, unreadable
from embedkit.io.tables.checks import Totals
from embedkit.io.tables.columns import Roles, choose_features, match_names, model_columns
from embedkit.io.tables.dialect import Dialect
from embedkit.io.tables.layout import column_names, trimmed, uncommented
from embedkit.io.tables.numbers import NumberReader, is_missing, is_quantity
from embedkit.io.tables.table import Block, Choice, ReadOptions
from embedkit.io.tables.text import Line

_NUMBER_CELL = re.compile(r'(?:^|[,;\t|])[ "]*-?[\d.]+[ "]*(?:[,;\t|]|$)| -?\d+\.\d+ ')


class CsvCodec(Codec):
    """Examines lines until one shows the columns, without waiting for a second, and then parses batches."""

    def __init__(self, options: ReadOptions, choice: Choice):
        super().__init__(choice, [])
        self.options, self.totals = options, Totals()
        self.dialect, self.names = Dialect(","), list[str]()  # of the last header
        self.problem = ""  # why the last line examined did not fit the model

    def examine(self, number: int, text: str) -> bool:
        """Whether the columns are known after this line. Lines above a header are its title."""
        dialect, known = Dialect.of([text], self.options.delimiter), self.choice.model_names
        if self._is_header(cells := _cells(text, dialect)):
            self.dialect, self.names, self.start = dialect, column_names(cells), number + 1
            if known and not self.choice.features and any(match_names(known, self.names)):
                self._begin(Roles(model_columns(known, self.names)), dialect, self.names)
        elif cells:
            named = bool(self.start) and self.dialect.delimiter in text
            dialect, names = (self.dialect, self.names) if named else (dialect, column_names([], len(cells)))
            row, errors = dialect.split_all([text], names, len(names))
            try:
                if not errors:
                    self._begin(
                        choose_features(Block(row, [number], named=named), self.choice), dialect, names
                    )
                    self.start *= named
            except ValueError as error:
                if named and known:
                    raise
                self.problem = f": {error}"
        return bool(self.features)

    def _is_header(self, cells: list[str]) -> bool:
        if self.options.header is not None:
            return self.options.header and not self.start
        found, width = match_names(self.choice.model_names or (), cells), self.choice.model_width or 0
        numbers = list(filter(is_quantity, cells))
        if found and None not in found:
            return True
        if width > 2 and numbers == list(map(str, range(width))):
            return not self.start  # pandas' default names
        is_wide = any(found) or sum(not is_missing(cell) for cell in cells) >= width
        return is_wide and not numbers and len(set(cells)) == len(cells)

    def _begin(self, roles: Roles, dialect: Dialect, names: list[str]) -> None:
        self.roles, self.features, self.dialect = roles, roles.features, dialect
        self.names = self.first_names = names
        self.numbers = NumberReader(self.options.decimal, dialect.delimiter, self.choice.na_values)

    def parse(self, lines: list[Line]) -> Iterator[Rows]:
        """Files that are sent one after another each bring a header, perhaps with the columns moved."""
        lines, start = [line for line in lines if not self.dialect.is_blank(line[1])], 0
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
        texts = [text for _, text in lines]
        # A line that was cut off in transit must not pass for one that omits its last cells.
        cells, errors = self.dialect.split_all(texts, self.names, len(self.names))
        errors |= {row: problem for row, problem in enumerate(map(unreadable, texts)) if problem}
        for name in set(self.first_names) - set(self.names):  # gone from a later header
            cells = cells.append_column(name, pa.repeat("", len(cells)))
        values, carried = self.roles.split(cells.select(self.first_names), self.numbers)
        rows = Rows(values, carried, [number for number, _ in lines], errors, self)
        rows.check(lambda row, j: self.roles.complaint(cells, row, j, self.numbers))
        for row in self.totals.find(values, carried, footer=False):
            rows.reject(row, "a row of totals, not an observation")
        return rows


def _cells(text: str, dialect: Dialect) -> list[str]:
    with suppress(ValueError):
        return uncommented(trimmed(dialect.split(text)))
    return []
