"""Every unit's latest reading: all that an update needs to know of the past."""

from typing import NamedTuple

import numpy as np

from embedkit.data.time.readings import stack_rows
from embedkit.data.types import Matrix


class Latest(NamedTuple):
    """Readings, one for each of some units."""

    features: Matrix
    points: np.ndarray
    times: np.ndarray


class LastReadings:
    """A dictionary by id, so that a frame costs the same however many units have come and gone."""

    def __init__(self, ids: np.ndarray, features: Matrix, points: np.ndarray, times: np.ndarray) -> None:
        self._by_id: dict[str, Latest] = {}
        self.remember(ids, Latest(features, points, times))

    def knows(self, ids: np.ndarray) -> np.ndarray:
        return np.array([key in self._by_id for key in _keys(ids)])

    def last_times(self, ids: np.ndarray, default: np.ndarray) -> np.ndarray:
        """`default` holds the one time that stands in for unknown units."""
        return np.concatenate([self._by_id[k].times if k in self._by_id else default for k in _keys(ids)])

    def remember(self, ids: np.ndarray, latest: Latest) -> None:
        for row, key in enumerate(_keys(ids)):
            self._by_id[key] = _row(latest, row)

    def recall(self, ids: np.ndarray, default: Latest) -> Latest:
        """The units' latest readings. An unknown unit gets its row of `default`."""
        return _stacked([self._by_id.get(key) or _row(default, row) for row, key in enumerate(_keys(ids))])

    def to_arrays(self) -> dict[str, Matrix]:
        return {"ids": np.array(list(self._by_id)), **_stacked(list(self._by_id.values()))._asdict()}


def _row(latest: Latest, row: int) -> Latest:
    # Copies, since a view would keep its whole frame alive.
    return Latest(*(field[row : row + 1].copy() for field in latest))


def _stacked(rows: list[Latest]) -> Latest:
    return Latest(*(stack_rows(list(field)) for field in zip(*rows, strict=True)))


def _keys(ids: np.ndarray) -> list[str]:
    """Ids as text, so that a unit read from a file as "7" is found again as 7, though never as "007"."""
    return [str(int(key) if isinstance(key, float) and key.is_integer() else key) for key in ids.tolist()]
