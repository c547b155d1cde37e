"""Neighbours of dense rows under every metric that is a norm of the difference between suitable points."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity.neighbors.distances import Params, distances_between
from embedkit.affinity.neighbors.indexes.base import NeighborIndex
from embedkit.affinity.neighbors.inverted_file import InvertedFile
from embedkit.affinity.neighbors.kernels.scan import POWERS, Neighbors, segment_neighbors
from embedkit.core.device import chunk_elements
from embedkit.core.graph import starts_from
from embedkit.core.modelfile.codec import storable
from embedkit.core.threads import parallel_map, slices
from embedkit.data.matrices import ANGULAR, bounded, dense, directions, robust_frame, sample_rows, unit_for
from embedkit.data.types import Matrix, Metric, is_sparse

_SQUARED = ("sqeuclidean", *ANGULAR)  # these are squared Euclidean distances between suitable points
_NORMS: dict[Metric, str] = {
    **dict.fromkeys(("euclidean", *_SQUARED), "sqeuclidean"),
    "manhattan": "manhattan",
    "chebyshev": "chebyshev",
}


@storable("dense_rows")
@dataclass
class DenseIndex(NeighborIndex):
    """Searches an inverted file of the centred or normalised rows, in multiples of `unit`."""

    metric: str
    centre: np.ndarray
    unit: float
    search: InvertedFile

    uses_blas = False
    batches_segments = quick_for_samples = True

    def __post_init__(self) -> None:
        self.n_rows, self.params = len(self.points), {}

    def check_stored(self) -> None:
        if self.centre.shape != (self.points.shape[1] - (self.metric in ANGULAR),):
            raise ValueError("the index does not match its points")
        if _NORMS.get(self.metric) != self.search.cells.norm:
            raise ValueError("the index does not match its metric")

    @classmethod
    def serves(cls, features: Matrix, metric: Metric, params: Params) -> bool:
        return metric in _NORMS and not params and not is_sparse(features)

    @classmethod
    def build(
        cls, features: Matrix, metric: Metric, params: Params, device: torch.device, exact: bool
    ) -> Self:
        metric = str(metric)
        if metric in ANGULAR:
            centre, unit = robust_frame(directions(features[sample_rows(len(features), 512)], metric))[0], 1.0
        else:
            centre, reach = robust_frame(features)
            unit = unit_for(reach)
        points = _embed(features, metric, centre, unit).to(device)
        return cls(metric, centre, unit, InvertedFile.build(points, _NORMS[metric], exact=exact))

    @property
    def points(self) -> Tensor:
        """The reference rows as the search sees them."""
        return self.search.cells.points

    @property
    def features(self) -> np.ndarray:
        return self.points.cpu().numpy()

    def indexed_rows(self, rows: slice | np.ndarray) -> np.ndarray:
        points = self.points[rows].cpu().numpy().astype(np.float64)
        if self.metric in ANGULAR:
            return np.asarray((points[:, :-1] * 2**0.5 + self.centre) * (points[:, -1:] == 0))
        return np.asarray(points * self.unit + self.centre)

    def query_width(self, features: Matrix) -> int:
        return self.points.shape[1]

    @property
    def is_euclidean(self) -> bool:
        return _NORMS[self.metric] == "sqeuclidean"

    @property
    def distance_unit(self) -> float:
        return self.unit * self.unit if self.metric in _SQUARED else self.unit

    @property
    def order(self) -> Tensor | None:
        return self.search.cells.order if self.search.centres else None

    def query(self, features: Matrix, k: int) -> Neighbors:
        queries = _embed(features, self.metric, self.centre, self.unit).to(self.points.device)
        return self._in_metric(self.search.query(queries, k))

    def own_neighbors(self, k: int, rows: Tensor | None = None) -> Neighbors:
        if rows is not None:
            rows = rows.to(self.points.device)
            return self._in_metric(self.search.query(self.points[rows], k, rows))
        found = self.search.query(self.points, k, torch.arange(self.n_rows, device=self.points.device))
        self.release()
        return self._in_metric(found)

    def release(self) -> None:
        self.search.release()
        vars(self).pop("_wide_points", None)

    def own_distances(self, rows: np.ndarray) -> np.ndarray:
        if not self.is_euclidean:
            return distances_between(self.features[rows], self.features, self.metric, {})
        points, norms = self._wide_points
        block = torch.addmm(norms, points[rows], points.T, alpha=-2).add_(norms[rows, None])
        return block.float().clamp_(min=0).cpu().numpy()

    def distances_among(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        own, power = self.points[rows].double(), POWERS[_NORMS[self.metric]]
        parts = slices(len(others), chunk_elements(own.device) // 4 // own.shape[1])
        blocks = [torch.cdist(own, self.points[others[part]].double(), power).float() for part in parts]
        return torch.cat(blocks, dim=1).cpu().numpy()

    @cached_property
    def _wide_points(self) -> tuple[Tensor, Tensor]:
        points = self.points.double()  # in float32 a matrix product would spoil small distances
        return points, points.square().sum(dim=1)

    def segment_neighbors(self, counts: Tensor, k: int) -> Neighbors:
        if len(counts) == 1:
            return self.own_neighbors(k)
        return self._in_metric(segment_neighbors(self.points, starts_from(counts), k, _NORMS[self.metric]))

    def _in_metric(self, found: Neighbors) -> Neighbors:
        if self.metric == "euclidean":
            found.distances.sqrt_()
        return found


def _embed(features: Matrix, metric: str, centre: np.ndarray, unit: float) -> Tensor:
    n, d = features.shape[0], len(centre)
    points = np.empty((n, d + (metric in ANGULAR)), np.float32)

    def fill(rows: slice) -> None:
        block = dense(features[rows])
        if metric in ANGULAR:
            # At length 1/√2 the squared distance is the metric. Rows without a direction get their own axis.
            block = directions(block, metric)
            points[rows] = np.column_stack([block - centre, ~block.any(axis=1)]) * 0.5**0.5
        else:
            block = block - centre
            points[rows] = bounded(block if unit == 1 else block / unit)

    parallel_map(fill, slices(n, (1 << 16) // d))
    return torch.from_numpy(points)
