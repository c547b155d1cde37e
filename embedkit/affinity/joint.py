"""The joint P as a graph: symmetrised from the conditional, and thinned for a quicker descent."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.core.graph import Graph, inverse_permutation, starts_from
from embedkit.core.kernels import as_array, inlined, kernel, primitive
from embedkit.core.simd import LANES, equal_to, lowest_bit
from embedkit.core.threads import parallel_for


@inlined
def _position(indices: Any, row: int, wanted: int) -> int:
    """Where `wanted` stands among the neighbours of `row`, or -1."""
    k = indices.shape[1]
    if k < LANES:
        for position in range(k):
            if indices[row, position] == wanted:
                return position
        return -1
    found = -1
    for start in range(0, k, LANES):
        start = start if start + LANES <= k else k - LANES
        hits = equal_to(indices, row * k + start, wanted)
        found = start + lowest_bit(hits | 256) if hits else found
    return found


@kernel
def _find_reverse(start: int, stop: int, indices: Any, order: Any, reverse: Any) -> None:
    for position in range(start, stop):
        i = order[position]
        for slot in range(indices.shape[1]):
            j = indices[i, slot]
            reverse[position, slot] = _position(indices, j, i) if j >= 0 else 0


@kernel
def _count_edges(indices: Any, order: Any, reverse: Any, own: Any, incoming: Any) -> None:
    for position in range(len(order)):
        i, count = order[position], 0
        for slot in range(indices.shape[1]):
            j = indices[i, slot]
            count += j >= 0
            incoming[j] += reverse[position, slot] < 0
        own[i] = count


@kernel
def _write_own(
    start: int, stop: int, indices: Any, p: Any, order: Any, rank: Any, reverse: Any, starts: Any, columns: Any, weights: Any
) -> None:  # fmt: skip
    for position in range(start, stop):
        i, edge = order[position], starts[position]
        for slot in range(indices.shape[1]):
            j, back = indices[i, slot], reverse[position, slot]
            if j >= 0:
                columns[edge] = rank[j]
                weights[edge] = (p[i, slot] + p[j, back * (back >= 0)] * np.float32(back >= 0)) * np.float32(
                    0.5
                )
                edge += 1


@kernel
def _write_incoming(
    start: int, stop: int, reverse: Any, starts: Any, own: Any, cursors: Any, columns: Any, weights: Any
) -> None:
    """Mirror the one-way edges that point into the rows `start:stop`."""
    for i in range(len(reverse)):
        for slot in range(own[i]):
            j = columns[starts[i] + slot]
            if (reverse[i, slot] < 0) & (start <= j) & (j < stop):
                columns[cursors[j]], weights[cursors[j]] = i, weights[starts[i] + slot]
                cursors[j] += 1


def _symmetrize_kernel(indices: Tensor, p: Tensor, order: Tensor | None = None) -> Graph:
    n, k = indices.shape
    if 4 * k > n or k >= 2**15:
        return _symmetrize_dense(indices, p, order)
    order = torch.arange(n, device="cpu") if order is None else order
    neighbors, rows, rank = (
        as_array(indices.int()),
        as_array(order),
        as_array(inverse_permutation(order).int()),
    )
    reverse = np.empty((n, k), np.int16)
    parallel_for(n, k * k / 8, _find_reverse, neighbors, rows, reverse)
    own, incoming = np.zeros((2, n), np.int32)
    _count_edges(neighbors, rows, reverse, own, incoming)
    own = own[rows]
    starts = starts_from(torch.from_numpy(own + incoming[rows])).numpy()
    edges = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    parallel_for(n, 3 * k, _write_own, neighbors, as_array(p), rows, rank, reverse, starts, *edges)
    _write_incoming(0, n, reverse, starts, own, starts[:-1] + own, *edges)
    return Graph(torch.from_numpy(starts), *map(torch.from_numpy, edges))


def _symmetrize_dense(indices: Tensor, p: Tensor, order: Tensor | None) -> Graph:
    n = len(indices)
    matrix = p.new_zeros((n, n)).scatter_add_(1, indices.long().clamp_(min=0), p / 2)
    if order is not None:
        matrix = matrix[order][:, order]
    present = (matrix := matrix + matrix.T) > 0
    columns = torch.arange(n, dtype=torch.int32, device=p.device).expand(n, n)[present]
    return Graph(starts_from(present.sum(dim=1)), columns, matrix[present])


@primitive(_symmetrize_kernel)
def symmetrize(indices: Tensor, p: Tensor, order: Tensor | None = None) -> Graph:
    """The graph of (p(j|i) + p(i|j)) / 2, which is n times the joint P. Its row `r` is row `order[r]`.

    Missing neighbours, marked -1, must come last in their row.
    """
    n, k = indices.shape
    rank = torch.arange(n, device=p.device) if order is None else inverse_permutation(order)
    present = indices >= 0
    rows, columns, halves = rank[:, None].expand(n, k)[present], rank[indices[present]], p[present] / 2
    keys = torch.cat([rows * n + columns, columns * n + rows])
    del rows, columns
    return Graph.from_keys(keys, halves.repeat(2), n)
