"""The CPU's scan of cells: distances in tiles of 4 queries by 16 points, and each query's nearest."""

from math import prod
from typing import Any

import numpy as np

from embedkit.affinity.neighbors.kernels.selection import LARGEST, finish_row, keep_smallest, unpack
from embedkit.core.kernels import inlined, kernel
from embedkit.core.simd import (
    LANES,
    add_pair_products,
    at_most,
    from_integers,
    load,
    lowest_bit,
    splat,
    store,
)
from embedkit.core.threads import parallel_for, slices

_PANEL = 2 * LANES  # points whose coordinates are stored side by side
_BLOCK = 256  # queries that share their visits to cells
_TILE = 8  # panels that stay in the cache while a block's queries pass


class PackedPoints:
    """Points cell by cell, 16 side by side. With `rounded`, they and their queries are quantized."""

    def __init__(
        self, points: np.ndarray, order: np.ndarray, starts: np.ndarray, rounded: bool = False
    ) -> None:
        self.rounded = rounded or None  # Numba leaves out the branch that a None rules out
        self.firsts = np.append(0, np.cumsum((np.diff(starts) + _PANEL - 1) // _PANEL))
        self.values = _aligned((self.firsts[-1], points.shape[1], _PANEL))
        self.rows = np.empty(len(self.values) * _PANEL, np.int32)
        n_cells = len(starts) - 1
        arrays = points, order, starts, self.firsts, self.values, self.rows
        parallel_for(n_cells, self.values.size / n_cells, _pack, *arrays)

    def nearest(
        self, queries: np.ndarray, probes: np.ndarray, k: int, skip: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `scan`, on arrays. A `skip` of -1 leaves nothing out."""
        (m, n_probes), n_cells, room = probes.shape, len(self.firsts) - 1, 2 * k + 65
        order = probes[:, 0].argsort(kind="stable")  # queries of one cell want the same cells
        indices, distances = np.empty((m, k), np.int32), np.empty((m, k), np.float32)

        def scan_range(start: int, stop: int) -> None:
            most = min(_BLOCK, stop - start)
            keys, links = np.empty(most * room, np.int64), np.empty((most * n_probes, 2), np.int32)
            heads, visits = np.full(n_cells, -1, np.int32), np.empty(n_cells, np.int32)
            active, tile = np.zeros(most + 4, np.int32), np.zeros(4 * _TILE * _PANEL, np.float32)
            for block in slices(stop - start, _BLOCK):
                chosen = order[start:stop][block]
                size = len(chosen)
                limits = np.full(size, LARGEST, np.float32)
                _scan_block(
                    queries, chosen, skip[chosen], probes[chosen], self.values, self.rows, self.firsts,
                    self.rounded, k, keys[: size * room], np.zeros(size, np.int64), limits,
                    limits.view(np.int32), heads, links, visits, active, tile, tile.view(np.int32),
                )  # fmt: skip
                indices[chosen], distances[chosen] = unpack(keys[: size * room].reshape(size, room)[:, :k])

        parallel_for(m, self.values.size / n_cells * n_probes / 30 + 20 * k, scan_range)
        return indices, distances


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Room that starts on a cache line. torch's does too, but lacks huge pages, and is slow to fill."""
    room = np.empty(prod(shape) + _PANEL, np.float32)
    return room[-room.ctypes.data // 4 % _PANEL :][: prod(shape)].reshape(shape)


@kernel
def _pack(
    first: int, last: int, points: Any, order: Any, starts: Any, first_panels: Any, panels: Any, rows: Any
) -> None:
    for cell in range(first, last):
        position = starts[cell]
        for slot in range(first_panels[cell] * _PANEL, first_panels[cell + 1] * _PANEL):
            row = order[position] if position < starts[cell + 1] else -1
            rows[slot] = row
            for axis in range(points.shape[1]):
                panels[slot // _PANEL, axis, slot % _PANEL] = points[row, axis] if row >= 0 else np.inf
            position += 1


@inlined
def _add_axis(sums: Any, coordinates: Any, query: Any, rounded: Any) -> Any:
    if rounded is None:
        # Direct differences: unlike a matrix product they are exact for near and equal rows.
        gaps = coordinates - query
        return sums + gaps * gaps
    return add_pair_products(sums, coordinates, query)


@inlined
def _from_products(sums: Any, query: Any, panels: Any, offset: int) -> Any:
    """Squared distances, or NaN for padding. A rounded row ends in its unit and its squared length."""
    unit, length = query
    products = from_integers(sums) * load(panels, offset) * unit
    return max(0.0, load(panels, offset + _PANEL) + length - 2.0 * products)


@inlined
def _fill_tile(queries: Any, four: Any, panels: Any, panel: int, rounded: Any, tile: Any, slot: int) -> None:
    """The squared distances of `four` queries to one panel's points."""
    (r0, r1, r2, r3), width = four, queries.shape[1]
    a0 = b0 = a1 = b1 = a2 = b2 = a3 = b3 = splat(0.0)
    offset = panel * width * _PANEL
    for axis in range(np.uint64(width if rounded is None else width - 2)):
        low, high = load(panels, offset), load(panels, offset + LANES)
        offset += _PANEL
        q0, q1, q2, q3 = queries[r0, axis], queries[r1, axis], queries[r2, axis], queries[r3, axis]
        a0, b0 = _add_axis(a0, low, q0, rounded), _add_axis(b0, high, q0, rounded)
        a1, b1 = _add_axis(a1, low, q1, rounded), _add_axis(b1, high, q1, rounded)
        a2, b2 = _add_axis(a2, low, q2, rounded), _add_axis(b2, high, q2, rounded)
        a3, b3 = _add_axis(a3, low, q3, rounded), _add_axis(b3, high, q3, rounded)
    for member, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
        if rounded is not None:
            query = queries[four[member], width - 2], queries[four[member], width - 1]
            a, b = _from_products(a, query, panels, offset), _from_products(b, query, panels, offset + LANES)
        store(tile, (member * _TILE + slot) * _PANEL, a)
        store(tile, (member * _TILE + slot) * _PANEL + LANES, b)


@kernel
def _scan_block(
    queries: Any, chosen: Any, skip: Any, probes: Any, panels: Any, rows: Any, first_panels: Any,
    rounded: Any, k: int, keys: Any, counts: Any, limits: Any, limit_bits: Any, heads: Any, links: Any,
    visits: Any, active: Any, tile: Any, tile_bits: Any,
) -> None:  # fmt: skip
    """Leave each query's k smallest keys first in its row of `keys`, whatever the order of the visits."""
    m, n_probes = probes.shape
    room = len(keys) // m
    # Chain the queries of each cell. Cells that are some query's nearest come first, and tighten the limits.
    n_visits = 0
    for rank in range(n_probes):
        for q in range(m):
            cell = probes[q, rank]
            if heads[cell] < 0:
                visits[n_visits] = cell
                n_visits += 1
            links[rank * m + q, 0] = heads[cell]
            links[rank * m + q, 1] = q
            heads[cell] = rank * m + q

    for visit in range(n_visits):
        cell = visits[visit]
        for tile_start in range(first_panels[cell], first_panels[cell + 1], _TILE):
            n_active, link = 0, heads[cell]
            while link >= 0:
                active[n_active] = links[link, 1]
                n_active += limits[links[link, 1]] > 0  # k exact copies cannot be beaten
                link = links[link, 0]
            for spare in range(4):
                active[n_active + spare] = active[0]
            n_panels = first_panels[cell + 1] - tile_start
            n_panels = _TILE if n_panels > _TILE else n_panels
            for group in range(0, n_active, 4):
                r0, r1 = np.uint64(chosen[active[group]]), np.uint64(chosen[active[group + 1]])
                r2, r3 = np.uint64(chosen[active[group + 2]]), np.uint64(chosen[active[group + 3]])
                for panel in range(n_panels):
                    _fill_tile(queries, (r0, r1, r2, r3), panels, tile_start + panel, rounded, tile, panel)

                for member in range(4 if group + 4 <= n_active else n_active - group):
                    q = active[group + member]
                    count, own = counts[q], skip[q]
                    for part in range(0, n_panels * _PANEL, 64):
                        base = member * _TILE * _PANEL + part
                        near = 0
                        for lane in range(0, 64, LANES):
                            near |= at_most(load(tile, base + lane), limits[q]) << lane
                        if n_panels * _PANEL - part < 64:
                            near &= (1 << (n_panels * _PANEL - part)) - 1
                        while near:
                            lane = lowest_bit(near)
                            near &= near - 1
                            row = rows[np.uint64(tile_start * _PANEL + part + lane)]
                            key = (np.int64(tile_bits[np.uint64(base + lane)]) << 32) | row
                            keys[np.uint64(q * room + count)] = key
                            count += row != own
                        if count > room - 65:
                            keep_smallest(keys, q * room, count, k)
                            count, limit_bits[q] = k, keys[q * room + k - 1] >> 32
                    counts[q] = count
        heads[cell] = -1

    for q in range(m):
        finish_row(keys, q * room, counts[q], k)
