"""What a monitor says about a batch of readings."""

from dataclasses import dataclass

import numpy as np

from embedkit.data.types import Output
from embedkit.monitor.events import Event
from embedkit.strategies.placement import Placement


@dataclass(frozen=True, eq=False, kw_only=True)
class Report(Placement):
    """A `Placement`, whose fields judge each reading on its own, with the alarms that its past adds.

    Attributes
    ----------
    alarm : ndarray of bool, shape (m,)
        Whether the reading's unit is in alarm.
    alarm_score : ndarray of shape (m,)
        The evidence from the reading and those before it. An alarm opens above 1.
    cause : ndarray of object, shape (m,)
        The leading column of the alarm, by name if the model has names; None without an alarm.
    skipped : ndarray of bool, shape (m,)
        Readings that are not later than their unit's last. They are placed, but raise no alarm.
    events : list of Event
        The events that these readings opened or closed, in that order and as they were at that moment.
    """

    alarm: Output
    alarm_score: Output
    cause: np.ndarray
    skipped: Output
    events: list[Event]


def spread(values: np.ndarray, rows: np.ndarray, n_rows: int) -> np.ndarray:
    """`values` at `rows` of a longer array. The other rows hold NaN, -1, False or None, as fits the type."""
    blank = {"f": np.nan, "i": -1, "b": False}.get(values.dtype.kind)
    longer = np.full((n_rows, *values.shape[1:]), blank, object if blank is None else values.dtype)
    longer[rows] = values
    return longer
