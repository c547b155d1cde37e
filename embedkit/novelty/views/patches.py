"""Overlapping Gaussian patches that follow the rows' curved sheets and clusters.

This is a mixture of probabilistic PCA models, each fitted to the rows around one k-means centre.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity.kmeans import lloyd
from embedkit.affinity.neighbors.kernels.scan import Cells, scan
from embedkit.affinity.privacy import off_the_rows
from embedkit.core.kernels import inlined, kernel
from embedkit.core.linear import STRIP, in_strips
from embedkit.core.modelfile.codec import storable
from embedkit.core.seeds import generator
from embedkit.core.simd import LANES, WIDE, at_most, load, load_wide, lowest_bit, splat, splat_wide, store
from embedkit.core.threads import parallel_map, slices

RANK = 2 * LANES  # axes of a patch
_MOST_PATCHES = 512
_ROWS_PER_PATCH = 8
_FEWEST_MEMBERS, _MOST_MEMBERS = 48, 320
_CORE = 12  # members lie within _REACH times the distance of this many, so that small clusters stay apart
_REACH = 3.0
_RIDGE = 0.015  # of a patch's total variance, added in every direction
_WIDTH_PENALTY = 0.3  # at 0, thinly populated regions would admit anything; at 1, too little
_NO_WIDTH = 1e-12
_MOVED_COST = 4  # at most, of a row that its patch's centre was moved off; that is an ordinary cost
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
        centres, moves = _cell_centres(points, int(np.clip(n // _ROWS_PER_PATCH, 1, _MOST_PATCHES)))
        n_members = min(n, int(np.clip(n // 50, _FEWEST_MEMBERS, _MOST_MEMBERS)))
        members = _nearest(torch.from_numpy(centres), torch.from_numpy(points), n_members).numpy()
        parts = parallel_map(
            lambda some: _gaussians(points[members[some]] - centres[some, None]), slices(len(centres), 32)
        )
        axes, variances, totals = map(np.concatenate, zip(*parts, strict=True))
        # A patch of equal rows, as counts give, says nothing about how far off an ordinary row may be.
        has_width = totals > _NO_WIDTH
        totals = np.where(has_width, totals, np.median(totals[has_width]) if has_width.any() else 1.0)
        ridges = np.maximum(_RIDGE * totals, moves / min(points.shape[1] / 2, _MOVED_COST))
        weights = totals**_WIDTH_PENALTY
        return cls(centres, axes, variances + ridges[:, None], weights, min(_BLENDED, len(centres)))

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


def _cell_centres(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The centres, and the squared distance by which each was moved off a row."""
    rng, rows = generator(0, "patches"), torch.from_numpy(points)
    centres = points[rng.choice(len(points), (count + 1) // 2, replace=False)]
    # The other half goes where the first left gaps, so that small clusters get centres too.
    gaps = np.square(points - centres[_nearest(rows, torch.from_numpy(centres))[:, 0]]).sum(axis=1)
    farthest = np.argsort(-gaps / rng.exponential(size=len(points)), kind="stable")[: count // 2]
    seeds = torch.from_numpy(np.concatenate([centres, points[farthest]]))
    means, cells = lloyd(seeds, [rows] * _KMEANS_ROUNDS, lambda rows, means: _nearest(rows, means)[:, 0])
    found, sizes = off_the_rows(means, rows, cells).numpy(), np.bincount(cells.numpy())
    kept = sizes >= min(2, sizes.max())  # a stray row must not make its like look ordinary
    return found[kept], np.square(found - means.numpy()).sum(axis=1)[kept]


def _nearest(queries: Tensor, points: Tensor, k: int = 1) -> Tensor:
    probes = queries.new_zeros((len(queries), 1), dtype=torch.int32)
    return scan(queries, Cells.single(points, "sqeuclidean"), probes, k).indices


def _gaussians(members: np.ndarray) -> tuple[np.ndarray, ...]:
    """The leading axes, variances and total variance of the steps from each centre to its nearest points."""
    squared = np.einsum("pmw,pmw->pm", members, members)
    near = squared <= _REACH**2 * squared[:, :_CORE].max(axis=1, keepdims=True)
    shares = (near / near.sum(axis=1, keepdims=True)).astype(np.float32)[:, :, None]
    scatter = (members - shares.swapaxes(1, 2) @ members) * np.sqrt(shares)
    sizes, axes = _eigen(scatter.swapaxes(1, 2) @ scatter)
    sizes, axes = sizes[:, ::-1].clip(min=0).astype(np.float64), axes[:, :, ::-1][:, :, :RANK]
    spare = RANK - axes.shape[2]
    elsewhere = sizes[:, RANK:].sum(axis=1) / max(1, sizes.shape[1] - RANK)
    variances = np.column_stack([np.pad(sizes[:, :RANK], ((0, 0), (0, spare))), elsewhere])
    return np.pad(axes, ((0, 0), (0, 0), (0, spare))), variances, sizes.sum(axis=1)


def _eigen(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """torch stays in float32, which is quicker than NumPy's float64 but fails on a rare matrix."""
    with suppress(torch.linalg.LinAlgError):
        sizes, axes = torch.linalg.eigh(torch.from_numpy(matrices))
        if axes.sum().isfinite():
            return sizes.numpy(), axes.numpy()
    return np.linalg.eigh(matrices)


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
    squared, along = np.empty((4, len(strips) * STRIP), np.float32), np.empty(RANK, np.float32)
    near, nearness, costs = (
        np.empty(n_blended, np.int64),
        np.empty(n_blended, np.float32),
        np.empty(n_blended),
    )
    for row in range(n):
        if row % 4 == 0:
            _squared_distances(points, row, strips, squared)
        point, own = points[row, :width], row % 4 * squared.shape[1]
        near[:], nearness[:] = 0, np.inf
        for first in range(0, len(centres), LANES):
            contenders = at_most(load(squared, own + first), nearness[n_blended - 1])
            while contenders:
                patch, contenders = first + lowest_bit(contenders), contenders & (contenders - 1)
                at, found = n_blended - 1, squared[row % 4, patch]
                if patch < len(centres) and found < nearness[at]:
                    while at and found < nearness[at - 1]:
                        near[at], nearness[at] = near[at - 1], nearness[at - 1]
                        at -= 1
                    near[at], nearness[at] = patch, found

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


@inlined
def _squared_distances(points: Any, first: int, strips: Any, squared: Any) -> None:
    """From four points to all centres, which are then read only once. The last point fills up the four."""
    last, width, n_centres = len(points) - 1, strips.shape[1], squared.shape[1]
    r0, r1 = np.uint64(first), np.uint64(min(first + 1, last))
    r2, r3 = np.uint64(min(first + 2, last)), np.uint64(min(first + 3, last))
    for column in range(0, n_centres, STRIP):
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat_wide(0.0)
        at = column * width
        for i in range(np.uint64(width)):
            low, high = load_wide(strips, at), load_wide(strips, at + WIDE)
            at += STRIP
            a0, b0 = _plus_square(a0, low - points[r0, i]), _plus_square(b0, high - points[r0, i])
            a1, b1 = _plus_square(a1, low - points[r1, i]), _plus_square(b1, high - points[r1, i])
            a2, b2 = _plus_square(a2, low - points[r2, i]), _plus_square(b2, high - points[r2, i])
            a3, b3 = _plus_square(a3, low - points[r3, i]), _plus_square(b3, high - points[r3, i])
        for row, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
            store(squared, row * n_centres + column, a)
            store(squared, row * n_centres + column + WIDE, b)


@inlined
def _plus_square(sums: Any, gaps: Any) -> Any:
    return sums + gaps * gaps
