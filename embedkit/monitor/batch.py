"""A batch of readings, each with its unit and time."""

from dataclasses import dataclass

import numpy as np

from embedkit.data.time.timeline import Timeline, parse_ids
from embedkit.data.time.times import Times, as_column
from embedkit.data.types import Matrix, VectorLike
from embedkit.monitor.events import Moment
from embedkit.monitor.units import UnitId


@dataclass(frozen=True)
class Batch:
    values: Matrix  # checked rows, in which NaN marks a gap
    ids: list[UnitId]
    times: Times | None = None
    time_texts: np.ndarray | None = None  # the times as they were written, if they were text

    @classmethod
    def of(cls, values: Matrix, ids: VectorLike, times: VectorLike, ties: bool) -> "Batch":
        """From a user's ids and times. A single id or time stands for all rows.

        With `ties`, a unit may have several rows at one time, as raw samples under a coarse clock do.
        """
        n = values.shape[0]
        ids, times = ([x] * n if x is not None and np.ndim(x) == 0 else x for x in (ids, times))
        parsed = None if times is None else Times.parse(times)
        if parsed is not None and len(parsed.values) != n:
            raise ValueError(f"times has {len(parsed.values)} entries for {n} rows.")
        Timeline.of(n, ids, None if ties else parsed)  # refuses bad ids, and two readings of a unit at a time
        given = None if times is None or not n else as_column(times, "times")
        texts = given if given is not None and isinstance(given[0], str) else None
        return cls(values, [None] * n if ids is None else parse_ids(ids).tolist(), parsed, texts)

    def moment(self, row: int, number: int) -> Moment:
        """What an event calls the row's time. Without times, that is its `number` among its unit's."""
        if self.time_texts is not None:
            return str(self.time_texts[row])
        if self.times is None:
            return int(number)
        time = self.times.values[row]
        return time if time.dtype.kind in "mM" else time.item()
