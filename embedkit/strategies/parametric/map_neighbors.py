"""The training rows that are nearest on the map. A k-d tree's call would take as long as the network does."""

from typing import Any

import numpy as np

from embedkit.core.kernels import kernel
from embedkit.core.seeds import generator
from embedkit.core.threads import parallel_for


class MapNeighbors:
    """An exact search that sweeps outwards from a query along the map's widest axis."""

    def __init__(self, points: np.ndarray) -> None:
        self._axis = int(points.std(axis=0).argmax())
        shuffled = generator(0, "ties").permutation(len(points))  # ties must not go by the rows' order
        self._order = shuffled[np.argsort(points[shuffled, self._axis], kind="stable")]
        self._points = np.ascontiguousarray(points[self._order], np.float32)

    def query(self, queries: np.ndarray, k: int) -> np.ndarray:
        """(m, k) positions, nearest first, for float32 queries."""
        if queries.shape[1] != self._points.shape[1]:  # a model file's arrays may not agree
            raise ValueError("The map and the network have different dimensions.")
        found, row_ns = np.empty((len(queries), k), np.int64), 5 * len(self._order) ** 0.5
        arguments = queries, self._points, self._order, self._axis, found
        if len(queries) == 1:
            _sweep(0, 1, *arguments)
        else:
            parallel_for(len(queries), row_ns, _sweep, *arguments)
        return found


@kernel
def _sweep(start: int, stop: int, queries: Any, points: Any, order: Any, axis: int, found: Any) -> None:
    k, keys = found.shape[1], points[:, axis]
    nearness = np.empty(k)
    for row in range(start, stop):
        key = np.float64(queries[row, axis])
        middle = int(np.searchsorted(keys, key))
        found[row], nearness[:] = 0, np.inf
        right, left = middle, middle - 1
        while right < len(keys) or left >= 0:
            for point in (right, left):
                if 0 <= point < len(keys):
                    squared = 0.0
                    for i in range(points.shape[1]):
                        squared += (np.float64(points[point, i]) - queries[row, i]) ** 2
                    if squared < nearness[k - 1]:
                        at = k - 1
                        while at and squared < nearness[at - 1]:
                            found[row, at], nearness[at] = found[row, at - 1], nearness[at - 1]
                            at -= 1
                        found[row, at], nearness[at] = order[point], squared
            # A side ends where the one axis alone is too far.
            right = right + 1 if right < len(keys) and (keys[right] - key) ** 2 < nearness[-1] else len(keys)
            left = left - 1 if left >= 0 and (keys[left] - key) ** 2 < nearness[-1] else -1
