"""A few thousand prototypes: finding the nearest one, and choosing them by k-means."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.core.device import chunk_elements
from embedkit.core.kernels import as_array, inlined, kernel, primitive
from embedkit.core.simd import LANES, at_most, load, lowest_bit, splat, store
from embedkit.core.threads import parallel_for

_BLOCK = 96  # rows whose scores stay in the cache
_ROUNDING = 2e-5  # generous bound on a float32 product's error, relative to its terms
_ROWS_PER_PROTOTYPE = 32
_SEEDING_ROUNDS = 4
_KMEANS_ROUNDS = 4


def half_norms(prototypes: Tensor) -> Tensor:
    return prototypes.square().sum(dim=1) / 2


def nearest_index(points: Tensor, prototypes: Tensor) -> Tensor:
    """The position of each point's nearest prototype. float64 keeps close calls from turning on rounding."""
    wide = prototypes.double()
    return (half_norms(wide) - points.double() @ wide.T).argmin(dim=1)


@inlined
def _squared_distance(points: Any, i: int, prototypes: Any, j: int) -> float:
    squared = 0.0
    for axis in range(points.shape[1]):
        squared += (np.float64(points[i, axis]) - prototypes[j, axis]) ** 2
    return squared


@kernel
def _pick(points: Any, prototypes: Any, halves: Any, products: Any, indices: Any, squared: Any) -> None:
    """The products only shortlist, since they round differently in every batch. Direct differences decide."""
    count = len(prototypes)
    tail = count - count % (2 * LANES)
    lanes = np.empty(LANES, np.float32)
    for i in range(len(points)):
        base = i * count
        even = odd = splat(np.inf)
        for j in range(0, tail, 2 * LANES):
            even = min(even, load(halves, j) - load(products, base + j))
            odd = min(odd, load(halves, j + LANES) - load(products, base + j + LANES))
        store(lanes, 0, min(even, odd))
        lowest, norm = lanes.min(), np.float32(0)
        for axis in range(points.shape[1]):
            norm += points[i, axis] ** 2
        limit = lowest + _ROUNDING * (norm + abs(lowest))
        best, least = 0, np.inf
        for start in range(0, count, LANES):
            if start < tail:
                near = at_most(load(halves, start) - load(products, base + start), limit)
            else:
                near = (1 << min(LANES, count - start)) - 1
            while near:
                j = start + lowest_bit(near)
                near &= near - 1
                distance = _squared_distance(points, i, prototypes, j)
                if distance < least:
                    best, least = j, distance
        indices[i], squared[i] = best, least


def nearest_in_arrays(points: np.ndarray, prototypes: np.ndarray, halves: np.ndarray) -> Any:
    """`nearest` for C-ordered float32 arrays, given the prototypes' `half_norms`."""
    indices, squared = np.empty(len(points), np.int64), np.empty(len(points), np.float32)

    def search(start: int, stop: int) -> None:
        products = np.empty((min(_BLOCK, stop - start), len(prototypes)), np.float32)
        for first in range(start, stop, _BLOCK):
            rows = slice(first, min(stop, first + _BLOCK))
            np.matmul(points[rows], prototypes.T, out=products[: rows.stop - first])
            _pick(points[rows], prototypes, halves, products, indices[rows], squared[rows])

    if len(points) <= _BLOCK:
        search(0, len(points))
    else:
        parallel_for(len(points), len(prototypes) * (10 + points.shape[1]) / 40, search)
    return indices, squared


def _nearest_kernel(points: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
    indices, squared = nearest_in_arrays(*map(as_array, (points, prototypes, half_norms(prototypes))))
    return torch.from_numpy(indices), torch.from_numpy(squared)


@primitive(_nearest_kernel)
def nearest(points: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's nearest prototype and the squared distance to it, whatever batch the point is in."""
    blocks = points.split(max(1, chunk_elements(points.device) // len(prototypes)))
    indices = torch.cat([nearest_index(block, prototypes) for block in blocks])
    return indices, (points - prototypes[indices]).square().sum(dim=1)


def group_means(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The mean of `values` in each of `count` groups, zero for an empty one, summed in a fixed order."""
    lengths = torch.bincount(groups, minlength=count)
    ordered = values[groups.argsort(stable=True)].double()
    sums = torch.segment_reduce(ordered, "sum", lengths=lengths, unsafe=True, initial=0)
    return (sums / lengths.clamp(min=1).view(-1, *[1] * (values.ndim - 1))).float()


def shuffled(n: int, generator: torch.Generator) -> Tensor:
    return torch.randperm(n, generator=generator, device=generator.device)


def kmeans(points: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """At most `count` centres, and the centre of every point. None is left without points."""
    sample = points[shuffled(len(points), generator)[: count * _ROWS_PER_PROTOTYPE]]
    centres = sample[: (count + 1) // 2]
    # The other half goes where the first left gaps, so that small clusters get centres too.
    for left in range(_SEEDING_ROUNDS, 0, -1):
        if wanted := (min(count, len(sample)) - len(centres)) // left:
            gaps = nearest(sample, centres)[1]
            urgency = gaps / torch.empty_like(gaps).exponential_(generator=generator)
            centres = torch.cat([centres, sample[urgency.topk(wanted).indices]])
    for members in [sample] * (_KMEANS_ROUNDS - 1) + [points]:
        used, groups = nearest(members, centres)[0].unique(return_inverse=True)
        centres = group_means(members, groups, len(used))
    return centres, groups
