"""What every neighbour index offers."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity.neighbors.distances import Params
from embedkit.affinity.neighbors.kernels.scan import Neighbors
from embedkit.data.types import Matrix, Metric


class NeighborIndex(ABC):
    """Reference rows, ready to be searched under one metric.

    Distances are in multiples of `distance_unit`, which is 1 unless their scale is too extreme for float32.
    """

    metric: Metric
    params: Params  # with those that were estimated from the rows
    n_rows: int
    unit: float

    precomputed: ClassVar[bool] = False  # its rows are distances, not features
    uses_blas: ClassVar[bool] = True  # a query may start BLAS's threads
    batches_segments: ClassVar[bool] = False  # `segment_neighbors` takes more than one segment
    quick_for_samples: ClassVar[bool] = False  # chosen rows are not compared with all others

    @classmethod
    @abstractmethod
    def serves(cls, features: Matrix, metric: Metric, params: Params) -> bool:
        """Whether `build` takes these."""

    @classmethod
    @abstractmethod
    def build(
        cls, features: Matrix, metric: Metric, params: Params, device: torch.device, exact: bool
    ) -> Self:
        """The index of `features`. `exact` forbids approximation."""

    @abstractmethod
    def query(self, features: Matrix, k: int) -> Neighbors:
        """The k nearest reference rows to each new row."""

    @abstractmethod
    def own_neighbors(self, k: int, rows: Tensor | None = None) -> Neighbors:
        """The k nearest other rows to every reference row, or to those in `rows`."""

    @abstractmethod
    def own_distances(self, rows: np.ndarray) -> np.ndarray:
        """From the reference rows in `rows` to all: numbers that rank as the metric's distances do."""

    def distances_among(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Likewise, from `rows` to the reference rows in `others`."""
        return self.own_distances(rows)[:, others]

    def segment_neighbors(self, counts: Tensor, k: int) -> Neighbors:
        """The k nearest other rows to every row, within consecutive runs of `counts` rows."""
        assert len(counts) == 1
        return self.own_neighbors(k)

    def indexed_rows(self, rows: slice | np.ndarray) -> Matrix:
        """Features that the metric cannot tell from those of these reference rows."""
        assert self.features is not None
        return self.features[rows]

    def query_width(self, features: Matrix) -> int:
        """The numbers that a query copies for each of these rows."""
        return 0

    def release(self) -> None:  # noqa: B027
        """Free what only speeds up searching, until the next search."""

    def without_distances(self) -> Self:
        """The index for new rows alone, without what only its own rows' neighbours need."""
        return self

    @property
    def features(self) -> Matrix | None:
        """Coordinates of the reference rows, for a starting layout; None if it has only distances."""
        return None

    @property
    def order(self) -> Tensor | None:
        """An order of the rows that keeps neighbours close, if the index knows one."""
        return None

    @property
    def is_euclidean(self) -> bool:
        """Whether `features` are dense, and rank by Euclidean distance as the rows do by the metric."""
        return False

    @property
    def distance_unit(self) -> float:
        return self.unit
