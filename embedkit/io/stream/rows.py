"""What a stream's formats share: one line out for each line in, good or bad."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from embedkit.io.tables.text import MAX_LINE, Line


@dataclass
class Rows:
    """A batch of lines. A bad line keeps its row, with NaN for features and the reason in `errors`."""

    features: np.ndarray
    carried: Any
    lines: list[int]
    errors: dict[int, str]  # by row of this batch
    codec: "Codec"

    def head(self, count: int) -> "Rows":
        errors = {row: reason for row, reason in self.errors.items() if row < count}
        return Rows(self.features[:count], self.carried[:count], self.lines[:count], errors, self.codec)

    def encode(self, results: Mapping[str, Any]) -> bytes:
        """The output lines: carried columns, results, and the error of each bad line."""
        errors = np.full(len(self.lines), None)
        for row, reason in self.errors.items():
            errors[row] = f"line {self.lines[row]}: {reason}"
        return self.codec.encode(self.carried, {**results, "error": errors})


class Codec(Protocol):
    features: list[str]

    def parse(self, lines: list[Line]) -> Iterator[Rows]: ...

    def encode(self, carried: Any, results: Mapping[str, Any]) -> bytes: ...


def unreadable(text: str) -> str | None:
    if len(text) >= MAX_LINE:
        return f"longer than the limit of {MAX_LINE:,} characters"
    return "not text in the stream's encoding: pass --encoding" if "\ufffd" in text else None
