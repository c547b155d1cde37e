"""Batches of JSON Lines as rows."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from embedkit.io.stream.rows import Codec, Rows, unreadable
from embedkit.io.tables.columns import choose_features, match_names
from embedkit.io.tables.formats.json_lines import Record, cell_text, decode_json, flattened
from embedkit.io.tables.numbers import NumberReader
from embedkit.io.tables.table import Block, Choice
from embedkit.io.tables.text import Line


class JsonCodec(Codec):
    """Each line is an array of numbers, or an object with a key per feature or one key for them all."""

    def __init__(self, choice: Choice):
        super().__init__(choice, [])
        self.width, self.numbers = choice.model_width or 0, NumberReader(".", gaps=choice.na_values)
        self.others: list[str] = []
        self.is_vector = self.is_nested = False
        self.usual: msgspec.json.Decoder[Any] | None = None

    def parse(self, lines: list[Line]) -> Iterator[Rows]:
        values, carried, errors = bytearray(), list[Record](), {}
        pack = struct.Struct(f"{self.width}d").pack  # quicker than NumPy on short lists
        for row, (_, text) in enumerate(lines):
            carried.append({})
            try:
                numbers = self._read_usual(text, carried[row]) or self._read(text, carried[row])
            except (ValueError, RecursionError) as error:
                errors[row], numbers = str(error), [np.nan] * self.width
            values += pack(*numbers)
        features = np.frombuffer(values).reshape(-1, self.width)

        def complaint(row: int, j: int) -> str:
            is_keyed = not self.is_vector and lines[row][1].lstrip().startswith("{")
            place = repr(self.features[j]) if is_keyed else f"value {j + 1}"
            return f"{place} is {'not a number' if np.isinf(features[row, j]) else 'missing'}"

        yield Rows(features, carried, [number for number, _ in lines], errors, self).check(complaint)

    def _read_usual(self, text: str, carried: Record) -> Sequence[float]:
        """An object with just the keys of the first, which is quicker to read than a dictionary."""
        if problem := unreadable(text):
            raise ValueError(problem)
        try:
            fields = msgspec.structs.astuple(self.usual.decode(text)) if self.usual else ()
        except msgspec.DecodeError:
            return ()
        carried.update(zip(self.others, fields[self.width :], strict=True))
        return fields[: self.width]

    def _read(self, text: str, carried: Record) -> Sequence[float]:
        """The line's features. Its other keys go into `carried`."""
        if type(values := decode_json(text)) is dict:
            carried.update(values)
            if not self.features:
                self._find_features(values)
            if self.is_nested:
                carried.clear()
                carried.update(flattened(values))
            values = [carried.pop(key, None) for key in self.features]
            values = values[0] if self.is_vector else values
        if type(values) is not list or len(values) != self.width:
            raise ValueError(f"expected {self.width} numbers")
        try:
            return msgspec.convert(values, list[float], strict=False)
        except msgspec.ValidationError:
            return list(map(self.numbers.read_cell, map(cell_text, values)))

    def _find_features(self, record: Record) -> None:
        flat, known = flattened(record), self.choice.model_names or ()
        if not self.choice.features and any(found := match_names(known, list(flat))):
            # A sensor that is dead from the start has no key yet.
            self.features = [key or name for key, name in zip(found, known, strict=True)]
        else:
            roles = choose_features(
                Block(pa.table({key: [cell_text(flat[key])] for key in flat}), [1]), self.choice
            )
            self.features, self.is_vector = roles.features, bool(roles.vector_width)
        self.is_nested = any(key in flat and key not in record for key in self.features)
        if not self.is_vector and not self.is_nested:
            others = [key for key in record if key not in self.features]
            keys = {f"field{j}": key for j, key in enumerate(self.features + others)}
            fields: list[Any] = [(name, float if j < self.width else Any) for j, name in enumerate(keys)]
            with suppress(ValueError):  # msgspec allows no quotes or control characters in a field's key
                usual = msgspec.defstruct("Usual", fields, rename=keys, forbid_unknown_fields=True)
                self.usual, self.others = msgspec.json.Decoder(usual), others
