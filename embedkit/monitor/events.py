"""Alarms as events, each with a start, an end, a peak and leading columns."""

from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from embedkit.core.modelfile.codec import storable
from embedkit.monitor.units import UnitId

Moment: TypeAlias = str | int | float | np.datetime64 | np.timedelta64

ONSET_READINGS = 20  # later, a fault has spread and control loops have answered it
MOST_COLUMNS = 3
_LEAST_SHARE = 0.25  # of the leading column's


@storable("event")
@dataclass(frozen=True)
class Event:
    """One alarm of one unit, from the reading that raised it to the one at which it cleared.

    Attributes
    ----------
    number : int
        Counts the monitor's events from 1, in the order in which they opened.
    id : str, number or None
        The unit.
    start, end : time or int
        Times as they were given (dates as `numpy.datetime64`, in UTC if they had a zone). Without times,
        the readings' numbers among the unit's own, from 0. `end` is None while the alarm is held.
    peak : float
        The highest alarm score so far.
    columns : tuple of str or int
        Up to three columns that led in the first 20 readings, by name if the model has names.
    kind : {"unusual", "shift", "step", "stuck"}
        What raised the alarm: the readings themselves, a lasting shift, a sudden step, or a stuck column.
        It turns to "stuck", with those columns, once a stuck sensor explains the alarm.
    """

    number: int
    id: UnitId
    start: Moment
    end: Moment | None
    peak: float
    columns: tuple[str | int, ...]
    kind: str

    def __str__(self) -> str:
        unit = "" if self.id is None else f" for {self.id}"
        columns = f" in {', '.join(map(str, self.columns))}" if self.columns else ""
        if self.end is None:
            return f"alarm {self.number}{unit} opened at {self.start}: {self.kind}{columns}"
        period = f"cleared at {self.end}, from {self.start}"
        return f"alarm {self.number}{unit} {period}: {self.kind}{columns}; peak {self.peak:.3g}"


@storable("event_log")
@dataclass
class EventLog:
    """The open event of each unit that has one, by slot, and the latest closed ones."""

    n_events: int = 0
    open: dict[int, Event] = field(default_factory=dict)
    closed: list[Event] = field(default_factory=list)
    shares: dict[int, dict[str | int, float]] = field(default_factory=dict)  # of an open event's columns

    def begin(self, slot: int, unit: UnitId, start: Moment, score: float, kind: str) -> None:
        self.n_events += 1
        self.open[slot] = Event(self.n_events, unit, start, None, score, (), kind)

    def blame(self, slot: int, shares: dict[str | int, float], kind: str) -> None:
        """Add one reading's leading columns to the open event's. A stuck column explains what came before."""
        event, totals = self.open[slot], self.shares.setdefault(slot, {})
        if kind == "stuck" and event.kind != "stuck":
            event = replace(event, kind=kind)
            totals.clear()
        for column, share in shares.items():
            totals[column] = totals.get(column, 0.0) + share
        ranked = sorted(totals, key=totals.__getitem__, reverse=True)[:MOST_COLUMNS]
        leading = tuple(column for column in ranked if totals[column] > _LEAST_SHARE * totals[ranked[0]])
        self.open[slot] = replace(event, columns=leading)

    def end(self, slot: int, end: Moment, peak: float) -> Event:
        self.shares.pop(slot, None)
        self.closed.append(replace(self.open.pop(slot), end=end, peak=peak))
        return self.closed[-1]
