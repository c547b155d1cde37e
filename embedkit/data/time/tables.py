"""Tables of what units did. Each holds columns of one length: `pandas.DataFrame(vars(table))` shows it."""

from dataclasses import dataclass

import numpy as np

from embedkit.data.time.timeline import Timeline
from embedkit.data.time.times import elapsed


class _Table:
    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def check_stored(self) -> None:
        if any(column.shape != (len(self),) for column in vars(self).values()):
            raise ValueError("the columns of a table differ in length")


@dataclass(frozen=True, eq=False)
class Episodes(_Table):
    """Each stay of a unit in a state, by unit and then by time.

    Attributes
    ----------
    unit, state : ndarray
        The unit's id, and the number of its state.
    start, end : ndarray
        The times of the first and last reading. Dates with a time zone are given in UTC.
    readings : ndarray
        How many readings it has.
    """

    unit: np.ndarray
    state: np.ndarray
    start: np.ndarray
    end: np.ndarray
    readings: np.ndarray

    @classmethod
    def of(cls, timeline: Timeline, states: np.ndarray, earlier: "Episodes | None" = None) -> "Episodes":
        """From one state per row. `earlier` holds the episodes that some of the units were in before."""
        rows = timeline.path_order
        times = timeline.times.values[rows]
        parts = cls(timeline.unit_ids[timeline.unit[rows]], states[rows], times, times, np.ones_like(rows))
        if earlier is not None:
            columns = [
                np.concatenate(both)
                for both in zip(vars(earlier).values(), vars(parts).values(), strict=True)
            ]
            order = np.argsort(columns[0], kind="stable")
            parts = cls(*(column[order] for column in columns))
        begins = (parts.unit != np.roll(parts.unit, 1)) | (parts.state != np.roll(parts.state, 1))
        begins[:1] = True
        readings = np.bincount(begins.cumsum() - 1, parts.readings).astype(np.int64)
        return cls(
            parts.unit[begins],
            parts.state[begins],
            parts.start[begins],
            parts.end[np.roll(begins, -1)],
            readings,
        )

    @property
    def is_open(self) -> np.ndarray:
        """Which episodes are their unit's latest."""
        return np.append(self.unit[:-1] != self.unit[1:], True)[: len(self)]


@dataclass(frozen=True, eq=False)
class Transitions(_Table):
    """Each switch from one state to another that has been seen.

    Attributes
    ----------
    source, target : ndarray
        The state left, and the state entered.
    count : ndarray
        How often that happened.
    dwell : ndarray
        The mean time from entering `source` to entering `target`: in seconds, if the times are dates.
        A unit's first episode counts from its first reading.
    """

    source: np.ndarray
    target: np.ndarray
    count: np.ndarray
    dwell: np.ndarray

    @classmethod
    def of(cls, episodes: Episodes, earlier: "Transitions | None" = None) -> "Transitions":
        """Those between the episodes, added to `earlier` ones."""
        left = np.flatnonzero(~episodes.is_open)
        dwell = elapsed(episodes.start[left + 1], episodes.start[left])
        columns = [episodes.state[left], episodes.state[left + 1], np.ones_like(left), dwell]
        if earlier is not None:
            columns = [np.concatenate(both) for both in zip(vars(earlier).values(), columns, strict=True)]
        source, target, count, dwell = columns
        pairs, pair = np.unique([source, target], axis=1, return_inverse=True)
        total = np.bincount(pair.ravel(), count)
        return cls(
            pairs[0], pairs[1], total.astype(np.int64), np.bincount(pair.ravel(), count * dwell) / total
        )


@dataclass(frozen=True, eq=False)
class Changes(_Table):
    """Who changed, when and how much: the clearest change of each unit that had one, largest first.

    Attributes
    ----------
    unit, time, row : ndarray
        The unit's id, and the time and the position among the map's rows of its first reading after it.
    size : ndarray
        The distance between the unit's mean readings before and after, as `Steps.input_step` measures it.
    score : ndarray
        That distance in standard deviations of the noise.
    before, after : ndarray
        The unit's states. They are equal for a change within a state.
    """

    unit: np.ndarray
    time: np.ndarray
    row: np.ndarray
    size: np.ndarray
    score: np.ndarray
    before: np.ndarray
    after: np.ndarray
