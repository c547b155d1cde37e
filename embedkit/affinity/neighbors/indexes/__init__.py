"""The neighbour indexes. A new one is a subclass of `NeighborIndex`, listed in `INDEXES`."""

import torch

from embedkit.affinity.neighbors.distances import resolve_metric
from embedkit.affinity.neighbors.indexes.base import NeighborIndex
from embedkit.affinity.neighbors.indexes.dense import DenseIndex
from embedkit.affinity.neighbors.indexes.pairwise import PairwiseIndex
from embedkit.affinity.neighbors.indexes.precomputed import PrecomputedIndex
from embedkit.core.device import CPU
from embedkit.data.types import Matrix, Metric, MetricParams

INDEXES: tuple[type[NeighborIndex], ...] = (PrecomputedIndex, DenseIndex, PairwiseIndex)  # quickest first


def build_index(
    features: Matrix,
    metric: Metric = "euclidean",
    metric_params: MetricParams = None,
    device: torch.device = CPU,
    *,
    exact: bool = False,
) -> NeighborIndex:
    """The quickest index that serves `metric` on these checked rows. `exact` forbids approximation."""
    metric, params = resolve_metric(metric, metric_params, features)
    index = next(index for index in INDEXES if index.serves(features, metric, params))
    return index.build(features, metric, params, device, exact)
