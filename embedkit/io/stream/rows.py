"""What a stream's formats share: one line out for each line in, good or bad."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa

from embedkit.io.tables.checks import prepared
from embedkit.io.tables.columns import match_names
from embedkit.io.tables.formats.json_lines import Record, cell_text, flattened
from embedkit.io.tables.results import add_results, with_results
from embedkit.io.tables.table import Choice, ReadOptions
from embedkit.io.tables.text import MAX_LINE
from embedkit.io.tables.values import joined_columns
from embedkit.io.tables.write import delimited


@dataclass
class Codec:
    """What the first lines of a stream have shown."""

    options: ReadOptions
    choice: Choice
    features: Sequence[str] = ()  # their columns or keys
    start: int = 0  # the number of the first line that may be a row
    has_written: bool = False


@dataclass
class Rows:
    """A batch of lines. A bad line keeps its row, with NaN for features and the reason in `errors`."""

    features: np.ndarray
    carried: pa.Table | list[Record]  # of CSV, or of JSON
    lines: list[int]
    errors: dict[int, str]  # by row of this batch
    codec: Codec

    def reject(self, row: int, reason: str) -> None:
        self.features[row] = np.nan
        self.errors.setdefault(row, reason)

    def check(self, complaint: Callable[[int, int], str]) -> "Rows":
        """Rejects rows with a value that is no number, or a gap that is not to be filled."""
        self.features = np.require(prepared(self.features, self.codec.choice), requirements="W")
        bad = ~np.isfinite(self.features)
        if self.codec.choice.missing == "fill":
            bad &= np.isinf(self.features) | np.isnan(self.features).all(axis=1, keepdims=True)
        for row in {*np.flatnonzero(bad.any(axis=1)).tolist(), *self.errors}:
            self.reject(row, self.errors.get(row) or complaint(row, int(bad[row].argmax())))
        return self

    def column(self, request: str) -> pa.ChunkedArray:
        """A carried column as text, or several such as `Date,Time` joined. A key that JSON lacks is empty."""
        if not isinstance(self.carried, list):
            return joined_columns(self.carried, request)
        if all(request in record for record in self.carried):  # the usual case needs no search
            return pa.chunked_array([[cell_text(record[request]) for record in self.carried]], pa.string())
        records, parts = list(map(flattened, self.carried)), request.split(",")
        keys = [key or "" for key in match_names(parts, list(set().union(*records)))]
        cells = [" ".join([cell_text(record.get(key)) for key in keys]) for record in records]
        return pa.chunked_array([cells], pa.string())

    def records(self, results: Mapping[str, object]) -> list[Record]:
        """For each line its carried cells, its results and its error. The records of JSON are reused."""
        records = self.carried if isinstance(self.carried, list) else self.carried.to_pylist()
        return add_results(records, self._with_errors(results))

    def encode(self, results: Mapping[str, object]) -> bytes:
        """The output lines, in the format of the input."""
        if isinstance(self.carried, list):
            return msgspec.json.Encoder().encode_lines(self.records(results))
        header, self.codec.has_written = not self.codec.has_written, True
        return delimited(with_results(self.carried, self._with_errors(results)), ",", header)

    def _with_errors(self, results: Mapping[str, object]) -> dict[str, object]:
        errors = np.full(len(self.lines), None)
        errors[list(self.errors)] = [f"line {self.lines[row]}: {why}" for row, why in self.errors.items()]
        return {**results, "error": errors}


def unreadable(text: str) -> str | None:
    problem = "not text in the stream's encoding: pass --encoding" if "\ufffd" in text else None
    return problem if len(text) < MAX_LINE else f"longer than the limit of {MAX_LINE:,} characters"
