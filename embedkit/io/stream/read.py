"""A stream of CSV or JSON Lines: its first lines show which, and where the features are."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from embedkit.io.stream.csv_lines import CsvCodec
from embedkit.io.stream.json_lines import JsonCodec, decode_json
from embedkit.io.stream.rows import Codec, Rows, unreadable
from embedkit.io.tables.columns import Choice, choose_features, match_names, model_columns
from embedkit.io.tables.dialect import Dialect
from embedkit.io.tables.layout import TableLayout, column_names, filled_length, uncommented
from embedkit.io.tables.numbers import is_missing, is_quantity
from embedkit.io.tables.table import Block, ReadOptions, abridged
from embedkit.io.tables.text import Line

MAX_OPENING_LINES = 100


def read_stream(batches: Iterable[list[str]], options: ReadOptions, choice: Choice) -> Iterator[Rows]:
    """Parses each batch of lines before asking for the next. `choice` must give the model's width."""
    opening = _Opening(options, choice)
    count = 0
    for batch in batches:
        lines = [line for line in enumerate(batch, count + 1) if line[0] > options.skip and line[1].strip()]
        count += len(batch)
        if opening.codec is None:
            lines = opening.read(lines)
        if opening.codec is not None:
            yield from opening.codec.parse(lines)
    if opening.codec is None and (opening.held or opening.header):
        raise opening.failure()


class _Opening:
    """Reads lines until one shows the format and the columns. It never waits for a second such line."""

    def __init__(self, options: ReadOptions, choice: Choice):
        self.options, self.choice = options, choice
        self.codec: Codec | None = None
        self.held: list[Line] = []  # flagged later, unless a header shows them to be a title
        self.header: tuple[int, Dialect, list[str]] | None = None
        self.problem = ""

    def read(self, lines: list[Line]) -> list[Line]:
        """Once there is a codec, the lines that it is to parse."""
        for i, line in enumerate(lines):
            self.held.append(line)
            if not unreadable(line[1]):
                self._examine(*line)
            if self.codec is not None:
                start = self.codec.layout.start if isinstance(self.codec, CsvCodec) else 0
                return [line for line in self.held + lines[i + 1 :] if line[0] >= start]
            if len(self.held) >= MAX_OPENING_LINES:
                raise self.failure()
        return []

    def failure(self) -> ValueError:
        wanted = abridged(list(self.choice.model_names or [])) or f"{self.choice.model_width} numbers"
        return ValueError(
            f"no opening line of the stream is CSV or JSON with the model's features ({wanted}){self.problem}"
        )

    def _examine(self, number: int, text: str) -> None:
        with suppress(ValueError, RecursionError):
            if isinstance(decode_json(text), dict | list):
                self.codec = JsonCodec(self.choice)
                return
        dialect = Dialect.of([text], self.options.delimiter)
        try:
            cells = dialect.split(text)
        except ValueError:
            return
        if filled_length(cells) and self._is_header(names := uncommented(cells[: filled_length(cells)])):
            self.header = number, dialect, names
            known = self.choice.model_names
            if known and not self.choice.features and any(match_names(known, names)):
                layout = self._layout(names, number)
                self.codec = CsvCodec(
                    dialect, layout, model_columns(known, layout.names), self.options.decimal
                )
        elif self.header is not None and self.header[1].delimiter in text:
            number, dialect, names = self.header
            try:
                cells = dialect.split(text)
            except ValueError:
                return
            self._try_row(cells, dialect, self._layout(names, number))
        else:
            self._try_row(cells, dialect, TableLayout(column_names([], filled_length(cells)), False, 0, 0))

    def _layout(self, header: list[str], number: int) -> TableLayout:
        return TableLayout(column_names(header, len(header)), True, number + 1, 0)

    def _is_header(self, cells: Sequence[str]) -> bool:
        if self.options.header is not None:
            return self.options.header and self.header is None
        names, width = self.choice.model_names, self.choice.model_width or 0
        if names and None not in match_names(names, cells):
            return True
        if width > 2 and [cell for cell in cells if is_quantity(cell)] == [str(j) for j in range(width)]:
            return self.header is None  # pandas' default names
        words = {cell for cell in cells if not is_missing(cell)}
        is_wide = len(words) >= width or bool(names and any(match_names(names, cells)))
        return is_wide and not any(map(is_quantity, cells)) and len(set(cells)) == len(cells)

    def _try_row(self, cells: list[str], dialect: Dialect, layout: TableLayout) -> None:
        if not layout.names or len(cells) < len(layout.names) or layout.misfit(cells):
            return
        try:
            features = choose_features(
                Block(layout.columns([cells]), np.ones(1), named=layout.named), self.choice
            )
        except ValueError as error:
            if layout.named and self.choice.model_names:
                raise
            self.problem = f": {error}"
        else:
            self.codec = CsvCodec(dialect, layout, features, self.options.decimal)
