"""The CPU's scan of cells: distances from four queries to a panel of points at a time."""

from math import prod
from typing import Any

import numpy as np

from embedkit.affinity.neighbors.kernels.selection import (
    NO_LIMIT,
    TILE,
    finish,
    list_sizes,
    offer,
    shorten,
    tie_rank,
    write_nearest,
)
from embedkit.core.kernels import inlined, kernel
from embedkit.core.simd import WIDE, absolute, add_pair_products, from_integers, load_wide, splat_wide, store
from embedkit.core.threads import parallel_for, slices

NORMS = ("sqeuclidean", "manhattan", "chebyshev", "quantized")
_SQUARES, _SUM, _LARGEST, _QUANTIZED = range(len(NORMS))

_PANEL = 2 * WIDE  # points whose coordinates are stored side by side
_BLOCKS = (256, 1024)  # queries that share their visits to cells; the larger if those overflow the cache


class PackedPoints:
    """Points cell by cell, in panels. With the norm "quantized", they are rows of `QuantizedPoints`."""

    def __init__(self, points: np.ndarray, order: np.ndarray, starts: np.ndarray, norm: str) -> None:
        self.norm = (0,) * (1 + NORMS.index(norm))  # a tuple's length is a constant to the compiler
        first_panels = np.append(0, np.cumsum((np.diff(starts) + _PANEL - 1) // _PANEL))
        panels = _aligned((first_panels[-1], points.shape[1], _PANEL))
        self.arrays = first_panels, panels, np.empty(len(panels) * _PANEL, np.int32)
        self.cell_size = panels.size / (len(starts) - 1)
        parallel_for(len(starts) - 1, self.cell_size, _pack, points, order, starts, self.arrays)

    def nearest(
        self, queries: np.ndarray, probes: np.ndarray, k: int, skip: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `scan`, on arrays. A `skip` of -1 leaves nothing out."""
        m, n_probes = probes.shape
        order = probes[:, 0].argsort(kind="stable")  # queries of one cell want the same cells
        results = np.empty((m, k), np.int32), np.empty((m, k), np.float32)
        numbers_read = self.cell_size * n_probes

        def scan_range(start: int, stop: int) -> None:
            for block in slices(stop - start, _BLOCKS[int(numbers_read > 1 << 20)]):
                chosen = order[start:stop][block]
                keys = _scan_block(queries, chosen, probes, skip, self.arrays, self.norm, k + 1)
                write_nearest(keys, chosen, *results)

        parallel_for(m, numbers_read / 60 + 10 * k, scan_range)
        return results


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Room that starts on a cache line. torch's does too, but lacks huge pages, and is slow to fill."""
    room = np.empty(prod(shape) + _PANEL, np.float32)
    return room[-room.ctypes.data // 4 % _PANEL :][: prod(shape)].reshape(shape)


@kernel
def _pack(first: int, last: int, points: Any, order: Any, starts: Any, packed: Any) -> None:
    first_panels, panels, ranks = packed
    for cell in range(first, last):
        position = starts[cell]
        for slot in range(first_panels[cell] * _PANEL, first_panels[cell + 1] * _PANEL):
            row = order[position] if position < starts[cell + 1] else -1
            ranks[slot] = tie_rank(row)
            for axis in range(points.shape[1]):
                panels[slot // _PANEL, axis, slot % _PANEL] = points[row, axis] if row >= 0 else np.inf
            position += 1


@inlined
def _add_axis(sums: Any, coordinates: Any, query: Any, norm: int) -> Any:
    if norm == _QUANTIZED:
        return add_pair_products(sums, coordinates, query)
    gaps = (
        coordinates - query
    )  # unlike a matrix product, direct differences are exact for near and equal rows
    if norm == _SQUARES:
        return sums + gaps * gaps
    return sums + absolute(gaps) if norm == _SUM else max(absolute(gaps), sums)


@inlined
def _from_products(sums: Any, query: Any, panels: Any, offset: int) -> Any:
    """Squared distances, infinite for padding. A quantized row ends in its unit and its squared length."""
    products = from_integers(sums) * load_wide(panels, offset) * query[-2]
    return min(max(0.0, load_wide(panels, offset + _PANEL) + query[-1] - 2.0 * products), np.inf)


@inlined
def _fill_tile(queries: Any, panels: Any, panel: int, norm: int, tile: Any, column: int) -> None:
    """The distances of four queries to one panel's points, in the four rows of `tile` from `column` on."""
    (q0, q1, q2, q3), width = queries, panels.shape[1]
    a0 = b0 = a1 = b1 = a2 = b2 = a3 = b3 = splat_wide(0.0)
    offset = panel * width * _PANEL
    for axis in range(np.uint64(width - 2 if norm == _QUANTIZED else width)):
        low, high = load_wide(panels, offset), load_wide(panels, offset + WIDE)
        offset += _PANEL
        a0, b0 = _add_axis(a0, low, q0[axis], norm), _add_axis(b0, high, q0[axis], norm)
        a1, b1 = _add_axis(a1, low, q1[axis], norm), _add_axis(b1, high, q1[axis], norm)
        a2, b2 = _add_axis(a2, low, q2[axis], norm), _add_axis(b2, high, q2[axis], norm)
        a3, b3 = _add_axis(a3, low, q3[axis], norm), _add_axis(b3, high, q3[axis], norm)
    for member, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
        if norm == _QUANTIZED:
            a = _from_products(a, queries[member], panels, offset)
            b = _from_products(b, queries[member], panels, offset + WIDE)
        store(tile, member * TILE + column, a)
        store(tile, member * TILE + column + WIDE, b)


@inlined
def _scan_cell(
    queries: Any, chosen: Any, visitors: Any, packed: Any, cell: int, norm: int, k: int, lists: Any
) -> None:
    """Offer a cell's points to the lists of the queries that visit it."""
    (first_panels, panels, ranks), (keys, counts, limits, tile), last = packed, lists, len(visitors) - 1
    for first in range(first_panels[cell], first_panels[cell + 1], TILE // _PANEL):
        end = min(first + TILE // _PANEL, first_panels[cell + 1])
        for group in range(0, len(visitors), 4):
            four = (
                queries[chosen[visitors[group]]],
                queries[chosen[visitors[min(group + 1, last)]]],
                queries[chosen[visitors[min(group + 2, last)]]],
                queries[chosen[visitors[min(group + 3, last)]]],
            )
            for panel in range(first, end):
                _fill_tile(four, panels, panel, norm, tile, (panel - first) * _PANEL)
            for member in range(min(4, len(visitors) - group)):
                q = visitors[group + member]
                counts[q] = offer(
                    keys[q], counts[q], tile[member], ranks[first * _PANEL : end * _PANEL], limits[q]
                )
                if counts[q] > list_sizes(k)[1]:
                    counts[q], limits[q] = shorten(keys[q], counts[q], k)


@kernel
def _visits(probes: Any, chosen: Any, n_cells: int) -> Any:
    """The cells that these queries want, and for each in turn the queries that want it.

    Cells that are some query's nearest come first, since they lower the limits most.
    """
    places, n_visits = np.full(n_cells, -1, np.int32), 0
    cells, starts = np.empty(n_cells, np.int32), np.zeros(n_cells + 2, np.int32)
    for rank in range(probes.shape[1]):
        for row in chosen:
            cell = probes[row, rank]
            if places[cell] < 0:
                places[cell], cells[n_visits] = n_visits, cell
                n_visits += 1
            starts[places[cell] + 2] += 1
    for visit in range(n_visits):
        starts[visit + 2] += starts[visit + 1]
    visitors = np.empty(len(chosen) * probes.shape[1], np.int32)
    for q in range(len(chosen)):
        for cell in probes[chosen[q]]:
            visitors[starts[places[cell] + 1]] = q
            starts[places[cell] + 1] += 1
    return cells[:n_visits], starts, visitors


@kernel
def _scan_block(queries: Any, chosen: Any, probes: Any, skip: Any, packed: Any, norm: Any, k: int) -> Any:
    """For each chosen query, keys among which are its k smallest, whatever the order of the visits."""
    m, (most, _, room) = len(chosen), list_sizes(k)
    keys, counts = np.empty((m, room), np.int64), np.zeros(m, np.int64)
    lists = keys, counts, np.full(m, NO_LIMIT, np.int64), np.empty((4, TILE), np.float32)
    cells, starts, visitors = _visits(probes, chosen, len(packed[0]) - 1)
    for visit, cell in enumerate(cells):
        _scan_cell(
            queries,
            chosen,
            visitors[starts[visit] : starts[visit + 1]],
            packed,
            cell,
            len(norm) - 1,
            k,
            lists,
        )
    results = np.empty((m, most), np.int64)
    for q in range(m):
        finish(keys[q], counts[q], k, skip[chosen[q]], results[q])
    return results
