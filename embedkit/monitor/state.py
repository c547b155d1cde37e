"""Everything that a monitor remembers, and the way of a batch through it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from embedkit.core.modelfile.codec import storable
from embedkit.core.threads import slices
from embedkit.data.matrices import BLOCK_ELEMENTS, dense
from embedkit.data.time.windows import WindowBuffer
from embedkit.data.types import Matrix
from embedkit.monitor.alarms import CAUSE, COUNTERS, PEAK, Alarms, hold
from embedkit.monitor.batch import Batch
from embedkit.monitor.events import ONSET_READINGS, Event, EventLog
from embedkit.monitor.evidence import Evidence, Memory
from embedkit.monitor.units import Units, with_rows
from embedkit.strategies.placement import Placement
from embedkit.strategies.placing_estimator import PlacingEstimator

_LARGEST = 1e100  # its square is finite


class Outcome(NamedTuple):
    """A batch's results, as in `Report`. With windows, only the rows that complete one are placed."""

    placed: Placement
    placed_values: Matrix
    placed_rows: np.ndarray
    alarm: np.ndarray
    alarm_score: np.ndarray
    cause: np.ndarray
    skipped: np.ndarray
    events: list[Event]


@storable("monitor_state")
@dataclass
class State:
    units: Units = field(default_factory=Units)
    alarms: np.ndarray = field(default_factory=lambda: np.zeros((0, COUNTERS)))
    log: EventLog = field(default_factory=EventLog)
    memory: Memory | None = None  # this and the windows belong to one model
    windows: WindowBuffer | None = None

    def check_stored(self) -> None:
        if self.alarms.shape[1:] != (COUNTERS,) or set(self.log.open) != set(self.alarms.nonzero()[0]):
            raise ValueError("the alarms do not agree with the open events")

    def adopt(self, model: PlacingEstimator) -> None:
        """Under another model the units' memory starts anew. Their clocks, alarms and events go on."""
        blank = Memory.blank(model.detector_)
        if self.memory is None or not self.memory.suits(blank):
            self.memory, self.windows = blank, model.windower() if hasattr(model, "windower") else None
            self.alarms[:, CAUSE] = np.where(self.alarms[:, PEAK] > 0, -1, 0)  # its columns may differ

    def events(self) -> list[Event]:
        held = [replace(event, peak=float(self.alarms[slot, PEAK])) for slot, event in self.log.open.items()]
        return sorted(self.log.closed + held, key=lambda event: event.number)

    def take(self, model: PlacingEstimator, batch: Batch, order: np.ndarray) -> Outcome:
        """Take in the batch's rows in the given order."""
        assert self.memory is not None and model.space_ is not None
        n, names = len(order), model.space_.columns or range(model.space_.n_features)
        # Placing can fail, so it comes before any change, unless windows must be cut first.
        placed = model._place_checked(batch.values) if self.windows is None else None
        slots = self.units.slots(batch.ids)
        self.alarms = with_rows(self.alarms, len(self.units.ids))
        arrivals = self.units.advance(slots, batch.times, order, ties=self.windows is not None)
        taken = order[arrivals.is_new[order]]

        values, placed_rows, judged = batch.values, np.arange(n), taken
        if placed is None:
            assert self.windows is not None
            values, last_samples = self.windows.push(batch.values[taken], slots[taken])
            placed_rows, judged = taken[last_samples], np.arange(len(last_samples))
            placed = model._place_checked(values)

        evidence = Evidence.blank(n)
        for block in slices(len(judged), BLOCK_ELEMENTS // len(names)):
            positions, rows = judged[block], placed_rows[judged[block]]
            readings = np.ascontiguousarray(dense(values[positions]), np.float64).clip(-_LARGEST, _LARGEST)
            found = self.memory.weigh(
                model.detector_, readings, placed.score[positions], slots[rows], arrivals.after_pause[rows]
            )
            for whole, part in zip(evidence, found, strict=True):
                whole[rows] = part
        alarms = hold(evidence.score, evidence.columns[:, 0], slots, taken, self.alarms)
        events = self._record(batch, taken, slots, arrivals.number, evidence, alarms, names)

        cause = np.array([*names, None], object)[alarms.cause]
        score = np.minimum(evidence.score, np.finfo(np.float32).max).astype(np.float32)
        return Outcome(placed, values, placed_rows, alarms.is_on, score, cause, ~arrivals.is_new, events)

    def _record(
        self,
        batch: Batch,
        taken: np.ndarray,
        slots: np.ndarray,
        numbers: np.ndarray,
        evidence: Evidence,
        alarms: Alarms,
        names: Sequence[str | int],
    ) -> list[Event]:
        """Bring the log up to date, and return the events that opened or closed."""
        events = []
        at_onset = (evidence.score > 1) & (alarms.length <= ONSET_READINGS)
        for row in taken[(at_onset | alarms.cleared | (evidence.kind == "stuck"))[taken]].tolist():
            slot, peak = int(slots[row]), float(alarms.peak[row])
            if alarms.cleared[row]:
                events.append(self.log.end(slot, batch.moment(row, numbers[row]), peak))
                continue
            if opens := slot not in self.log.open:
                start = batch.moment(row, numbers[row])
                self.log.begin(slot, self.units.ids[slot], start, peak, evidence.kind[row])
            shares = zip(evidence.columns[row].tolist(), evidence.shares[row].tolist(), strict=True)
            self.log.blame(slot, {names[j]: share for j, share in shares if j >= 0}, evidence.kind[row])
            if opens:
                events.append(self.log.open[slot])
        return events
