"""The nearest points to each query among chosen cells: the inner loop of dense neighbour search."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity.selection import LARGEST, finish_row, keep_smallest, unpack
from embedkit.core.codec import storable
from embedkit.core.device import chunk_elements
from embedkit.core.graph import starts_from
from embedkit.core.kernels import as_array, kernel, primitive
from embedkit.core.simd import LANES, at_most, load, lowest_bit, splat, store
from embedkit.core.threads import parallel_for, slices

_PANEL = 2 * LANES  # points whose coordinates are stored side by side
_BLOCK = 256  # queries that share their visits to cells
_TILE = 8  # panels that stay in the cache while a block's queries pass


class Neighbors(NamedTuple):
    """Each row's neighbours, nearest first. A missing one has index -1 and an infinite distance."""

    indices: Tensor  # (rows, k) int32
    distances: Tensor  # (rows, k) float32


@storable("cells")
@dataclass
class Cells:
    """Points in groups: cell `c` holds the rows `order[starts[c]:starts[c + 1]]`, in rising order."""

    points: Tensor  # (n, d) float32
    order: Tensor  # (n,) int64
    starts: Tensor  # (cells + 1,) int64

    def check_stored(self) -> None:
        n, _ = self.points.shape
        covered = self.starts[0] == 0 and self.starts[-1] == n and (self.starts.diff() >= 0).all()
        rows = self.order.shape == (n,) and self.order.min() >= 0 and self.order.max() < n
        if not (covered and rows and self.points.dtype == torch.float32 and self.points.sum().isfinite()):
            raise ValueError("the cells do not match their points")

    @classmethod
    def single(cls, points: Tensor) -> "Cells":
        n, device = len(points), points.device
        return cls(points, torch.arange(n, device=device), torch.tensor([0, n], device=device))

    @cached_property
    def panels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The kernel's layout: (panels, d, 16) coordinates, the row in each slot, each cell's first panel."""
        first_panels = starts_from((self.starts.diff() + _PANEL - 1) // _PANEL).numpy()
        d = self.points.shape[1]
        panels = torch.empty((first_panels[-1], d, _PANEL), dtype=torch.float32, device="cpu").numpy()
        rows = np.empty(len(panels) * _PANEL, np.int32)
        arrays = map(as_array, (self.points, self.order, self.starts))
        n_cells = len(first_panels) - 1
        parallel_for(n_cells, panels.size / n_cells, _pack, *arrays, first_panels, panels, rows)
        return panels, rows, first_panels

    def release(self) -> None:
        """Free the kernel's copy of the points until the next search."""
        self.__dict__.pop("panels", None)

    def __getstate__(self) -> dict[str, Tensor]:
        return {"points": self.points, "order": self.order, "starts": self.starts}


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


@kernel
def _scan_block(
    queries: Any, chosen: Any, skip: Any, probes: Any, panels: Any, rows: Any, first_panels: Any, k: int,
    keys: Any, counts: Any, limits: Any, limit_bits: Any, heads: Any, links: Any, visits: Any, active: Any,
    tile: Any, tile_bits: Any,
) -> None:  # fmt: skip
    """Leave each query's k smallest keys first in its row of `keys`, whatever the order of the visits."""
    m, n_probes = probes.shape
    d, room = queries.shape[1], len(keys) // m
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
                    # Direct differences: unlike a matrix product they are exact for near and equal rows.
                    a0 = b0 = a1 = b1 = a2 = b2 = a3 = b3 = splat(0.0)
                    offset = (tile_start + panel) * d * _PANEL
                    for axis in range(np.uint64(d)):
                        low, high = load(panels, offset), load(panels, offset + LANES)
                        offset += _PANEL
                        u, v = low - queries[r0, axis], high - queries[r0, axis]
                        a0, b0 = a0 + u * u, b0 + v * v
                        u, v = low - queries[r1, axis], high - queries[r1, axis]
                        a1, b1 = a1 + u * u, b1 + v * v
                        u, v = low - queries[r2, axis], high - queries[r2, axis]
                        a2, b2 = a2 + u * u, b2 + v * v
                        u, v = low - queries[r3, axis], high - queries[r3, axis]
                        a3, b3 = a3 + u * u, b3 + v * v
                    for member, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
                        store(tile, (member * _TILE + panel) * _PANEL, a)
                        store(tile, (member * _TILE + panel) * _PANEL + LANES, b)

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


def _scan_kernel(
    queries: Tensor, cells: Cells, probes: Tensor, k: int, skip: Tensor | None = None
) -> Neighbors:
    panels, rows, first_panels = cells.panels
    (m, n_probes), n_cells = probes.shape, len(first_panels) - 1
    points, wanted = as_array(queries), as_array(probes.int())
    own = np.full(m, -1, np.int32) if skip is None else as_array(skip.int())
    order = wanted[:, 0].argsort(kind="stable")  # queries of one cell want the same cells
    indices, distances = np.empty((m, k), np.int32), np.empty((m, k), np.float32)
    room = 2 * k + 65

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
                points, chosen, own[chosen], wanted[chosen], panels, rows, first_panels, k,
                keys[: size * room], np.zeros(size, np.int64), limits, limits.view(np.int32), heads, links,
                visits, active, tile, tile.view(np.int32),
            )  # fmt: skip
            indices[chosen], distances[chosen] = unpack(keys[: size * room].reshape(size, room)[:, :k])

    parallel_for(m, panels.size / n_cells * n_probes / 30 + 20 * k, scan_range)
    return Neighbors(torch.from_numpy(indices), torch.from_numpy(distances))


@primitive(_scan_kernel)
def scan(queries: Tensor, cells: Cells, probes: Tensor, k: int, skip: Tensor | None = None) -> Neighbors:
    """Each query's k nearest points, with squared distances, in the distinct cells of its row of `probes`.

    `skip` names for each query a row that is not to be returned: itself.
    """
    m, device, n_cells = len(queries), queries.device, len(cells.starts) - 1
    indices = torch.full((m, k), -1, dtype=torch.int32, device=device)
    distances = torch.full((m, k), torch.inf, dtype=queries.dtype, device=device)
    cell_of = torch.repeat_interleave(cells.starts.diff(), output_size=len(cells.order))
    budget = chunk_elements(device)
    for block in probes[:, 0].argsort(stable=True).split(max(1, min(4096, budget // n_cells))):
        wanted = torch.zeros((len(block), n_cells), dtype=torch.bool, device=device)
        wanted.scatter_(1, probes[block].long(), True)
        members = wanted.any(dim=0)[cell_of].nonzero()[:, 0]
        rows, by_row = cells.order[members].sort()
        # A product in float64, about the block's own centre, shortlists; direct differences then rank.
        centre = queries[block].median(dim=0).values.double()
        candidates = cells.points[rows].double() - centre
        norms, owners = candidates.square().sum(dim=1), cell_of[members[by_row]]
        shortlist = min(len(rows), k + 8)
        for part in slices(len(block), budget // max(1, len(rows), shortlist * queries.shape[1])):
            chosen = block[part]
            scores = torch.addmm(norms, queries[chosen].double() - centre, candidates.T, alpha=-2)
            scores.masked_fill_(~wanted[part][:, owners], torch.inf)
            if skip is not None:
                scores.masked_fill_(rows == skip[chosen, None], torch.inf)
            best, picks = scores.topk(shortlist, largest=False, sorted=False)
            picks, by_row = picks.sort(dim=1)
            exact = (cells.points[rows[picks]] - queries[chosen, None]).square().sum(dim=2)
            exact.masked_fill_(best.gather(1, by_row).isinf(), torch.inf)
            exact, rank = exact.sort(dim=1, stable=True)
            found = rows[picks.gather(1, rank)].masked_fill(exact.isinf(), -1)
            indices[chosen, : min(k, shortlist)] = found[:, :k].int()
            distances[chosen, : min(k, shortlist)] = exact[:, :k]
    return Neighbors(indices, distances)


def segment_neighbors(points: Tensor, starts: Tensor, k: int) -> Neighbors:
    """Exact neighbours, with squared distances, within each run of rows `starts[s]:starts[s + 1]`."""
    rows = torch.arange(len(points), device=points.device)
    segments = torch.repeat_interleave(starts.diff(), output_size=len(points))
    return scan(points, Cells(points, rows, starts), segments[:, None], k, rows)
