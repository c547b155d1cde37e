"""A view's units and frames, and how its times read."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from embedkit.data.time.text import read_texts
from embedkit.data.time.timeline import Timeline, timeline_of_frames
from embedkit.data.time.times import ZONED_DATES, Times, elapsed
from embedkit.plot.columns import label
from embedkit.plot.view import View


@dataclass(frozen=True, eq=False)
class Clock:
    """The times of a view's frames as the user wrote them. A `Timeline` keeps zoned dates in UTC."""

    values: np.ndarray
    utc_offsets: np.ndarray | None  # in minutes

    @classmethod
    def of(cls, view: View, timeline: Timeline, frame_sizes: list[int] | None) -> "Clock":
        values = timeline.frame_times.values
        if timeline.frame_times.kind != ZONED_DATES:
            return cls(values, None)
        if isinstance(view.times, Times):
            return cls(values, np.zeros(len(values), np.int64))
        entries = np.unique(timeline.frame, return_index=True)[1]
        if frame_sizes is not None:  # a stack has one time per frame, not per row
            entries = np.searchsorted(np.cumsum(frame_sizes), entries, side="right")
        given = list(view.times)
        dates = cast(list[pd.Timestamp], read_texts([given[entry] for entry in entries], None))
        offsets = [date.utcoffset().total_seconds() for date in dates]
        return cls(values, np.array(offsets, np.int64) // 60)

    @property
    def elapsed(self) -> np.ndarray:
        return elapsed(self.values, self.values[0])

    @property
    def ends(self) -> tuple[str, str]:
        first, last = self.labels(np.array([0, -1]))
        return first, last

    def spans(self, timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
        """When each reading begins and ends, in `elapsed` time. It lasts until its unit's next."""
        begins, later = self.elapsed[timeline.frame], np.flatnonzero(timeline.previous >= 0)
        gaps = begins[later] - begins[timeline.previous[later]]
        ends = begins + (np.median(gaps[gaps > 0]) if gaps.any() else 1)
        ends[timeline.previous[later]] = begins[later]
        return begins, ends

    def labels(self, frames: np.ndarray | slice = slice(None)) -> list[str]:
        values = self.values[frames]
        if values.dtype.kind == "f":  # bins of 0.1 start at 0.30000000000000004
            return [label(float(f"{value:.15g}")) for value in values.tolist()]
        if self.utc_offsets is None:
            return list(pd.Index(values).astype(str))
        offsets = self.utc_offsets[frames]
        local = pd.Index(values + offsets.astype("timedelta64[m]")).astype(str)
        zones = {
            m: f"{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" for m in set(offsets.tolist())
        }
        return [f"{time} {zones[offset]}" for time, offset in zip(local, offsets.tolist(), strict=True)]


def timeline_of(view: View, n_rows: int, frame_sizes: list[int] | None) -> Timeline | None:
    """Each row's unit and frame; None for a still map, in which no unit is read twice."""
    if frame_sizes is not None:
        timeline = timeline_of_frames(frame_sizes, view.ids, view.times)
    elif view.ids is None and view.times is None:
        return None
    else:
        timeline = Timeline.of(n_rows, view.ids, view.times)
        if view.times is None and timeline.n_frames == 1:
            return None
    if view.interval is not None:
        bins, bin_of_row = timeline.points(view.interval)
        timeline = Timeline(timeline.unit, bins.frame[bin_of_row], timeline.unit_ids, bins.frame_times)
    return timeline if n_rows else None
