"""Overlapping Gaussian patches that follow the rows' curved sheets and clusters.

This is a mixture of probabilistic PCA models, each fitted to the rows around one k-means centre.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity.kmeans import lloyd
from embedkit.core.kernels import kernel
from embedkit.core.modelfile.codec import storable
from embedkit.core.seeds import generator
from embedkit.core.simd import LANES, load, splat, store
from embedkit.core.threads import parallel_map, slices
from embedkit.novelty.views.projection import STRIP, in_strips

RANK = 2 * LANES  # axes of a patch
_MOST_PATCHES = 512
_ROWS_PER_PATCH = 8
_FEWEST_MEMBERS, _MOST_MEMBERS = 48, 320
_CORE = 12  # members lie within _REACH times the distance of this many, so that small clusters stay apart
_REACH = 3.0
_RIDGE = 0.015  # of a patch's total variance, added in every direction
_WIDTH_PENALTY = 0.3  # at 0, thinly populated regions would admit anything; at 1, too little
_NO_WIDTH = 1e-12
_BLENDED = 6
_KMEANS_ROUNDS = 5


@storable("local_patches")
@dataclass
class Patches:
    """A point's distance is a soft minimum of its Mahalanobis distances to the nearest patches."""

    centres: np.ndarray  # (patches, width)
    axes: np.ndarray  # (patches, width, RANK), orthonormal or zero
    variances: np.ndarray  # (patches, RANK + 1): along each axis, then in every other direction
    weights: np.ndarray  # (patches,) factors on the squared distances
    n_blended: int = _BLENDED

    def check_stored(self) -> None:
        count, width = self.centres.shape
        shapes = self.axes.shape, self.variances.shape, self.weights.shape
        if shapes != ((count, width, RANK), (count, RANK + 1), (count,)) or not 0 < self.n_blended <= count:
            raise ValueError("the patches' arrays do not agree")

    @classmethod
    def fit(cls, points: np.ndarray) -> Self:
        """Cover (n, width) float32 points, whose size is about one."""
        n = len(points)
        centres = _cell_centres(points, int(np.clip(n // _ROWS_PER_PATCH, 1, _MOST_PATCHES)))
        n_members = min(n, int(np.clip(n // 50, _FEWEST_MEMBERS, _MOST_MEMBERS)))
        parts = parallel_map(
            lambda some: _gaussians(points, centres[some], n_members), slices(len(centres), 64)
        )
        axes, variances, totals = map(np.concatenate, zip(*parts, strict=True))
        # A patch of equal rows, as counts give, says nothing about how far off an ordinary row may be.
        has_width = totals > _NO_WIDTH
        totals = np.where(has_width, totals, np.median(totals[has_width]) if has_width.any() else 1.0)
        weights = totals**_WIDTH_PENALTY
        return cls(centres, axes, variances + _RIDGE * totals[:, None], weights, min(_BLENDED, len(centres)))

    @classmethod
    def of_spheres(cls, centres: np.ndarray, variances: np.ndarray) -> Self:
        """Patches without axes, of which only the nearest counts."""
        axes = np.zeros((*centres.shape, RANK), np.float32)
        return cls(centres, axes, np.tile(variances[:, None], RANK + 1), np.ones(len(centres)), 1)

    def distances(self, points: np.ndarray, slack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's distance, and its best patch. `slack` is a further variance for each point."""
        return _distances(np.ascontiguousarray(points, np.float32), slack, self.n_blended, *self._packed)

    def offsets(self, points: np.ndarray) -> np.ndarray:
        """From each point's best patch to the point, less what is usual along that patch's axes."""
        best = self.distances(points, np.zeros(len(points)))[1]
        steps, axes, variances = points - self.centres[best], self.axes[best], self.variances[best]
        usual = np.einsum("rw,rwa->ra", steps, axes) * (1 - variances[:, -1:] / variances[:, :-1])
        return steps - np.einsum("ra,rwa->rw", usual, axes)

    @cached_property
    def _packed(self) -> tuple[np.ndarray, ...]:
        narrow = (np.ascontiguousarray(part, np.float32) for part in (self.centres, self.axes))
        return (
            in_strips(self.centres.T),
            *narrow,
            *(np.ascontiguousarray(part, np.float64) for part in (self.variances, self.weights)),
        )


def _cell_centres(points: np.ndarray, count: int) -> np.ndarray:
    rng, rows = generator(0, "patches"), torch.from_numpy(points)
    centres = points[rng.choice(len(points), (count + 1) // 2, replace=False)]
    # The other half goes where the first left gaps, so that small clusters get centres too.
    gaps = np.square(points - centres[_nearest(rows, torch.from_numpy(centres))]).sum(axis=1)
    farthest = np.argsort(-gaps / rng.exponential(size=len(points)), kind="stable")[: count // 2]
    seeds = torch.from_numpy(np.concatenate([centres, points[farthest]]))
    found, cells = lloyd(seeds, [rows] * _KMEANS_ROUNDS, _nearest)
    sizes = np.bincount(cells.numpy())
    return found.numpy()[sizes >= min(2, sizes.max())]  # a stray row must not make its like look ordinary


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    across, halves = centres.numpy().T, np.square(centres.numpy()).sum(axis=1) / 2
    blocks = [(halves - block.numpy() @ across).argmin(axis=1) for block in points.split(512)]
    return torch.from_numpy(np.concatenate(blocks))


def _gaussians(points: np.ndarray, centres: np.ndarray, n_members: int) -> tuple[np.ndarray, ...]:
    """The leading axes, variances and total variance of the points around each centre."""
    ranking = np.square(points).sum(axis=1) / 2 - centres @ points.T
    members = points[np.argpartition(ranking, n_members - 1, axis=1)[:, :n_members]] - centres[:, None]
    squared = np.einsum("pmw,pmw->pm", members, members)
    near = squared <= _REACH**2 * np.sort(squared, axis=1)[:, min(_CORE, n_members) - 1, None]
    shares = (near / near.sum(axis=1, keepdims=True)).astype(np.float32)[:, :, None]
    means = (shares * members).sum(axis=1)
    scatter = (members - means[:, None]) * np.sqrt(shares)
    sizes, axes = np.linalg.eigh(scatter.swapaxes(1, 2) @ scatter)
    sizes, axes = sizes[:, ::-1].clip(min=0).astype(np.float64), axes[:, :, ::-1][:, :, :RANK]
    spare = RANK - axes.shape[2]
    elsewhere = sizes[:, RANK:].sum(axis=1) / max(1, sizes.shape[1] - RANK)
    variances = np.column_stack([np.pad(sizes[:, :RANK], ((0, 0), (0, spare))), elsewhere])
    return np.pad(axes, ((0, 0), (0, 0), (0, spare))), variances, sizes.sum(axis=1)


@kernel
def _distances(
    points: Any,
    slack: Any,
    n_blended: int,
    strips: Any,
    centres: Any,
    axes: Any,
    variances: Any,
    weights: Any,
) -> Any:
    n, width = len(points), centres.shape[1]
    distances, best = np.empty(n), np.empty(n, np.int64)
    squared, along = np.empty(len(strips) * STRIP, np.float32), np.empty(RANK, np.float32)
    near, nearness, costs = (
        np.empty(n_blended, np.int64),
        np.empty(n_blended, np.float32),
        np.empty(n_blended),
    )
    for row in range(n):
        point = points[row, :width]
        for strip in range(len(strips)):
            a = b = c = d = splat(0.0)
            at = strip * width * STRIP
            for x in point:
                e, f = load(strips, at) - x, load(strips, at + LANES) - x
                g, h = load(strips, at + 2 * LANES) - x, load(strips, at + 3 * LANES) - x
                a, b, c, d = a + e * e, b + f * f, c + g * g, d + h * h
                at += STRIP
            for part, sums in enumerate((a, b, c, d)):
                store(squared, strip * STRIP + part * LANES, sums)

        near[:], nearness[:] = 0, np.inf
        for patch in range(len(centres)):
            if squared[patch] < nearness[n_blended - 1]:
                at = n_blended - 1
                while at and squared[patch] < nearness[at - 1]:
                    near[at], nearness[at] = near[at - 1], nearness[at - 1]
                    at -= 1
                near[at], nearness[at] = patch, squared[patch]

        for position in range(n_blended):
            patch = int(near[position])
            low = high = splat(0.0)
            for i in range(width):
                step, at = point[i] - centres[patch, i], (patch * width + i) * RANK
                low, high = low + load(axes, at) * step, high + load(axes, at + LANES) * step
            store(along, 0, low)
            store(along, LANES, high)
            cost, elsewhere = 0.0, np.float64(nearness[position])
            for axis in range(RANK):
                length = np.float64(along[axis]) ** 2
                cost += length / (variances[patch, axis] + slack[row])
                elsewhere -= length
            cost += max(elsewhere, 0.0) / (variances[patch, RANK] + slack[row])
            costs[position] = max(cost * weights[patch], 1e-30)

        least, support = costs.min(), 0.0
        for cost in costs:
            support += (least / cost) ** 4
        distances[row], best[row] = np.sqrt(least / support**0.25), near[costs.argmin()]
    return distances, best
