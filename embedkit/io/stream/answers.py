"""What `stream` and `serve` share: good rows go through a monitor, and every row gets its answer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from embedkit.data.time.times import Times
from embedkit.io.placing import Placer
from embedkit.io.stream.rows import Rows
from embedkit.io.tables.numbers import NumberReader
from embedkit.io.tables.table import Choice
from embedkit.io.tables.values import as_keys, as_times
from embedkit.monitor.batch import Batch
from embedkit.monitor.checkpoint import Checkpoint
from embedkit.monitor.report import spread
from embedkit.monitor.state import Outcome
from embedkit.strategies.placing_estimator import PlacingEstimator

_LONGEST_KEY = 256  # ids and times are kept, so their size must be bounded
_UNREADABLE = (ValueError, TypeError, OverflowError)


@dataclass(frozen=True)
class Keys:
    """The columns that give each row's unit and time."""

    unit: str | None = None
    time: str | None = None
    time_format: str | None = None

    def or_those_of(self, model: PlacingEstimator) -> "Keys":
        """A model from `track` knows its own."""
        saved = getattr(model, "annotations_", {})
        own = (saved.get(name) for name in ("id_column", "time_column", "time_format"))
        return Keys(*(given or known for given, known in zip(vars(self).values(), own, strict=True)))

    def added_to(self, choice: Choice) -> Choice:
        """These columns are never features, and by default a gap does not spoil its row."""
        keep = [*choice.keep, *filter(None, (self.unit, self.time))]
        return replace(choice, keep=keep, missing=choice.missing or "fill")


class Answer(NamedTuple):
    columns: dict[str, np.ndarray]  # an entry for every row, good or bad
    good: np.ndarray  # the positions of the good rows, ...
    batch: Batch  # ... those rows, ...
    outcome: Outcome  # ... and their results


class Answerer:
    """Answers batches in the order in which they come, and tells `say` of each event."""

    def __init__(self, checkpoint: Checkpoint, keys: Keys, say: Callable[[str], None]) -> None:
        self.checkpoint, self.monitor, self.keys, self.say = checkpoint, checkpoint.monitor, keys, say
        self.placer = Placer(self.monitor.model)
        self.n_rows = self.n_bad = self.n_skipped = self.n_opened = 0
        self.first_error = ""

    def use(self, placer: Placer) -> None:
        """Go on with another model."""
        self.monitor.model, self.placer = placer.model, placer

    def answer(self, rows: Rows) -> Answer:
        if self.monitor.model.metric == "precomputed":
            for row in np.flatnonzero(~(rows.features >= 0).all(axis=1)).tolist():
                rows.reject(row, "a distance is missing or negative")
        n, batch = len(rows.lines), self._readings(rows)
        good = _good(rows)
        with self.checkpoint.changing():
            outcome = self.monitor._take(batch, np.arange(len(good)))
        placed = self.placer.results(outcome.placed, outcome.placed_values)
        columns = {name: spread(values, good[outcome.placed_rows], n) for name, values in placed.items()}
        columns["cause"][good[outcome.alarm]] = self.placer.column_names(outcome.cause[outcome.alarm])
        # A bad or skipped row says nothing of its unit, and must not read as an all-clear.
        is_silent = ~spread(~outcome.skipped, good, n)
        columns["alarm"] = np.ma.masked_array(spread(outcome.alarm, good, n), is_silent)
        columns["alarm_score"] = spread(outcome.alarm_score, good, n)

        self.n_rows, self.n_bad = self.n_rows + n, self.n_bad + len(rows.errors)
        if rows.errors and not self.first_error:
            self.first_error = f"line {rows.lines[min(rows.errors)]}: {rows.errors[min(rows.errors)]}"
        for position in np.flatnonzero(outcome.skipped).tolist():
            self.n_skipped += 1
            time = batch.moment(position, 0)
            rows.errors[int(good[position])] = f"skipped, as its unit has a reading at or after {time}"
        for event in outcome.events:
            self.n_opened += event.end is None
            self.say(str(event))
        return Answer(columns, good, batch, outcome)

    @property
    def n_open(self) -> int:
        return len(self.monitor._state.log.open)

    def summary(self) -> str:
        parts = [self.placer.summary(), f"Alarms: {self.n_opened:,} raised, {self.n_open:,} still open."]
        if self.n_skipped:
            parts.append(f"Skipped {self.n_skipped:,} readings that were not later than their unit's last.")
        if self.n_bad:
            parts.append(f"Flagged {self.n_bad:,} bad, the first at {self.first_error}")
        return " ".join(parts)

    def _readings(self, rows: Rows) -> Batch:
        """The good rows. One without a usable unit or time is rejected."""
        ids, texts = (_cells(rows, column) for column in (self.keys.unit, self.keys.time))
        times = None if texts is None else self._times(rows, texts)
        good = _good(rows)
        units = [None] * len(good) if ids is None else ids[good].tolist()
        limit = self.monitor.max_units
        if beyond := set(self.monitor._state.units.beyond(units, limit)):
            for row, unit in zip(good.tolist(), units, strict=True):
                if unit in beyond:
                    rows.reject(row, f"{unit!r} would be one unit more than {limit:,}: raise --max-units")
            return self._readings(rows)
        return Batch(rows.features[good], units, times, None if texts is None else texts[good])

    def _times(self, rows: Rows, texts: np.ndarray) -> Times:
        """The good rows' times. If they cannot be read together, each is tried alone."""
        numbers, units = getattr(rows.codec, "numbers", None) or NumberReader(), self.monitor._state.units

        def read(cells: np.ndarray) -> Times:
            times = as_times(pa.chunked_array([cells], pa.string()), numbers, self.keys.time_format)
            units.check_kind(times)
            return times

        try:
            return read(texts[_good(rows)])
        except _UNREADABLE:
            for row in _good(rows).tolist():
                try:
                    units.time_kind = read(texts[row : row + 1]).kind
                except _UNREADABLE as error:
                    rows.reject(row, f"column {self.keys.time!r}: {error}")
        return read(texts[_good(rows)])


def _good(rows: Rows) -> np.ndarray:
    return np.delete(np.arange(len(rows.lines)), list(rows.errors))


def _cells(rows: Rows, column: str | None) -> np.ndarray | None:
    if column is None:
        return None
    cells = as_keys(rows.column(column))
    lengths = np.fromiter(map(len, cells), np.int64, len(cells))
    for row in np.flatnonzero((lengths == 0) | (lengths > _LONGEST_KEY)).tolist():
        too_long = f"its {column} is longer than {_LONGEST_KEY} characters"
        rows.reject(row, too_long if lengths[row] else f"it has no {column}")
    return cells
