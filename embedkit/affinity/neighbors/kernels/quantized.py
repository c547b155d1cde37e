"""Scanning wide rows in 16-bit integers, which is several times quicker and gives the same neighbours.

Each row is rounded at a scale of its own. The points that are nearest by that measure are ranked again by
direct differences, and the answer is certain if rounding cannot have kept a nearer point off the list.

A search that is approximate anyway may be `rough`: where rounding moves a query's distances by less than
about 1e-4 of their size, they are not ranked again.
"""

from typing import Any

import numpy as np

from embedkit.affinity.neighbors.kernels.selection import EMPTY, key_of, write_nearest
from embedkit.affinity.neighbors.kernels.tiles import PackedPoints
from embedkit.core.kernels import inlined, kernel
from embedkit.core.simd import LANES, keep_first, load, splat, total
from embedkit.core.threads import parallel_for, slices
from embedkit.data.matrices import sample_rows

_RADIUS = 32_000  # the length of a rounded row: coordinates fit int16, and products int32
_FLOAT_ERROR = 2e-6  # of a squared distance put together from products, relative to its terms
_ROUGH_ENOUGH = 64  # a query's squared length over its least squared distance
_BLOCK = 256


def _length(k: int) -> int:
    return k + 4 + k // 8


def quantizing_pays(n_columns: int, n_candidates: float, k: int, rough: bool) -> bool:
    """Whether the quicker scan makes up for ranking twice. It must not depend on the number of queries."""
    saving = n_candidates * (n_columns - (16 if rough else 32))
    return n_columns >= 32 and n_candidates >= 4 * _length(k) and saving >= (15_000 if rough else 100_000)


class QuantizedPoints:
    def __init__(self, points: np.ndarray, order: np.ndarray, starts: np.ndarray) -> None:
        self.points, self.centre = points, np.median(points[sample_rows(len(points), 128)], axis=0)
        self.packed = PackedPoints(self._rounded(points), order, starts, "quantized")

    def _rounded(self, rows: np.ndarray) -> np.ndarray:
        """Two int16 coordinates in the bits of each float32, then their unit and the squared length."""
        n, d = rows.shape
        packed = np.zeros((n, (d + 1) // 2 + 2), np.float32)
        parallel_for(n, d / 2, _round_rows, rows, self.centre, packed, packed.view(np.int16))
        return packed

    def nearest(
        self, queries: np.ndarray, probes: np.ndarray, k: int, skip: np.ndarray, rough: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `PackedPoints.nearest`, and the queries whose answers are in doubt."""
        rounded, d = self._rounded(queries), queries.shape[1]
        listed, estimates = self.packed.nearest(rounded, probes, _length(k), skip)
        indices, distances = listed[:, :k].copy(), estimates[:, :k].copy()
        order = np.flatnonzero((rounded[:, -1] >= _ROUGH_ENOUGH * estimates[:, 0]) | (not rough))
        order = order[probes[order, 0].argsort(kind="stable")]  # queries of one cell list the same points

        def rank(start: int, stop: int) -> None:
            for block in slices(stop - start, _BLOCK):
                chosen = order[start:stop][block]
                keys = np.empty((len(chosen), listed.shape[1]), np.int64)
                _measure(queries, chosen, listed, self.points, keys)
                write_nearest(keys, chosen, indices, distances)

        parallel_for(len(order), listed.shape[1] * (10 + d / 8), rank)
        kth = np.sqrt(distances[order, -1], dtype=np.float64)
        # Of a query and a nearer point together.
        lengths = 2 * np.sqrt(rounded[order, -1], dtype=np.float64) + kth
        most = (kth + lengths * (d**0.5 / 2 / _RADIUS)) ** 2 + _FLOAT_ERROR * lengths**2
        return indices, distances, order[~(estimates[order, -1] > most)]


@kernel
def _round_rows(start: int, stop: int, rows: Any, centre: Any, packed: Any, halves: Any) -> None:
    d = rows.shape[1]
    for i in range(start, stop):
        unit = max(np.sqrt(_squared_distance(rows, i, centre, 0, d)), np.float32(1e-15)) / np.float32(_RADIUS)
        factor, length = np.float32(1) / unit, np.int32(0)
        for axis in range(d):
            halves[i, axis] = whole = np.int32(np.rint((rows[i, axis] - centre[axis]) * factor))
            length += whole * whole
        packed[i, -2], packed[i, -1] = unit, length * np.float64(unit) ** 2


@kernel
def _measure(queries: Any, chosen: Any, listed: Any, points: Any, keys: Any) -> None:
    for position, q in enumerate(chosen):
        for slot in range(listed.shape[1]):
            row = listed[q, slot]
            squared = _squared_distance(queries, q, points, max(row, 0), points.shape[1])
            keys[position, slot] = key_of(squared, row) if row >= 0 else EMPTY


@inlined
def _squared_distance(first: Any, i: int, second: Any, j: int, d: int) -> Any:
    even = odd = splat(0.0)
    whole = d - d % (2 * LANES)
    for axis in range(0, whole, 2 * LANES):
        u = load(first, i * d + axis) - load(second, j * d + axis)
        v = load(first, i * d + axis + LANES) - load(second, j * d + axis + LANES)
        even, odd = even + u * u, odd + v * v
    for axis in range(d - 2 * LANES, d if whole < d else 0, LANES):  # the last 16, less those already counted
        u = load(first, i * d + axis) - load(second, j * d + axis)
        u = u - keep_first(u, whole - axis)
        even += u * u
    return total(even + odd)
