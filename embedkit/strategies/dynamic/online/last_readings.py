"""What is kept of each unit: all that an update needs to know of the past."""

import numpy as np

from embedkit.data.time.readings import stack_rows
from embedkit.data.time.timeline import id_keys
from embedkit.data.types import Matrix


class LastReadings:
    """Each unit's latest features, and named arrays with a row for it, such as its point and its time.

    A frame costs the same however many units have come and gone.
    """

    def __init__(self) -> None:
        self._slots: dict[str, int] = {}
        self._features: dict[int, Matrix] = {}
        self._fields: dict[str, np.ndarray] = {}  # with room for more units
        self._found = np.empty(0), np.empty(0, np.int64)  # the ids last looked up, and their slots

    def knows(self, ids: np.ndarray) -> np.ndarray:
        return self._find(ids) >= 0

    def recall(self, name: str, ids: np.ndarray, default: np.ndarray) -> np.ndarray:
        """The units' rows of a field. `default` stands in for unknown units: one row for all, or for each."""
        slots, field = self._find(ids), self._fields.get(name, default[:0])
        rows = np.empty((len(ids), *default.shape[1:]), np.result_type(field, default))
        rows[:] = default
        known = (slots >= 0) & (slots < len(field))
        rows[known] = field[slots[known]]
        return rows

    def features(self, ids: np.ndarray, default: Matrix) -> Matrix:
        slots = self._find(ids).tolist()
        return stack_rows([self._features[s] if s >= 0 else default[i : i + 1] for i, s in enumerate(slots)])

    def remember(self, ids: np.ndarray, features: Matrix | None = None, **fields: np.ndarray) -> None:
        slots = self._find(ids)
        if (is_new := slots < 0).any():
            slots[is_new] = [self._slots.setdefault(key, len(self._slots)) for key in id_keys(ids[is_new])]
        if features is not None:
            # Copies, since a view would keep its whole frame alive.
            self._features |= {
                slot: features[row : row + 1].copy() for row, slot in enumerate(slots.tolist())
            }
        for name, values in fields.items():
            field = self._with_room(self._fields.get(name, values[:0]), values)
            field[slots] = values
            self._fields[name] = field

    def to_arrays(self) -> dict[str, Matrix]:
        count = len(self._slots)
        features = stack_rows([self._features[slot] for slot in range(count)])
        fields = {name: field[:count] for name, field in self._fields.items()}
        return {"ids": np.array(list(self._slots)), "features": features, **fields}

    @classmethod
    def from_arrays(cls, ids: np.ndarray, features: Matrix, **fields: np.ndarray) -> "LastReadings":
        last_readings = cls()
        last_readings.remember(ids, features, **fields)
        return last_readings

    def _find(self, ids: np.ndarray) -> np.ndarray:
        """An update asks for the same units many times. `remember` fills in the result's new slots."""
        found = self._found
        if not (ids.dtype == found[0].dtype and np.array_equal(ids, found[0])):
            slots = np.array([self._slots.get(key, -1) for key in id_keys(ids)], np.int64)
            found = self._found = ids.copy(), slots
        return found[1]

    def _with_room(self, field: np.ndarray, values: np.ndarray) -> np.ndarray:
        dtype = np.result_type(field, values)
        if len(field) >= len(self._slots):
            return field.astype(dtype, copy=False)
        larger = np.zeros((max(len(self._slots), 2 * len(field)), *field.shape[1:]), dtype)
        larger[len(field) :], larger[: len(field)] = np.nan if dtype.kind == "f" else larger[-1], field
        return larger
