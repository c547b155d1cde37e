"""Neighbour indexes for every metric, behind one interface."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity.neighbors.indexes.pairwise import PairwiseIndex
from embedkit.affinity.neighbors.inverted_file import CellSearch
from embedkit.affinity.neighbors.kernels.scan import Neighbors, segment_neighbors
from embedkit.core.device import CPU
from embedkit.core.modelfile.codec import storable
from embedkit.core.threads import parallel_map, slices
from embedkit.data.matrices import ANGULAR, bounded, dense, directions, robust_frame, sample_rows, unit_for
from embedkit.data.types import Matrix, Metric, MetricParams, is_sparse

_SQUARED = ("sqeuclidean", *ANGULAR)  # these are squared Euclidean distances between suitable points
_ALIASES = {"l2": "euclidean", "nan_euclidean": "euclidean", "minkowski": "euclidean"}


@storable("euclidean_rows")
@dataclass
class DenseIndex:
    """Serves every metric that is Euclidean distance between centred or normalised rows.

    Points are in multiples of `unit`, which is 1 unless the data's scale is too extreme for float32.
    """

    metric: str
    centre: np.ndarray
    unit: float
    search: CellSearch

    def check_stored(self) -> None:
        if self.centre.shape != (self.points.shape[1] - (self.metric in ANGULAR),):
            raise ValueError("the index does not match its points")

    @classmethod
    def build(cls, features: np.ndarray, metric: str, device: torch.device, exact: bool) -> "DenseIndex":
        if metric in ANGULAR:
            centre, unit = robust_frame(directions(features[sample_rows(len(features), 512)], metric))[0], 1.0
        else:
            centre, reach = robust_frame(features)
            unit = unit_for(reach)
        points = _embed(features, metric, centre, unit).to(device)
        return cls(metric, centre, unit, CellSearch.build(points, exact=exact))

    @property
    def points(self) -> Tensor:
        """The reference rows as the search sees them."""
        return self.search.cells.points

    @property
    def n_rows(self) -> int:
        return len(self.points)

    @property
    def distance_unit(self) -> float:
        """What a reported distance of 1 is in the metric."""
        return self.unit * self.unit if self.metric in _SQUARED else self.unit

    @property
    def order(self) -> Tensor | None:
        """An order of the rows that keeps neighbours close, if the index knows one."""
        return self.search.cells.order if self.search.centres else None

    def query(self, features: Matrix, k: int) -> Neighbors:
        """The k nearest reference rows to each new row."""
        queries = _embed(features, self.metric, self.centre, self.unit).to(self.points.device)
        return self._in_metric(self.search.query(queries, k))

    def own_neighbors(self, k: int, rows: Tensor | None = None) -> Neighbors:
        """The k nearest other rows to every reference row, or to those in `rows`."""
        if rows is not None:
            rows = rows.to(self.points.device)
            return self._in_metric(self.search.query(self.points[rows], k, rows))
        found = self.search.query(self.points, k, torch.arange(self.n_rows, device=self.points.device))
        self.search.release()
        return self._in_metric(found)

    def own_distances(self, rows: np.ndarray) -> np.ndarray:
        """Squared distances between `points`, which rank as the metric's do: from those in `rows` to all."""
        points, norms = self._wide_points
        block = torch.addmm(norms, points[rows], points.T, alpha=-2).add_(norms[rows, None])
        return block.float().clamp_(min=0).cpu().numpy()

    @cached_property
    def _wide_points(self) -> tuple[Tensor, Tensor]:
        points = self.points.double()  # in float32 a matrix product would spoil small distances
        return points, points.square().sum(dim=1)

    def segment_neighbors(self, starts: Tensor, k: int) -> Neighbors:
        """The k nearest other rows to every row, within its own run `starts[s]:starts[s + 1]`."""
        return self._in_metric(segment_neighbors(self.points, starts, k))

    def _in_metric(self, found: Neighbors) -> Neighbors:
        if self.metric not in _SQUARED:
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


NeighborIndex = DenseIndex | PairwiseIndex


def build_index(
    features: Matrix,
    metric: Metric = "euclidean",
    metric_params: MetricParams = None,
    device: torch.device = CPU,
    *,
    exact: bool = False,
) -> NeighborIndex:
    """The quickest index that serves `metric` on these checked rows. `exact` forbids approximation."""
    if not (metric_params is None or isinstance(metric_params, dict)):
        raise ValueError(f"metric_params must be a dict or None; got {metric_params!r}.")
    params = dict(metric_params or {})
    if isinstance(metric, str) and (not params or (metric == "minkowski" and params == {"p": 2})):
        metric, params = _ALIASES.get(metric, metric), {}
        if metric in ("euclidean", *_SQUARED) and not is_sparse(features):
            return DenseIndex.build(features, metric, device, exact)
    return PairwiseIndex.build(features, metric, params, device, exact)
