"""Batches of CSV lines to features and back."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from embedkit.io.stream.rows import Rows, unreadable
from embedkit.io.tables.columns import match_names
from embedkit.io.tables.dialect import Dialect
from embedkit.io.tables.layout import TableLayout, column_names, filled_length, uncommented
from embedkit.io.tables.numbers import NumberReader, is_quantity
from embedkit.io.tables.results import with_results
from embedkit.io.tables.text import Line
from embedkit.io.tables.totals import Totals
from embedkit.io.tables.write import delimited


class CsvCodec:
    def __init__(self, dialect: Dialect, layout: TableLayout, features: list[str], decimal: str | None):
        self.dialect, self.features = dialect, features
        # A line that was cut off in transit must not pass for one that omits its last cells.
        self.layout = replace(layout, required=len(layout.names))
        self.carried = [name for name in layout.names if name not in set(features)]
        self.numbers = NumberReader(decimal, dialect.delimiter)
        self.totals = Totals()
        self.started = False

    def parse(self, lines: list[Line]) -> Iterator[Rows]:
        """Files that are sent one after another each bring a header, perhaps with the columns moved."""
        lines = [line for line in lines if not self.dialect.is_blank(line[1])]
        while True:
            rows = self._read(lines)
            for row in sorted(rows.errors):
                if (names := self._as_header(lines[row][1])) is not None:
                    rows.errors[row] = "another header, which names the columns from here on"
                    if names != self.layout.names:
                        break
            else:
                yield self._without_totals(rows)
                return
            yield self._without_totals(rows.head(row + 1))
            self.layout, lines = replace(self.layout, names=names, required=len(names)), lines[row + 1 :]

    def _as_header(self, text: str) -> list[str] | None:
        """The line's cells, spelled as in the first header, if they name the features."""
        if not self.layout.named or unreadable(text):
            return None
        try:
            cells = uncommented(self.dialect.split(text))
            if any(map(is_quantity, cells)):
                return None
            names = column_names(cells[: filled_length(cells)], filled_length(cells))
        except ValueError:
            return None
        known = self.features + self.carried
        spelling = dict(zip(match_names(known, names), known, strict=True))
        names = [spelling.get(name, name) for name in names]
        share = len(set(names) & set(self.features)) / len(self.features)
        return names if share == 1 or (share > 0.5 and len(names) == len(self.layout.names)) else None

    def _without_totals(self, rows: Rows) -> Rows:
        for row in self.totals.labelled_sums(rows.features, rows.carried):
            rows.features = np.require(rows.features, requirements="W")
            rows.features[row], rows.errors[row] = np.nan, "a row of totals, not an observation"
        return rows

    def _read(self, lines: list[Line]) -> Rows:
        texts = [text for _, text in lines]
        errors: dict[int, str] = {}
        cells = None if any(map(unreadable, texts)) else self.dialect.split_quickly(texts, self.layout.names)
        if cells is None:
            cells = self.layout.columns([self._split(row, text, errors) for row, text in enumerate(texts)])
        for name in {*self.features, *self.carried} - set(self.layout.names):  # gone from a later header
            cells = cells.append_column(name, pa.repeat("", len(cells)))
        columns = cells.select(self.features).columns
        values = self.numbers.read(columns)
        finite = np.isfinite(values)
        if not finite.all():
            values = np.where(finite.all(axis=1, keepdims=True), values, np.nan)
            for row in np.flatnonzero(~finite.all(axis=1)).tolist():
                if row not in errors:
                    j = finite[row].argmin()
                    errors[row] = (
                        f"column {self.features[j]!r}: {self.numbers.complaint(columns[j][row].as_py())}"
                    )
        return Rows(values, cells.select(self.carried), [number for number, _ in lines], errors, self)

    def _split(self, row: int, text: str, errors: dict[int, str]) -> list[str]:
        try:
            if not (problem := unreadable(text)):
                cells = self.dialect.split(text)
                if not (problem := self.layout.misfit(cells)):
                    return cells
        except ValueError as error:
            problem = str(error)
        errors[row] = problem
        return []

    def encode(self, carried: pa.Table, results: Mapping[str, Any]) -> bytes:
        header, self.started = not self.started, True
        return delimited(with_results(carried, results), ",", header)
