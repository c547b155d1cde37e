"""Batches of CSV or JSON Lines to features and back: one line out for each line in, good or bad."""

import csv
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from embedkit.io.columns import Choice, choose_features, match_names
from embedkit.io.layout import Layout, column_names, filled_length, uncommented
from embedkit.io.numbers import NumberReader, is_quantity
from embedkit.io.table import Block
from embedkit.io.text import MAX_LINE, Dialect, is_decoded
from embedkit.io.totals import Totals
from embedkit.io.write import delimited, displaced, result_column, short_floats, with_results

Line = tuple[int, str]  # its number in the stream, its text
_STRING_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity')


@dataclass
class Rows:
    """A batch of lines. A bad line keeps its row, with NaN for features and the reason in `errors`."""

    features: np.ndarray
    carried: Any
    lines: list[int]
    errors: dict[int, str]  # by row of this batch
    codec: "CsvCodec | JsonCodec"

    def head(self, count: int) -> "Rows":
        errors = {row: reason for row, reason in self.errors.items() if row < count}
        return Rows(self.features[:count], self.carried[:count], self.lines[:count], errors, self.codec)

    def encode(self, results: Mapping[str, Any]) -> bytes:
        """The output lines: carried columns, results, and the error of each bad line."""
        errors = np.full(len(self.lines), None)
        for row, reason in self.errors.items():
            errors[row] = f"line {self.lines[row]}: {reason}"
        return self.codec.encode(self.carried, {**results, "error": errors})


def unreadable(text: str) -> str | None:
    if len(text) >= MAX_LINE:
        return f"longer than the limit of {MAX_LINE:,} characters"
    return None if is_decoded(text) else "not text in the stream's encoding: pass --encoding"


def split_line(text: str, dialect: Dialect) -> list[str]:
    try:
        return list(next(dialect.reader([text])))
    except csv.Error as error:
        raise ValueError(f"a quote does not pair up ({error})") from None


def decode_json(text: str) -> Any:
    """Python and others write a gap as NaN, which JSON lacks. It is read as null."""
    if "NaN" in text or "Infinity" in text:
        text = _STRING_OR_NAN.sub(lambda found: found[1] or "null", text)
    return msgspec.json.decode(text)


class CsvCodec:
    def __init__(self, dialect: Dialect, layout: Layout, features: list[str], decimal: str | None):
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
            cells = uncommented(split_line(text, self.dialect))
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
                cells = split_line(text, self.dialect)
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
    """Each line is an array of numbers, or an object with a key per feature or one key for them all."""

    def __init__(self, choice: Choice):
        self.choice = choice
        self.width = choice.model_width or 0
        self.features: list[str] = []  # the keys, once an object has shown them
        self.others: list[str] = []
        self.is_vector = False
        self.usual: msgspec.json.Decoder[Any] | None = None

    def parse(self, lines: list[Line]) -> Iterator[Rows]:
        values, carried, errors = bytearray(), [], {}
        pack = struct.Struct(f"{self.width}d").pack  # quicker than NumPy on short lists
        for row, (_, text) in enumerate(lines):
            record: Any = {}
            try:
                if problem := unreadable(text):
                    raise ValueError(problem)
                if usual := self._read_usual(text):
                    numbers, record = usual
                else:
                    record = decode_json(text)
                    numbers = self._take_features(record)
            except (ValueError, RecursionError) as error:
                errors[row], numbers = str(error), [np.nan] * self.width
            values += pack(*numbers)
            carried.append(record if type(record) is dict else {})
        features = np.frombuffer(values).reshape(-1, self.width)
        for row in np.flatnonzero(~np.isfinite(features).all(axis=1)).tolist():
            errors.setdefault(row, "a value is not a finite number")
            features[row] = np.nan
        yield Rows(features, carried, [number for number, _ in lines], errors, self)

    def _read_usual(self, text: str) -> tuple[Any, dict[str, Any]] | None:
        """An object with just the keys of the first, which is quicker to read than a dictionary."""
        if self.usual is None:
            return None
        try:
            fields = msgspec.structs.astuple(self.usual.decode(text))
        except msgspec.DecodeError:
            return None
        return fields[: self.width], dict(zip(self.others, fields[self.width :], strict=True))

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
            return
        self.others = [key for key in record if key not in self.features]
        keys = {f"field{j}": key for j, key in enumerate(self.features + self.others)}
        fields: list[Any] = [(name, float if j < self.width else Any) for j, name in enumerate(keys)]
        with suppress(ValueError):  # msgspec allows no quotes or control characters in a field's key
            self.usual = msgspec.json.Decoder(
                msgspec.defstruct("Usual", fields, rename=keys, forbid_unknown_fields=True)
            )

    def encode(self, carried: list[dict[str, Any]], results: Mapping[str, Any]) -> bytes:
        columns = [short_floats(result_column(values)).to_pylist() for values in results.values()]
        seen = set().union(*carried)
        for name, column in zip(results, columns, strict=True):
            if name in seen:
                for record in carried:
                    if name in record:
                        record[displaced(name, record)] = record[name]
            for record, value in zip(carried, column, strict=True):
                record[name] = value
        return msgspec.json.Encoder().encode_lines(carried)


def _is_number(value: Any) -> bool:
    try:
        msgspec.convert(value, float, strict=False)
    except msgspec.ValidationError:
        return False
    return True
