"""The recent past of each unit, which the live page draws. Its size is fixed for each unit."""

import numpy as np

from embedkit.io.stream.answers import Answer
from embedkit.monitor.units import Units, with_rows

TRAIL_READINGS = 20
SCORED_READINGS = 500
_MOST_TRAILS = 300
_MOST_SERIES = 8
_SCORED = np.dtype([("time", "f8"), ("score", "f4"), ("alarm", "?")])


class History:
    """Ring buffers by slot, in which a reading's place is its number modulo their length."""

    def __init__(self, n_axes: int) -> None:
        self.units = Units()
        self.counts = np.zeros(0, np.int64)
        self.notes = np.zeros((0, 2), object)  # the latest reading's cause and missing columns
        self.points = np.zeros((0, TRAIL_READINGS, n_axes), np.float32)
        self.scored = np.zeros((0, SCORED_READINGS), _SCORED)

    def add(self, answer: Answer) -> None:
        batch, outcome = answer.batch, answer.outcome
        is_shown = np.isfinite(outcome.alarm_score[outcome.placed_rows])
        rows = outcome.placed_rows[is_shown]
        slots = self.units.slots([batch.ids[row] for row in rows.tolist()])
        self.counts, self.notes, self.points, self.scored = (
            with_rows(array, len(self.units.ids))
            for array in (self.counts, self.notes, self.points, self.scored)
        )
        number = self.units.advance(slots, None, np.arange(len(slots))).number
        points = outcome.placed.embedding[is_shown, : self.points.shape[2]]
        self.points[slots, number % TRAIL_READINGS, : points.shape[1]] = points
        place = slots, number % SCORED_READINGS
        self.scored["time"][place] = number if batch.times is None else batch.times[rows].clock
        self.scored["score"][place], self.scored["alarm"][place] = (
            outcome.alarm_score[rows],
            outcome.alarm[rows],
        )
        self.counts[slots] = number + 1
        for j, name in enumerate(("cause", "missing")):
            self.notes[slots, j] = answer.columns[name][answer.good[rows]] if name in answer.columns else None

    def view(self, picked: str | None) -> dict[str, object]:
        """Every unit's latest reading; trails and scores for the `picked` id and the most alarming."""
        slots = np.arange(len(self.units.ids))
        last = self.counts[slots] - 1
        latest = self.scored[slots, last % SCORED_READINGS]
        ranked = np.lexsort((-latest["score"], ~latest["alarm"]))
        chosen = [] if picked is None else self.units.find(picked)
        return {
            "ids": list(self.units.ids),
            "points": self.points[slots, last % TRAIL_READINGS].T.tolist(),
            "scores": latest["score"].tolist(),
            "alarms": latest["alarm"].tolist(),
            "causes": self.notes[slots, 0].tolist(),
            "missing": self.notes[slots, 1].tolist(),
            "trails": {
                slot: self._in_order(self.points, slot).T.tolist()
                for slot in chosen + ranked[:_MOST_TRAILS].tolist()
            },
            "series": {slot: self._series(slot) for slot in chosen or ranked[:_MOST_SERIES].tolist()},
        }

    def _series(self, slot: int) -> dict[str, list[float]]:
        scored = self._in_order(self.scored, slot)
        return {name: scored[name].tolist() for name in ("time", "score", "alarm")}

    def _in_order(self, rings: np.ndarray, slot: int) -> np.ndarray:
        count, length = self.counts[slot], rings.shape[1]
        return rings[slot, np.arange(max(0, count - length), count) % length]
