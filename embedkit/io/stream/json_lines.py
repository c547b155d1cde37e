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
from embedkit.io.tables.formats.json_lines import Record, cell_text, decode_json, flattened, split_rows
from embedkit.io.tables.numbers import NumberReader, read_cell
from embedkit.io.tables.table import Block
from embedkit.io.tables.text import Line

BATCH = '{"metrics":'  # how a line with several of Telegraf's rows begins


class JsonCodec(Codec):
    """Each line is an array of numbers, or an object with a key per feature or one key for them all."""

    is_vector = is_nested = False
    usual: msgspec.json.Decoder[Any] | None = None  # for objects with just the keys of the first

    def parse(self, lines: list[Line]) -> Iterator[Rows]:
        lines = [(number, row) for number, text in lines for row in _rows_in(text)]
        self.width = width = self.choice.model_width or 0
        values, carried, errors = bytearray(), list[Record]({} for _ in lines), {}
        pack = struct.Struct(f"{width}d").pack  # quicker than NumPy on short lists
        for row, (_, text) in enumerate(lines):
            try:
                values += pack(*self._read(text, carried[row]))
            except (ValueError, RecursionError) as error:
                errors[row] = str(error)
                values += pack(*[np.nan] * width)
        features = np.frombuffer(values).reshape(-1, width)

        def complaint(row: int, j: int) -> str:
            is_keyed = not self.is_vector and lines[row][1].lstrip().startswith("{")
            place = repr(self.features[j]) if is_keyed else f"value {j + 1}"
            return f"{place} is {'not a number' if np.isinf(features[row, j]) else 'missing'}"

        yield Rows(features, carried, [number for number, _ in lines], errors, self).check(complaint)

    def _read(self, text: str, carried: Record) -> Sequence[float]:
        """The line's features. Its other keys go into `carried`."""
        if problem := unreadable(text):
            raise ValueError(problem)
        try:  # known keys are three times as quick as a dictionary
            if self.usual and (fields := msgspec.structs.astuple(self.usual.decode(text))):
                carried.update(zip(self.others, fields[self.width :]))  # noqa: B905 (a keyword slows it)
                return fields[: self.width]
        except msgspec.DecodeError:
            pass
        if type(values := decode_json(text)) is dict:
            self.features = self.features or self._find_features(values)
            carried.update(flattened(values) if self.is_nested else values)
            values = [carried.pop(key, None) for key in self.features]
            values = values[0] if self.is_vector else values
        if type(values) is not list or len(values) != self.width:
            raise ValueError(f"expected {self.width} numbers")
        with suppress(msgspec.ValidationError):
            return msgspec.convert(values, list[float], strict=False)
        gap = NumberReader(gaps=self.choice.na_values).gap
        return [value if type(value) is float else read_cell(cell_text(value), gap) for value in values]

    def _find_features(self, record: Record) -> list[str]:
        flat, known = flattened(record), self.choice.model_names or ()
        if any(found := match_names(known, list(flat))):  # a sensor that starts dead has no key yet
            flat |= dict.fromkeys(name for name, key in zip(known, found, strict=True) if key is None)
        cells = pa.table({key: [cell_text(value)] for key, value in flat.items()})
        features, width, *_ = choose_features(Block(cells, [1]), self.options, self.choice)
        nested = flattened(record).keys() - record.keys()
        self.is_vector, self.is_nested = bool(width), not nested.isdisjoint(features)
        self.others = [key for key in record if key not in features]
        keys = {f"field{j}": key for j, key in enumerate(features + self.others)}
        fields: list[Any] = [(name, float if j < self.width else Any) for j, name in enumerate(keys)]
        with suppress(ValueError):  # msgspec allows no quotes or control characters in a field's key
            usual = msgspec.defstruct("Usual", fields, rename=keys, forbid_unknown_fields=True)
            self.usual = None if self.is_vector or self.is_nested else msgspec.json.Decoder(usual)
        return features


def _rows_in(text: str) -> list[str]:
    try:
        return split_rows(text) if text.startswith(BATCH) else [text]
    except (ValueError, RecursionError):  # to be flagged as one bad line
        return [text]
