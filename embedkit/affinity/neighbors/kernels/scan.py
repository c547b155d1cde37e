"""The nearest points to each query among chosen cells: the inner loop of dense neighbour search."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity.neighbors.kernels.quantized import QuantizedPoints, quantizing_pays
from embedkit.affinity.neighbors.kernels.selection import tie_rank
from embedkit.affinity.neighbors.kernels.tiles import PackedPoints
from embedkit.core.arguments import check_choice
from embedkit.core.device import chunk_elements
from embedkit.core.kernels import as_array, primitive
from embedkit.core.modelfile.codec import storable
from embedkit.core.tensors import column_medians
from embedkit.core.threads import slices

POWERS = {"sqeuclidean": 2, "manhattan": 1, "chebyshev": torch.inf}


class Neighbors(NamedTuple):
    """Each row's neighbours, nearest first. A missing one has index -1 and an infinite distance."""

    indices: Tensor  # (rows, k) int32
    distances: Tensor  # (rows, k) float32

    @classmethod
    def empty(cls, queries: Tensor, k: int) -> "Neighbors":
        """Room for the answers to these queries."""
        return cls(
            queries.new_empty((len(queries), k), dtype=torch.int32), queries.new_empty((len(queries), k))
        )


@storable("partition")
@dataclass
class Cells:
    """Points in groups: cell `c` holds the rows `order[starts[c]:starts[c + 1]]`."""

    points: Tensor  # (n, d) float32
    order: Tensor  # (n,) int64
    starts: Tensor  # (cells + 1,) int64
    norm: str = "sqeuclidean"  # or "manhattan" or "chebyshev"

    def check_stored(self) -> None:
        n, _ = self.points.shape
        covered = self.starts[0] == 0 and self.starts[-1] == n and (self.starts.diff() >= 0).all()
        rows = self.order.shape == (n,) and self.order.min() >= 0 and self.order.max() < n
        check_choice("norm", self.norm, POWERS)
        if not (covered and rows and self.points.dtype == torch.float32 and self.points.sum().isfinite()):
            raise ValueError("the cells do not match their points")

    @classmethod
    def single(cls, points: Tensor, norm: str) -> "Cells":
        n, device = len(points), points.device
        return cls(points, torch.arange(n, device=device), torch.tensor([0, n], device=device), norm)

    @cached_property
    def packed(self) -> PackedPoints:
        return PackedPoints(as_array(self.points), as_array(self.order), as_array(self.starts), self.norm)

    @cached_property
    def quantized(self) -> QuantizedPoints:
        return QuantizedPoints(*map(as_array, (self.points, self.order, self.starts)))

    def release(self) -> None:
        """Free the kernels' copies of the points until the next search."""
        for copy in ("packed", "quantized"):
            self.__dict__.pop(copy, None)

    def __getstate__(self) -> dict[str, Tensor | str]:
        return {"points": self.points, "order": self.order, "starts": self.starts, "norm": self.norm}


def _scan_kernel(
    queries: Tensor, cells: Cells, probes: Tensor, k: int, skip: Tensor | None = None, rough: bool = False
) -> Neighbors:
    (m, d), n_cells = queries.shape, len(cells.starts) - 1
    points, wanted = as_array(queries), as_array(probes.int())
    own = np.full(m, -1, np.int32) if skip is None else as_array(skip.int())
    if cells.norm == "sqeuclidean" and quantizing_pays(
        d, len(cells.order) / n_cells * probes.shape[1], k, rough
    ):
        indices, distances, doubts = cells.quantized.nearest(points, wanted, k, own, rough)
        if len(doubts):
            indices[doubts], distances[doubts] = cells.packed.nearest(
                points[doubts], wanted[doubts], k, own[doubts]
            )
    else:
        indices, distances = cells.packed.nearest(points, wanted, k, own)
    return Neighbors(torch.from_numpy(indices), torch.from_numpy(distances))


@primitive(_scan_kernel)
def scan(
    queries: Tensor, cells: Cells, probes: Tensor, k: int, skip: Tensor | None = None, rough: bool = False
) -> Neighbors:
    """Each query's k nearest points, by the cells' norm, in the distinct cells of its row of `probes`.

    `skip` names for each query a row that is not to be returned: itself. With `rough`, distances may be
    off by 1e-4 of their size.
    """
    m, device, n_cells = len(queries), queries.device, len(cells.starts) - 1
    indices = torch.full((m, k), -1, dtype=torch.int32, device=device)
    distances = torch.full((m, k), torch.inf, dtype=queries.dtype, device=device)
    cell_of = torch.repeat_interleave(cells.starts.diff(), output_size=len(cells.order))
    budget, power = chunk_elements(device), POWERS[cells.norm]
    for block in probes[:, 0].argsort(stable=True).split(max(1, min(4096, budget // n_cells))):
        wanted = torch.zeros((len(block), n_cells), dtype=torch.bool, device=device)
        wanted.scatter_(1, probes[block].long(), True)
        members = wanted.any(dim=0)[cell_of].nonzero()[:, 0]
        members = members[tie_rank(cells.order[members]).argsort()]
        rows = cells.order[members]
        # A product in float64, about the block's own centre, shortlists; direct differences then rank.
        centre = column_medians(queries[block]).double()
        candidates = cells.points[rows].double() - centre
        norms, owners = candidates.square().sum(dim=1), cell_of[members]
        shortlist = min(len(rows), k + 8)
        for part in slices(len(block), budget // max(1, len(rows), shortlist * queries.shape[1])):
            chosen = block[part]
            centred = queries[chosen].double() - centre
            if power == 2:
                scores = torch.addmm(norms, centred, candidates.T, alpha=-2)
            else:
                scores = torch.cdist(centred, candidates, power)
            scores.masked_fill_(~wanted[part][:, owners], torch.inf)
            if skip is not None:
                scores.masked_fill_(rows == skip[chosen, None], torch.inf)
            best, picks = scores.topk(shortlist, largest=False, sorted=False)
            picks, by_tie = picks.sort(dim=1)
            gaps = cells.points[rows[picks]] - queries[chosen, None]
            exact = gaps.square().sum(dim=2) if power == 2 else gaps.norm(power, dim=2)
            exact.masked_fill_(best.gather(1, by_tie).isinf(), torch.inf)
            exact, rank = exact.sort(dim=1, stable=True)
            found = rows[picks.gather(1, rank)].masked_fill(exact.isinf(), -1)
            indices[chosen, : min(k, shortlist)] = found[:, :k].int()
            distances[chosen, : min(k, shortlist)] = exact[:, :k]
    return Neighbors(indices, distances)


def segment_neighbors(points: Tensor, starts: Tensor, k: int, norm: str) -> Neighbors:
    """Exact neighbours within each run of rows `starts[s]:starts[s + 1]`."""
    rows = torch.arange(len(points), device=points.device)
    segments = torch.repeat_interleave(starts.diff(), output_size=len(points))
    return scan(points, Cells(points, rows, starts, norm), segments[:, None], k, rows)
