"""The joint P as a graph, symmetrised from the conditional."""

from functools import partial
from operator import call
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.core.device import chunk_elements
from embedkit.core.graph import Graph, starts_from
from embedkit.core.kernels import as_array, inlined, kernel, primitive
from embedkit.core.simd import LANES, equal_to, lowest_bit
from embedkit.core.threads import parallel_for, parallel_map, slices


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
    for base in range(0, k, 48):  # six comparisons share one test, which keeps branches few
        hits = 0
        for part in range(base, base + 48, LANES):
            start = part if part + LANES <= k else k - LANES
            hits |= equal_to(indices, row * k + start, wanted) << (start - base + LANES)
        found = base - LANES + lowest_bit(hits | 1 << 62) if hits else found
    return found


@kernel
def _merge_mutual(start: int, stop: int, indices: Any, p: Any, slots: Any) -> None:
    """Give both directions of a mutual edge their sum, negated to mark it. The higher row does both."""
    for i in range(start, stop):
        count = 0
        for slot in range(indices.shape[1]):
            slots[count] = slot
            count += int(np.uint32(indices[i, slot]) < i)
        for candidate in range(count):
            slot = slots[candidate]
            j = indices[i, slot]
            back = _position(indices, j, i)
            if back >= 0:
                p[i, slot] = p[j, back] = -(p[i, slot] + p[j, back])


@kernel
def _count_edges(indices: Any, p: Any, own: Any, incoming: Any) -> None:
    for i in range(len(indices)):
        count = 0
        for slot in range(indices.shape[1]):
            count += indices[i, slot] >= 0
            incoming[indices[i, slot]] += p[i, slot] > 0
        own[i] = count


@kernel
def _write_edges(
    start: int, stop: int, indices: Any, p: Any, starts: Any, columns: Any, weights: Any
) -> None:
    for i in range(start, stop):
        edge = np.uint64(starts[i])
        for slot in range(np.uint64(indices.shape[1])):
            if indices[i, slot] >= 0:
                columns[edge + slot], weights[edge + slot] = (
                    indices[i, slot],
                    abs(p[i, slot]) * np.float32(0.5),
                )


@kernel
def _mirror_one_way(indices: Any, p: Any, cursors: Any, columns: Any, weights: Any, slots: Any) -> None:
    for i in range(len(p)):
        count = 0
        for slot in range(p.shape[1]):
            slots[count] = slot
            count += p[i, slot] > 0
        for slot in slots[:count]:
            j = np.uint32(indices[i, slot])
            columns[np.uint64(cursors[j])], weights[np.uint64(cursors[j])] = i, p[i, slot] * np.float32(0.5)
            cursors[j] += 1


def _symmetrize_kernel(indices: Tensor, p: Tensor) -> Graph:
    n, k = indices.shape
    if 4 * k > n:
        return _symmetrize_dense(indices, p)
    given = as_array(indices.int()), as_array(p)
    parallel_for(n, k * k / 8, lambda *part: _merge_mutual(*part, *given, np.empty(k + 1, np.uint32)))
    own, incoming = np.zeros((2, n), np.int32)
    _count_edges(*given, own, incoming)
    starts = starts_from(torch.from_numpy(own + incoming)).numpy()
    edges = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    # Mirroring cannot be split, so the rows' own edges are written meanwhile.
    mirror = partial(_mirror_one_way, *given, starts[:-1] + own, *edges, np.empty(k + 1, np.uint32))
    parallel_map(
        call,
        [
            mirror,
            *(
                partial(_write_edges, rows.start, rows.stop, *given, starts, *edges)
                for rows in slices(n, 1 << 15)
            ),
        ],
    )
    return Graph(torch.from_numpy(starts), *map(torch.from_numpy, edges))


def _symmetrize_dense(indices: Tensor, p: Tensor) -> Graph:
    n = len(indices)
    matrix = p.new_zeros((n, n)).scatter_add_(1, indices.long().clamp_(min=0), p / 2)
    present = (matrix := matrix + matrix.T) > 0
    # In numpy, because torch would first list the position of every entry, at 16 bytes each.
    mask, columns = present.numpy(), np.broadcast_to(np.arange(n, dtype=np.int32), (n, n))
    counts, *edges = map(torch.from_numpy, (mask.sum(axis=1), columns[mask], matrix.numpy()[mask]))
    return Graph(starts_from(counts), *edges)


@primitive(_symmetrize_kernel)
def symmetrize(indices: Tensor, p: Tensor) -> Graph:
    """The graph of (p(j|i) + p(i|j)) / 2, which is n times the joint P.

    Missing neighbours, marked -1, must come last in their row. To save memory, `p` may be overwritten.
    """
    n, k = indices.shape
    present = indices >= 0
    sources, targets = torch.arange(n, dtype=torch.int32, device=p.device)[:, None].expand(n, k), indices
    parts = []
    # Sorting takes about 100 bytes an edge, so the rows are joined a run at a time.
    for run in slices(n, chunk_elements(p.device) // (2 * k)):
        keys, halves = [], []
        for rows, columns in ((sources, targets), (targets, sources)):
            inside = (present & (rows >= run.start) & (rows < run.stop)).nonzero(as_tuple=True)
            keys.append((rows[inside].long() - run.start) * n + columns[inside])
            halves.append(p[inside] / 2)
        parts.append(Graph.from_keys(torch.cat(keys), torch.cat(halves), run.stop - run.start, n))
    return Graph.stacked(parts)
