"""One P over all readings."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity import (
    Affinities,
    NeighborIndex,
    build_index,
    neighbor_count,
    query_probabilities,
    symmetrize,
)
from embedkit.core.device import require_memory
from embedkit.core.graph import Graph, inverse_permutation
from embedkit.core.seeds import generator
from embedkit.data.time.timeline import Timeline
from embedkit.data.types import Matrix
from embedkit.strategies.dynamic.settings import DynamicSettings

_BYTES_PER_NEIGHBOR = 28
_ROWS_PER_PERPLEXITY = 10  # that each class has at least


class PooledGraph(NamedTuple):
    """n times the joint P, whose row `r` stands for reading `order[r]`."""

    graph: Graph
    order: Tensor
    neighbor_index: NeighborIndex


def pooled_graph(
    features: Matrix, timeline: Timeline, settings: DynamicSettings, device: torch.device
) -> PooledGraph:
    """A filtered reading's nearest are those just before and after it, and their P would map loose strings.

    So the readings of each path are dealt in turn into as many classes as the filter blends, and each
    reading takes its neighbours from one other class. Neighbourhoods then hold as many independent
    readings as they would without the filter.
    """
    n, perplexity = features.shape[0], settings.perplexity
    metric, params = settings.metric, settings.metric_params
    n_classes = int(min(settings.filter_span, n / (_ROWS_PER_PERPLEXITY * max(perplexity))))
    if n_classes < 2:
        pool = Affinities(features, perplexity, metric=metric, metric_params=params, device=device)
        assert pool.index is not None
        return PooledGraph(pool.graph, pool.order, pool.index)

    k = neighbor_count(perplexity, n // n_classes)
    job = f"P over {n:,} readings × {k:,} neighbours"
    require_memory(_BYTES_PER_NEIGHBOR * n * k, device, job, "Use a lower perplexity, or an interval.")
    own_class = np.empty(n, np.int64)
    own_class[timeline.path_order] = np.arange(n) % n_classes
    # By a fixed rule, such as the next class, the classes would show on the map as rings.
    searched = (own_class + generator(settings.seed, "classes").integers(1, n_classes, n)) % n_classes
    index = build_index(features, metric, params, device)
    order = torch.arange(n, device=device) if index.order is None else index.order
    rank = inverse_permutation(order)
    neighbors = torch.empty((n, k), dtype=torch.int32, device=device)
    p = torch.empty((n, k), dtype=torch.float32, device=device)
    for number in range(n_classes):
        rows, others = np.flatnonzero(searched == number), np.flatnonzero(own_class == number)
        among = build_index(features[others], metric, params, device)
        found = query_probabilities(among, features[rows], perplexity, k)
        here, there = (rank[torch.as_tensor(positions, device=device)] for positions in (rows, others))
        neighbors[here], p[here] = there.int()[found.neighbors.indices], found.p
    return PooledGraph(symmetrize(neighbors, p), order, index)
