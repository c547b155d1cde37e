"""Every unit's latest reading: all that an update needs to know of the past."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from embedkit.data.time.readings import stack_rows
from embedkit.data.types import Matrix


class Latest(NamedTuple):
    """The latest readings of some rows' units. Where a unit is not `known`, the row stands in for itself."""

    known: np.ndarray
    features: Matrix
    points: np.ndarray
    times: np.ndarray


@dataclass
class LastReadings:
    """A dictionary by id, so that a frame costs the same however many units have come and gone."""

    readings: dict[str, tuple[Matrix, np.ndarray, Any]]

    def knows(self, ids: np.ndarray) -> np.ndarray:
        return np.array([key in self.readings for key in _keys(ids)])

    def last_times(self, ids: np.ndarray, default: Any) -> np.ndarray:
        return np.array([self.readings[key][2] if key in self.readings else default for key in _keys(ids)])

    def remember(self, ids: np.ndarray, features: Matrix, points: np.ndarray, times: np.ndarray) -> None:
        # Copies, since a view would keep its whole frame alive.
        for row, key in enumerate(_keys(ids)):
            self.readings[key] = features[row : row + 1].copy(), points[row].copy(), times[row]

    def recall(self, ids: np.ndarray, features: Matrix, times: np.ndarray, n_components: int) -> Latest:
        found = [self.readings.get(key) for key in _keys(ids)]
        nowhere = np.zeros(n_components, np.float32)
        rows, points, moments = zip(
            *(reading or (features[row : row + 1], nowhere, times[row]) for row, reading in enumerate(found)),
            strict=True,
        )
        known = np.array([reading is not None for reading in found])
        return Latest(known, stack_rows(list(rows)), np.array(points), np.array(moments))

    def to_arrays(self) -> dict[str, Matrix]:
        rows, points, times = zip(*self.readings.values(), strict=True)
        ids, features = np.array(list(self.readings)), stack_rows(list(rows))
        return {"ids": ids, "features": features, "points": np.array(points), "times": np.array(times)}

    @classmethod
    def from_arrays(
        cls, ids: np.ndarray, features: Matrix, points: np.ndarray, times: np.ndarray
    ) -> "LastReadings":
        last_readings = cls({})
        last_readings.remember(ids, features, points, times)
        return last_readings


def _keys(ids: np.ndarray) -> list[str]:
    """Ids as text, so that a unit read from a file as "7" is found again as 7, though never as "007"."""
    return [str(int(key) if isinstance(key, float) and key.is_integer() else key) for key in ids.tolist()]
