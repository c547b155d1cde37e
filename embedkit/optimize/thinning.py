"""A sample of P's weak edges, which pulls as all of them do at a third of the cost."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.core.graph import Graph, starts_from
from embedkit.core.kernels import as_array, inlined, kernel, primitive
from embedkit.core.seeds import generator
from embedkit.core.threads import parallel_for

_STRONG = 0.03  # of a row's mass of about one
_MEAN_WEIGHTS = 1.5  # or this many times the mean weight, if that is less
_DRAWS = 1 << 16


def thinned(graph: Graph, seed: int) -> Graph:
    """Keep the strong edges, and each weak one by a chance in proportion to its weight, made strong.

    Every force is unchanged on average, and both directions of an edge share one fate.
    """
    threshold = min(_STRONG, _MEAN_WEIGHTS * graph.n_rows / len(graph.columns))
    draws = generator(seed, "thinning").integers(_DRAWS, size=graph.n_rows, dtype=np.int32)
    return _sample_edges(torch.as_tensor(draws, device=graph.weights.device), graph, threshold)


@inlined
def _survives(weight: Any, draw: Any, other_draw: Any, step: float) -> Any:
    return weight > (draw ^ other_draw) * step


@kernel
def _visit_edges(
    start: int, stop: int, starts: Any, columns: Any, weights: Any, draws: Any, threshold: float,
    counts: Any, new_starts: Any, new_columns: Any, new_weights: Any,
) -> None:  # fmt: skip
    """Count each row's survivors, or write them once there is room for that."""
    step, least = np.float32(threshold / _DRAWS), np.float32(threshold)
    for i in range(start, stop):
        edge, end, count = np.uint64(starts[i]), np.uint64(starts[i + 1]), 0
        if len(new_columns) == 0:
            for at in range(edge, end):
                count += _survives(weights[at], draws[i], draws[np.uint32(columns[at])], step)
            counts[i] = count
        else:
            slot, last = np.uint64(new_starts[i]), np.uint64(new_starts[i + 1])
            while slot < last:
                new_columns[slot] = columns[edge]
                new_weights[slot] = weights[edge] if weights[edge] > least else least
                slot += np.uint64(_survives(weights[edge], draws[i], draws[np.uint32(columns[edge])], step))
                edge += np.uint64(1)


def _sample_edges_kernel(draws: Tensor, graph: Graph, threshold: float) -> Graph:
    n, counts = graph.n_rows, np.empty(graph.n_rows, np.int64)
    given = *map(as_array, (graph.starts, graph.columns, graph.weights, draws)), threshold, counts
    row_ns = len(graph.columns) / n
    parallel_for(n, row_ns, _visit_edges, *given, counts, np.empty(0, np.int32), np.empty(0, np.float32))
    starts = starts_from(torch.from_numpy(counts))
    edges = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    parallel_for(n, row_ns, _visit_edges, *given, starts.numpy(), *edges)
    return Graph(starts, *map(torch.from_numpy, edges))


@primitive(_sample_edges_kernel)
def _sample_edges(draws: Tensor, graph: Graph, threshold: float) -> Graph:
    parts = []
    for rows, block in graph.blocks:
        owners = block.edge_rows()
        kept = _survives(block.weights, draws[rows][owners], draws[block.columns], threshold / _DRAWS)
        counts = torch.bincount(owners[kept], minlength=block.n_rows)
        weights = block.weights[kept].clamp(min=threshold)
        parts.append(Graph(starts_from(counts), block.columns[kept], weights))
    return Graph.stacked(parts)
