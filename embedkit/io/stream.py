"""A stream of CSV or JSON Lines: one line in, one line out, whatever the line holds."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from embedkit.io.columns import Choice, choose_features, match_names, model_columns
from embedkit.io.layout import Layout, column_names, filled_length, uncommented
from embedkit.io.numbers import NumberReader, is_missing, is_quantity
from embedkit.io.table import Block, Spelling, abridged
from embedkit.io.text import MAX_LINE, Dialect, is_decoded
from embedkit.io.write import delimited, displaced, short_floats, with_results

Line = tuple[int, str]  # its number in the stream, its text
MAX_OPENING_LINES = 100


@dataclass
class Rows:
    """A batch of lines. A bad line keeps its row, with NaN for features and the reason in `errors`."""

    features: np.ndarray
    carried: Any
    lines: list[int]
    errors: dict[int, str]  # by row of this batch
    codec: "CsvCodec | JsonCodec"

    def encode(self, results: Mapping[str, Any]) -> bytes:
        """The output lines: carried columns, results, and the error of each bad line."""
        errors: list[str | None] = [None] * len(self.lines)
        for row, reason in self.errors.items():
            errors[row] = f"line {self.lines[row]}: {reason}"
        return self.codec.encode(self.carried, {**results, "error": pa.array(errors, pa.string())})


def read_stream(batches: Iterable[list[str]], spelling: Spelling, choice: Choice) -> Iterator[Rows]:
    """Parses each batch of lines before asking for the next. `choice` must give the model's width."""
    opening = _Opening(spelling, choice)
    count = 0
    for batch in batches:
        lines = [line for line in enumerate(batch, count + 1) if line[0] > spelling.skip and line[1].strip()]
        count += len(batch)
        if opening.codec is None:
            lines = opening.read(lines)
        if opening.codec is not None:
            yield opening.codec.parse(lines)
    if opening.codec is None and (opening.held or opening.header):
        raise opening.failure()


def _unreadable(text: str) -> str | None:
    if len(text) >= MAX_LINE:
        return f"longer than the limit of {MAX_LINE:,} characters"
    return None if is_decoded(text) else "not text in the stream's encoding: pass --encoding"


def _cells(text: str, dialect: Dialect) -> list[str]:
    try:
        return list(next(dialect.reader([text])))
    except csv.Error as error:
        raise ValueError(f"a quote does not pair up ({error})") from None


class CsvCodec:
    def __init__(self, dialect: Dialect, layout: Layout, features: list[str], decimal: str | None):
        self.dialect, self.features = dialect, features
        # A line that was cut off in transit must not pass for one that omits its last cells.
        self.layout = replace(layout, required=len(layout.names))
        self.carried = [name for name in layout.names if name not in set(features)]
        self.numbers = NumberReader(decimal, dialect.delimiter)
        self.started = False

    def parse(self, lines: list[Line]) -> Rows:
        lines = [line for line in lines if not self.dialect.is_blank(line[1])]
        texts = [text for _, text in lines]
        errors: dict[int, str] = {}
        cells = None if any(map(_unreadable, texts)) else self.dialect.split_quickly(texts, self.layout.names)
        if cells is None:
            cells = self.layout.columns([self._split(row, text, errors) for row, text in enumerate(texts)])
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
            if not (problem := _unreadable(text)):
                cells = _cells(text, self.dialect)
                if not (problem := self.layout.misfit(cells)):
                    return cells
        except ValueError as error:
            problem = str(error)
        errors[row] = problem
        return []

    def encode(self, carried: pa.Table, results: Mapping[str, Any]) -> bytes:
        header, self.started = not self.started, True
        return delimited(with_results(carried, results), ",", header)


class JsonCodec:
    """Each line is an array of numbers, or an object with a key per feature or one key that holds them all."""

    def __init__(self, choice: Choice):
        self.choice = choice
        self.width = choice.model_width or 0
        self.features: list[str] = []  # the keys, once an object has shown them
        self.is_vector = False

    def parse(self, lines: list[Line]) -> Rows:
        values, carried, errors = [], [], {}
        for row, (_, text) in enumerate(lines):
            record: Any = None
            try:
                if problem := _unreadable(text):
                    raise ValueError(problem)
                record = msgspec.json.decode(text)
                values.append(self._take_features(record))
            except (ValueError, RecursionError) as error:
                errors[row] = str(error)
                values.append([np.nan] * self.width)
            carried.append(record if type(record) is dict else {})
        features = np.fromiter(chain.from_iterable(values), float, len(lines) * self.width).reshape(
            -1, self.width
        )
        for row in np.flatnonzero(~np.isfinite(features).all(axis=1)).tolist():
            errors.setdefault(row, "a value is not a finite number")
            features[row] = np.nan
        return Rows(features, carried, [number for number, _ in lines], errors, self)

    def _take_features(self, record: Any) -> list[float]:
        """Removes the features from an object, which leaves what is carried."""
        values = record
        if type(record) is dict:
            if not self.features:
                self._find_features(record)
            values = [record.pop(key, None) for key in self.features]
            values = values[0] if self.is_vector else values
        if type(values) is not list or len(values) != self.width:
            raise ValueError(f"expected {self.width} numbers")
        try:
            return msgspec.convert(values, list[float], strict=False)
        except msgspec.ValidationError:
            j = next(j for j, value in enumerate(values) if not _is_number(value))
            place = (
                repr(self.features[j]) if type(record) is dict and not self.is_vector else f"value {j + 1}"
            )
            raise ValueError(f"{place} is {'missing' if values[j] is None else 'not a number'}") from None

    def _find_features(self, record: dict[str, Any]) -> None:
        try:
            cells = pa.table({key: [str(value)] for key, value in record.items()})
            self.features = choose_features(Block(cells, np.ones(1)), self.choice)
        except ValueError:
            vectors = [
                key for key, value in record.items() if type(value) is list and len(value) == self.width
            ]
            if len(vectors) != 1:
                raise
            self.features, self.is_vector = vectors, True

    def encode(self, carried: list[dict[str, Any]], results: Mapping[str, Any]) -> bytes:
        columns = [
            short_floats(pa.array(values, from_pandas=True)).to_pylist() for values in results.values()
        ]
        for record, row in zip(carried, zip(*columns, strict=True), strict=True):
            for name in record.keys() & results:
                record[displaced(name, record)] = record[name]
            record.update(zip(results, row, strict=True))
        return msgspec.json.Encoder().encode_lines(carried)


def _is_number(value: Any) -> bool:
    try:
        msgspec.convert(value, float, strict=False)
    except msgspec.ValidationError:
        return False
    return True


class _Opening:
    """Reads lines until one shows the format and the columns. It never waits for a second such line."""

    def __init__(self, spelling: Spelling, choice: Choice):
        self.spelling, self.choice = spelling, choice
        self.codec: CsvCodec | JsonCodec | None = None
        self.held: list[Line] = []  # flagged later, unless a header shows them to be a title
        self.header: tuple[int, Dialect, list[str]] | None = None
        self.problem = ""

    def read(self, lines: list[Line]) -> list[Line]:
        """Once there is a codec, the lines that it is to parse."""
        for i, line in enumerate(lines):
            self.held.append(line)
            if not _unreadable(line[1]):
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
            if isinstance(msgspec.json.decode(text), dict | list):
                self.codec = JsonCodec(self.choice)
                return
        dialect = Dialect.of([text[: 1 << 17] + "\n"], self.spelling.delimiter)
        try:
            cells = _cells(text, dialect)
        except ValueError:
            return
        if filled_length(cells) and self._is_header(names := uncommented(cells[: filled_length(cells)])):
            self.header = number, dialect, names
            known = self.choice.model_names
            if known and not self.choice.features and any(match_names(known, names)):
                layout = self._layout(names, number)
                self.codec = CsvCodec(
                    dialect, layout, model_columns(known, layout.names), self.spelling.decimal
                )
        elif self.header is not None and self.header[1].delimiter in text:
            with suppress(csv.Error):
                self._try_row(
                    next(self.header[1].reader([text])),
                    self.header[1],
                    self._layout(self.header[2], self.header[0]),
                )
        else:
            self._try_row(cells, dialect, Layout(column_names([], filled_length(cells)), False, 0, 0))

    def _layout(self, header: list[str], number: int) -> Layout:
        return Layout(column_names(header, len(header)), True, number + 1, 0)

    def _is_header(self, cells: Sequence[str]) -> bool:
        if self.spelling.header is not None:
            return self.spelling.header and self.header is None
        names, width = self.choice.model_names, self.choice.model_width or 0
        if names and None not in match_names(names, cells):
            return True
        if width > 2 and [cell for cell in cells if is_quantity(cell)] == [str(j) for j in range(width)]:
            return self.header is None  # pandas' default names
        words = {cell for cell in cells if not is_missing(cell)}
        is_wide = len(words) >= width or bool(names and any(match_names(names, cells)))
        return is_wide and not any(map(is_quantity, cells)) and len(set(cells)) == len(cells)

    def _try_row(self, cells: list[str], dialect: Dialect, layout: Layout) -> None:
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
            self.codec = CsvCodec(dialect, layout, features, self.spelling.decimal)
