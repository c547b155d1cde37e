"""An update's rows sorted out: whose they are, which of them are new, and the points that they make."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from embedkit.data.time.fingerprints import Fingerprints
from embedkit.data.time.points import Points
from embedkit.data.time.readings import Readings
from embedkit.data.time.timeline import Timeline, parse_ids
from embedkit.data.time.times import Interval
from embedkit.data.time.windows import WindowBuffer
from embedkit.data.types import Matrix, Output, VectorLike
from embedkit.data.validation import like_input
from embedkit.novelty.detector import Assessment, Detector
from embedkit.strategies.dynamic.online.last_readings import LastReadings
from embedkit.strategies.dynamic.online.state import UpdateState


class UnitNames(NamedTuple):
    """How a fit without `ids` told its units apart."""

    n_units: int  # zero for a fit with ids
    labels: np.ndarray | None  # the last frame's index, if that named them

    @classmethod
    def of(cls, readings: Readings, ids: VectorLike) -> "UnitNames":
        if ids is not None:
            return cls(0, None)
        if (indexes := readings.index_ids) is not None:
            return cls(len(indexes[-1]), parse_ids(indexes[-1]))
        return cls(max(readings.sizes or [1]), None)

    def for_rows(self, readings: Readings, past: LastReadings) -> VectorLike:
        """The ids of rows that came without: their index if it names known units, or else their positions."""
        n_rows, sizes, labels = readings.values.shape[0], readings.sizes, readings.labels
        if not n_rows:
            return [[] for _ in sizes] if sizes else []
        if not self.n_units:
            raise ValueError("This map was fitted with ids, so update needs ids too.")
        is_frame = bool(sizes) or self.n_units > 1
        if labels and is_frame and not all(np.array_equal(index, np.arange(len(index))) for index in labels):
            known = past.knows(np.concatenate(labels))
            if known.all() if self.labels is None else known.any():
                return labels if sizes else labels[0]
        if is_frame and set(sizes or [n_rows]) != {self.n_units}:
            raise ValueError(
                f"Without ids, rows are matched by position, so a frame needs {self.n_units} "
                f"rows; got {max(sizes or [n_rows])}. Pass ids, counting the fitted rows from 0."
            )
        names = np.arange(self.n_units) if self.labels is None else self.labels
        return names if is_frame else names.repeat(n_rows)


@dataclass(frozen=True)
class Arrival:
    """The points of a fit or an update, and how they relate to the rows of its result."""

    readings: Readings
    points: Points
    of_row: np.ndarray  # each result row's point; -1 for a reading that was skipped
    rows: np.ndarray  # each result row's row of the input
    ids: np.ndarray  # each result row's
    windows: WindowBuffer | None  # with these rows taken in, as are the fingerprints
    fingerprints: Fingerprints = field(default_factory=Fingerprints)
    n_skipped: int = 0

    def per_row(self, values: np.ndarray) -> np.ndarray:
        """From one entry per point. A skipped row gets NaN, or -1 among integers."""
        blank = np.full((1, *values.shape[1:]), np.nan if values.dtype.kind == "f" else -1, values.dtype)
        return np.concatenate([values, blank])[self.of_row]

    def in_input_form(self, values: np.ndarray) -> Output:
        if self.windows is not None:
            return like_input(self.per_row(values), self.readings.example)
        return self.readings.in_input_form(self.per_row(values))


class Unjudged(NamedTuple):
    """An update's readings, kept until their novelty is asked for."""

    values: Matrix
    is_mapped: np.ndarray  # for each result row

    @classmethod
    def of(cls, arrival: Arrival) -> "Unjudged":
        return cls(arrival.points.row_values.copy(), arrival.of_row >= 0)  # the caller may reuse its array

    def by(self, detector: Detector) -> Assessment:
        """NaN for a row that was skipped."""
        results = np.full((2, len(self.is_mapped)), np.nan, np.float32)
        if self.is_mapped.any():
            results[:, self.is_mapped] = detector.assess(self.values)
        return Assessment(*results)


def sort_out(
    readings: Readings,
    ids: VectorLike,
    time: VectorLike,
    *,
    interval: Interval | None,
    windows: WindowBuffer | None,
    seen: Fingerprints,
    past: tuple[UpdateState, LastReadings],
) -> Arrival:
    """Skip the rows in `seen` and push the others into `windows`. Rows without times get the next ones."""
    (state, last_readings), values = past, readings.values
    is_timed, is_long = time is not None and values.shape[0] > 0, readings.sizes is None
    # In the frame scope, a single table without times is a single frame.
    untimed = 0 if is_long and not state.settings.pooled and windows is None else None
    given = readings.timeline(
        ids, time if is_timed else untimed, repeats=bool(is_timed and (interval or windows))
    )
    rows, timeline = np.arange(values.shape[0]), given
    if is_timed:
        state.check_kind(given.frame_times)
        rows = np.flatnonzero(~seen.holds(given, values))
        timeline, values = given[rows], values[rows]
        seen = seen.including(timeline, values)
    n_skipped = len(given.unit) - len(rows)
    if windows is not None:
        if is_timed:
            windows.advance_clocks(timeline)
        values, last_samples = windows.push_checked(values, timeline)
        rows, timeline = rows[last_samples], timeline[last_samples]
    if not is_timed:
        counted = timeline if windows is None else Timeline.of(len(rows), timeline.ids)
        timeline = Timeline.of(len(rows), counted.ids, state.next_times(last_readings, counted))

    points = Points.of(timeline, values, interval)
    if is_long and interval is None and not state.settings.pooled:
        points = points.on_common_ticks(state.statistics.gap)
    of_row = points.of_row
    if windows is None:
        of_row = np.full(len(given.unit), -1)
        of_row[rows], rows = points.of_row, np.arange(len(given.unit))
    return Arrival(readings, points, of_row, rows, given.ids[rows], windows, seen, n_skipped)
