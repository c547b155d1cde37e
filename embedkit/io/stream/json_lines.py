"""Batches of JSON Lines to features and back."""

import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from embedkit.io.stream.rows import Rows, unreadable
from embedkit.io.tables.columns import Choice, choose_features
from embedkit.io.tables.results import displaced, result_column, short_floats
from embedkit.io.tables.table import Block
from embedkit.io.tables.text import Line

_STRING_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity')


def decode_json(text: str) -> Any:
    """Python and others write a gap as NaN, which JSON lacks. It is read as null."""
    if "NaN" in text or "Infinity" in text:
        text = _STRING_OR_NAN.sub(lambda found: found[1] or "null", text)
    return msgspec.json.decode(text)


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
