"""A few thousand prototypes: finding the nearest one, and choosing them by k-means."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity.kmeans import lloyd
from embedkit.core.device import chunk_elements
from embedkit.core.kernels import as_array, kernel, primitive
from embedkit.core.simd import LANES, at_most, load, lowest_bit, splat, store
from embedkit.core.threads import parallel_map
from embedkit.strategies.parametric.networks.linear import PackedLinear

_BLOCK = 32  # rows whose scores stay in the cache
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


class Codebook:
    """Prototypes laid out for searching on the CPU."""

    def __init__(self, prototypes: Tensor) -> None:
        self._prototypes = as_array(prototypes).copy()
        self._scores = PackedLinear(self._prototypes.T, -np.square(self._prototypes).sum(axis=1) / 2)

    def nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        indices, squared = np.empty(len(points), np.int64), np.empty(len(points), np.float32)
        for first in range(0, len(points), _BLOCK):
            rows = slice(first, first + _BLOCK)
            _pick(points[rows], self._prototypes, self._scores(points[rows]), indices[rows], squared[rows])
        return indices, squared


@kernel
def _pick(points: Any, prototypes: Any, scores: Any, indices: Any, squared: Any) -> None:
    """Scores lose digits far from the origin, so they only shortlist. Direct differences decide."""
    count, lanes = scores.shape[1], np.empty(LANES, np.float32)
    for i in range(len(points)):
        even = odd = splat(-np.inf)
        for at in range(i * count, (i + 1) * count, 2 * LANES):
            even, odd = max(even, load(scores, at)), max(odd, load(scores, at + LANES))
        store(lanes, 0, max(even, odd))
        highest, norm = lanes.max(), np.float32(0)
        for axis in range(points.shape[1]):
            norm += points[i, axis] ** 2
        limit = _ROUNDING * (norm + abs(highest)) - highest
        best, least = 0, np.inf
        for start in range(0, count, 2 * LANES):
            near = at_most(0.0 - load(scores, i * count + start), limit)
            near |= at_most(0.0 - load(scores, i * count + start + LANES), limit) << LANES
            while near:
                j, distance = min(start + lowest_bit(near), len(prototypes) - 1), 0.0
                near &= near - 1
                for axis in range(points.shape[1]):
                    distance += (np.float64(points[i, axis]) - prototypes[j, axis]) ** 2
                if distance < least:
                    best, least = j, distance
        indices[i], squared[i] = best, least


def _nearest_kernel(points: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
    blocks = [as_array(block) for block in points.split(2048)]
    indices, squared = zip(*parallel_map(Codebook(prototypes).nearest, blocks), strict=True)
    return torch.from_numpy(np.concatenate(indices)), torch.from_numpy(np.concatenate(squared))


@primitive(_nearest_kernel)
def nearest(points: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's nearest prototype and the squared distance to it, whatever batch the point is in."""
    blocks = points.split(max(1, chunk_elements(points.device) // len(prototypes)))
    indices = torch.cat([nearest_index(block, prototypes) for block in blocks])
    return indices, (points - prototypes[indices]).square().sum(dim=1)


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
    rounds = [sample] * (_KMEANS_ROUNDS - 1) + [points]
    return lloyd(centres, rounds, lambda members, centres: nearest(members, centres)[0])
