"""Neighbour search over k-means cells, as wide as its own measured recall demands."""

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity.kmeans import lloyd
from embedkit.affinity.neighbors.copies import with_few_copies
from embedkit.affinity.neighbors.kernels.scan import Cells, Neighbors, scan
from embedkit.affinity.neighbors.recall import RECALL, RECALL_SAMPLE, hits, recall_is_enough
from embedkit.core.graph import inverse_permutation, starts_from
from embedkit.core.modelfile.codec import storable
from embedkit.core.threads import slices
from embedkit.data.matrices import sample_rows
from embedkit.forces.centroid_tree import spatial_order

EXACT_ROWS = 4096  # up to here, comparing all pairs is as quick as building cells
_EXACT_CENTRES = 1024
_CENTRE_RECALL = 0.98  # a missed centre costs a whole cell
_CELL_SIZES = (96, 160)  # at 100,000 rows and at a million
_TRAINING_ROWS_PER_CELL = 32
_KMEANS_ROUNDS = 3
_PROBE_ELEMENTS = 1 << 25


@storable("inverted_file")
@dataclass
class InvertedFile:
    """Searches the cells whose centres are nearest to a query.

    A query's answer depends on that query alone, never on its batch.
    """

    cells: Cells
    centres: "InvertedFile | None" = None  # None when the search is exact
    widths: dict[int, int] = field(default_factory=dict)  # cells to search, by number of neighbours
    recall: float = RECALL  # that the widths must reach

    def check_stored(self) -> None:
        shape = len(self.cells.starts) - 1, self.cells.points.shape[1]
        widths_fit = all(0 <= width <= shape[0] for width in self.widths.values())
        if not widths_fit or (self.centres and self.centres.cells.points.shape != shape):
            raise ValueError("the cells do not match their centres")

    @classmethod
    def build(cls, points: Tensor, norm: str = "sqeuclidean", *, exact: bool = False) -> "InvertedFile":
        if exact or len(points) <= EXACT_ROWS:
            return cls(Cells.single(points, norm))
        return cls._clustered(points, norm, RECALL)

    @classmethod
    def _clustered(cls, points: Tensor, norm: str, recall: float) -> "InvertedFile":
        n_cells = int(len(points) / np.interp(np.log10(len(points)), [5, 6], _CELL_SIZES))
        training = points[_sample(points, n_cells * _TRAINING_ROWS_PER_CELL)]
        centres, _ = lloyd(
            training[_sample(training, n_cells)],
            [training] * _KMEANS_ROUNDS,
            lambda rows, centres: cls._of_centres(centres, norm)._nearest(rows),
            torch.float32,
        )
        # Numbered so that near cells are near in memory, which every later pass over P gains from.
        centres = centres[spatial_order(centres)]
        search = cls._of_centres(centres, norm)
        search.cells = replace(
            search.cells, points=centres[search.cells.order], order=search.cells.order.sort().values
        )
        order, counts = search._group(points)
        return cls(Cells(points, order, starts_from(counts), norm), search, recall=recall)

    @classmethod
    def _of_centres(cls, centres: Tensor, norm: str) -> "InvertedFile":
        if len(centres) <= _EXACT_CENTRES:
            return cls(Cells.single(centres, norm))
        return cls._clustered(centres, norm, _CENTRE_RECALL)

    def _nearest(self, points: Tensor) -> Tensor:
        return self.query(points, 1, rough=True).indices[:, 0]

    def _group(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The rows by their nearest centre and then by the next nearest, and each centre's count."""
        nearest, second = self.query(points, 2, rough=True).indices.long().T
        n_centres = len(self.cells.points)
        return (nearest * (n_centres + 1) + second).argsort(stable=True), torch.bincount(
            nearest, minlength=n_centres
        )

    def query(self, queries: Tensor, k: int, skip: Tensor | None = None, rough: bool = False) -> Neighbors:
        """The k nearest points to each query, but for its row in `skip`. `rough` is as in `scan`."""
        if not len(queries):
            return Neighbors.empty(queries, k)
        width = self._width(k)
        found = self._search(queries, k, skip, width, rough or width > 0)
        if width and int(found.indices.min()) < 0:
            short = (found.indices[:, -1] < 0).nonzero()[:, 0]
            repair = self._search(queries[short], k, None if skip is None else skip[short], 0)
            found.indices[short], found.distances[short] = repair
        return found

    def _search(
        self, queries: Tensor, k: int, skip: Tensor | None, width: int, rough: bool = False
    ) -> Neighbors:
        """Search `width` cells for each query, or all of them if that is 0."""
        n_cells = len(self.cells.starts) - 1
        parts = slices(len(queries), _PROBE_ELEMENTS // (width or n_cells))
        if len(parts) > 1:
            found = Neighbors.empty(queries, k)
            # Taken cell by cell, a part's queries still share their visits.
            order = torch.arange(len(queries), device=queries.device)
            if self.centres:
                order, _ = self.centres._group(queries)
            for rows in (order[part] for part in parts):
                piece = self._search(queries[rows], k, None if skip is None else skip[rows], width, rough)
                found.indices[rows], found.distances[rows] = piece
            return found
        if self.centres and width:
            probes = self.centres.query(queries, width, rough=True).indices
        else:
            probes = torch.arange(n_cells, dtype=torch.int32, device=queries.device).expand(len(queries), -1)
        return scan(queries, self._cells_for(k), probes, k, skip, rough)

    def _cells_for(self, k: int) -> Cells:
        if self.centres is None:
            return self.cells
        if (cells := self._trimmed.get(k)) is None:
            cells = self._trimmed[k] = with_few_copies(self.cells, k + 1)  # one may be the query itself
        return cells

    @cached_property
    def _trimmed(self) -> dict[int, Cells]:
        return {}

    def release(self) -> None:
        """Free the kernel's copies of the points until the next search."""
        self._trimmed.clear()
        self.cells.release()

    def _width(self, k: int) -> int:
        if self.centres is None:
            return 0
        if k not in self.widths:
            self.widths[k] = self._measure_width(k)
        return self.widths[k]

    def _measure_width(self, k: int) -> int:
        """About the fewest cells in which a sample of the points finds enough of its true neighbours."""
        points, n_cells = self.cells.points, len(self.cells.starts) - 1
        if 8 * k > len(points):
            return 0
        rows = _sample(points, RECALL_SAMPLE)
        truth = self._search(points[rows], k, rows, 0)
        width = max(3 + 2 * k * n_cells // len(points), self._least_width(points[rows], truth))
        while 2 * width < n_cells:  # beyond that, all cells cost little more
            found = self._search(points[rows], k, rows, width)
            if recall_is_enough(hits(found.distances, truth.distances), self.recall):
                return width
            width += 1 + width // 16
        return 0

    def _least_width(self, queries: Tensor, truth: Neighbors) -> int:
        """How many cells it takes to hold enough true neighbours, if those tied for last place are free."""
        assert self.centres is not None
        n_cells = len(self.cells.starts) - 1
        cell_of = torch.searchsorted(self.cells.starts, inverse_permutation(self.cells.order), right=True) - 1
        probes = self.centres._search(queries, n_cells // 2, None, 0).indices.long()
        places = torch.arange(n_cells // 2, device=queries.device).expand_as(probes)
        needed = probes.new_full((len(queries), n_cells), n_cells).scatter_(1, probes, places)
        needed = needed.gather(1, cell_of[truth.indices]) * (truth.distances < truth.distances[:, -1:])
        return bisect_left(
            range(n_cells), True, key=lambda width: recall_is_enough(needed < width, self.recall)
        )


def _sample(points: Tensor, size: int) -> Tensor:
    return torch.as_tensor(sample_rows(len(points), size), device=points.device)
