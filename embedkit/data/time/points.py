"""Rows as the points of a map: one for each unit and frame."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from embedkit.data.time.timeline import Timeline
from embedkit.data.time.times import Interval, Times, elapsed
from embedkit.data.types import Matrix, is_sparse

SAME_TICK = 0.25  # of the usual gap: times this close may be one tick of clocks that differ a little
_OUT_OF_STEP = 0.02  # the share of units that may keep a clock of their own


@dataclass(frozen=True)
class Points:
    """Sorted by frame and then by unit, an order that does not depend on the rows' own."""

    timeline: Timeline
    values: Matrix
    of_row: np.ndarray  # each row's point
    row_values: Matrix  # before any were averaged

    @classmethod
    def of(cls, rows: Timeline, values: Matrix, interval: Interval | None = None) -> "Points":
        """A unit's readings in one bin of `interval` are averaged."""
        timeline, of_row = rows.points(interval if len(rows.unit) else None)
        order, counts = np.lexsort((rows.frame, of_row)), np.bincount(of_row)
        if len(counts) == len(order):
            return cls(timeline, values[order], of_row, values)
        sums = scipy.sparse.csr_array((np.ones(len(order)), order, np.cumsum([0, *counts])))
        if is_sparse(values):
            return cls(timeline, scipy.sparse.csr_array(sums @ values / counts[:, None]), of_row, values)
        known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return cls(timeline, sums @ np.where(known, values, 0) / (sums @ known), of_row, values)

    def on_common_ticks(self, gap: float) -> "Points":
        """Frames that follow each other at once and share no unit become one, at the first of their times."""
        timeline, times = self.timeline, self.timeline.frame_times
        begins = elapsed(times.values, np.roll(times.values, 1)) > SAME_TICK * gap
        begins[:1] = True
        if begins.all():
            return self
        tick, first = begins.cumsum() - 1, np.flatnonzero(begins)
        too_long = elapsed(times.values, times.values[first[tick]]) > 2 * SAME_TICK * gap
        own = tick[timeline.frame]
        repeats = (timeline.previous >= 0) & (own == own[timeline.previous])
        is_tick = ~np.isin(tick, np.concatenate([tick[too_long], own[repeats]]))
        moved = Times(np.where(is_tick, times.values[first[tick]], times.values), times.kind)
        ticks, of_point = timeline.in_bins(moved)
        if ticks.n_frames == timeline.n_frames:
            return self
        return Points(ticks, self.values[np.argsort(of_point)], of_point[self.of_row], self.row_values)


def usual_gap(gaps: np.ndarray) -> float:
    """The median time between a unit's readings; zero if there is none."""
    known = gaps[gaps > 0]
    return float(np.quantile(known, 0.5, method="lower")) if known.size else 0.0


def tick_together(timeline: Timeline) -> bool:
    """Whether nearly every unit is usually read together with most of those that are in service."""
    first, last = (timeline.frame[timeline.path_order[ends]] for ends in timeline.path_ends)
    frames, is_path = np.arange(timeline.n_frames), last > first
    in_service = np.searchsorted(np.sort(first), frames, "right") - np.searchsorted(np.sort(last), frames)
    apart = (2 * timeline.frame_sizes <= in_service)[timeline.frame]
    mostly_apart = 2 * np.bincount(timeline.unit, apart) > np.bincount(timeline.unit)
    return bool(np.count_nonzero(mostly_apart & is_path) <= _OUT_OF_STEP * len(first))
