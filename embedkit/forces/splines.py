"""Between points and a grid, with cubic B-splines. A point touches the 4 nodes per axis around it."""

from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.core.device import chunk_elements
from embedkit.core.kernels import as_array, axes_of, inlined, kernel, primitive
from embedkit.core.simd import (
    LANES,
    WIDE,
    add_to_pair,
    dot,
    gather_fours_wide,
    load,
    load_wide,
    splat_point_wide,
    store,
)
from embedkit.core.threads import parallel_for, parallel_map, slices

Spacing = float | Tensor  # on a GPU, a tensor that the host never has to read

# The weight of each of the 4 nodes, as a cubic in the point's offset within its cell: [power, node].
_CUBICS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
# The same for eight lanes that hold two rows of a 4 × 4 patch: along a row, rows 0 and 1, rows 2 and 3.
_PATTERNS = np.ascontiguousarray(
    [_CUBICS[:, nodes] for nodes in ([0, 1, 2, 3] * 2, [0] * 4 + [1] * 4, [2] * 4 + [3] * 4)], np.float32
)
_POWERS = _CUBICS.astype(np.float32)
_FIXED_POINT = 2.0**32
_POINTS_PER_PART = 1 << 17
_BLOCK = 128  # points that are located at a time, which lets the compiler use vectors for it
_STRIPES = 8


@inlined
def _locate(points: Any, origin: Any, density: float, grid: Any, d: int, corners: Any, offsets: Any) -> None:
    """Where each point's nodes start in a (planes, rows, columns) grid, and its offsets within its cell.

    `points` is flat, and so is `offsets`, which holds one axis after another. Outsiders move to the edge.
    """
    lows, sizes = (origin[0], origin[d - 2], origin[d - 1]), grid.shape
    for i in range(np.uint64(len(points) // d)):
        corner = np.int32(0)
        for axis in range(3 - d, 3):
            own, size = np.uint64(axis + d - 3), np.int32(sizes[axis])
            position = (points[i * np.uint64(d) + own] - lows[axis]) * np.float32(density)
            position = min(position, np.float32(size - 3)) if position > 0 else np.float32(0)
            node = min(np.int32(position), np.int32(size - 4))
            corner = np.int32(corner * size + node)
            offsets[own * np.uint64(_BLOCK) + i] = position - np.float32(node)
        corners[i] = corner


@inlined
def _cubic(c0: Any, c1: Any, c2: Any, c3: Any, t: Any) -> Any:
    """Its value and its derivative."""
    return c0 + t * (c1 + t * (c2 + t * c3)), c1 + t * (c2 + c2 + t * (c3 + c3 + c3))


@inlined
def _pattern(pattern: int, t: float) -> Any:
    """The weights of one point on the nodes of one of `_PATTERNS`."""
    c0, c1 = load(_PATTERNS, 4 * LANES * pattern), load(_PATTERNS, (4 * pattern + 1) * LANES)
    c2, c3 = load(_PATTERNS, (4 * pattern + 2) * LANES), load(_PATTERNS, (4 * pattern + 3) * LANES)
    return _cubic(c0, c1, c2, c3, t)[0]


@inlined
def _weight(node: int, t: Any) -> Any:
    return _cubic(_POWERS[0, node], _POWERS[1, node], _POWERS[2, node], _POWERS[3, node], t)


@inlined
def _four_weights(t: Any) -> Any:
    four = (0, 0, 0, 0)
    c0, c1 = splat_point_wide(_POWERS, 0, four), splat_point_wide(_POWERS, 1, four)
    return _cubic(c0, c1, splat_point_wide(_POWERS, 2, four), splat_point_wide(_POWERS, 3, four), t)


@kernel
def _spread_points(points: Any, origin: Any, density: float, axes: Any, grid: Any) -> None:
    d, stride = len(axes), grid.shape[2]
    corners, offsets = np.empty((_STRIPES, _BLOCK), np.int32), np.empty((_STRIPES, d * _BLOCK), np.float32)
    counts, length = np.empty(_STRIPES, np.int64), -(len(points) // d // -_STRIPES)
    # Consecutive points share nodes, and would wait for each other's sums. Distant stripes take turns.
    for first in range(0, length, _BLOCK):
        for stripe in range(_STRIPES):
            own = points[stripe * length * d : (stripe + 1) * length * d][first * d : (first + _BLOCK) * d]
            _locate(own, origin, density, grid, d, corners[stripe], offsets[stripe])
            counts[stripe] = len(own) // d
        for i in range(np.uint64(counts[0])):
            for stripe in range(_STRIPES):
                if i < counts[stripe]:
                    corner, t = np.int64(corners[stripe, i]), offsets[stripe, i::_BLOCK]
                    along = _pattern(0, t[d - 1])
                    upper, lower = along * _pattern(1, t[d - 2]), along * _pattern(2, t[d - 2])
                    for plane in range(4 if d == 3 else 1):
                        share = _weight(plane, t[0])[0] if d == 3 else np.float32(1)
                        add_to_pair(grid, corner, stride, upper * share)
                        add_to_pair(grid, corner + 2 * stride, stride, lower * share)
                        corner += grid.shape[1] * stride


@inlined
def _sample_lanes(grid: Any, corners: Any, offsets: Any, at: int, d: int) -> Any:
    """The field at consecutive points, and its slope per node along planes, rows and columns."""
    t_plane, t_row = load_wide(offsets, at), load_wide(offsets, (d - 2) * _BLOCK + at)
    along, d_along = _four_weights(load_wide(offsets, (d - 1) * _BLOCK + at))
    level = by_plane = by_row = along * 0.0
    for plane in range(4 if d == 3 else 1):
        share, d_share = _weight(plane, t_plane)
        for row in range(4):
            nodes = gather_fours_wide(grid, (plane * grid.shape[1] + row) * grid.shape[2], corners, at)
            weight, d_weight = _weight(row, t_row)
            if d == 3:
                by_plane += nodes * (weight * d_share)
                weight, d_weight = weight * share, d_weight * share
            level, by_row = level + nodes * weight, by_row + nodes * d_weight
    return dot(level, along), dot(by_plane, along), dot(by_row, along), dot(level, d_along)


@kernel
def _sample_points(
    start: int, stop: int, points: Any, origin: Any, density: float, axes: Any, grid: Any,
    values: Any, gradients: Any,
) -> None:  # fmt: skip
    d, corners = len(axes), np.zeros(_BLOCK, np.int32)
    offsets, results = np.zeros(d * _BLOCK, np.float32), np.empty((4, _BLOCK), np.float32)
    for first in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - first)
        _locate(points[first * d : (first + count) * d], origin, density, grid, d, corners, offsets)
        for at in range(0, count, WIDE):
            for kind, lanes in enumerate(_sample_lanes(grid, corners, offsets, at, d)):
                store(results, kind * _BLOCK + at, lanes)
        own_values, own_gradients = values[first:], gradients[first * d :]
        for i in range(count):
            own_values[i] = results[0, i]
            for axis in range(d):
                own_gradients[np.uint64(i * d + axis)] = results[4 - d + axis, i] * np.float32(density)


def _spread_kernel(points: Tensor, origin: Tensor, spacing: Spacing, shape: tuple[int, ...]) -> Tensor:
    n = len(points)
    arguments = as_array(origin), 1 / float(spacing), axes_of(points)

    def spread_part(part: slice) -> np.ndarray:
        grid = np.zeros(shape, np.float32)
        _spread_points(as_array(points)[part].ravel(), *arguments, grid.reshape(-1, *shape[-2:]))
        return grid

    # The parts depend on the input alone, so the sums round alike at any thread count.
    parts = slices(n, max(_POINTS_PER_PART, int(np.prod(shape)) // 2))
    return torch.from_numpy(reduce(np.ndarray.__iadd__, parallel_map(spread_part, parts)))


def _sample_kernel(points: Tensor, origin: Tensor, spacing: Spacing, grid: Tensor) -> tuple[Tensor, Tensor]:
    values, gradients = np.empty(len(points), np.float32), np.empty(points.shape, np.float32)
    nodes = as_array(grid).reshape(-1, *grid.shape[-2:])
    arguments = as_array(points).ravel(), as_array(origin), 1 / float(spacing), axes_of(points), nodes
    parallel_for(len(points), 4 ** points.shape[1] / 6, _sample_points, *arguments, values, gradients.ravel())
    return torch.from_numpy(values), torch.from_numpy(gradients)


def _stencil(
    points: Tensor, origin: Tensor, spacing: Spacing, shape: tuple[int, ...]
) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """Flat node numbers (n, 4, 4, ...), and each axis's weights and derivatives, shaped to match."""
    n, d = points.shape
    nodes, weights, slopes = points.new_zeros((), dtype=torch.int64), [], []
    for axis, size in enumerate(shape):
        position = ((points[:, axis] - origin[axis]) / spacing).clamp(0, size - 3)
        first = position.floor().clamp(max=size - 4)
        t = position - first
        spread_out = (n, *(4 if other == axis else 1 for other in range(d)))
        nodes = nodes * size + (first.long()[:, None] + torch.arange(4, device=points.device)).view(
            spread_out
        )
        weights.append(
            torch.stack([a + t * (b + t * (c + t * e)) for a, b, c, e in _CUBICS.T], 1).view(spread_out)
        )
        slopes.append(
            torch.stack([b + t * (2 * c + t * (3 * e)) for _, b, c, e in _CUBICS.T], 1).view(spread_out)
        )
    return nodes, weights, slopes


def _parts(points: Tensor) -> tuple[Tensor, ...]:
    return points.split(chunk_elements(points.device) // 4 ** points.shape[1])


@primitive(_spread_kernel)
def spread(points: Tensor, origin: Tensor, spacing: Spacing, shape: tuple[int, ...]) -> Tensor:
    """A grid of 2 or 3 axes holding one unit of charge per point. Its second node lies at `origin`."""
    grid = torch.zeros(shape, dtype=torch.int64, device=points.device)  # integers add up alike in any order
    for part in _parts(points):
        nodes, weights, _ = _stencil(part, origin, spacing, shape)
        grid.view(-1).index_add_(
            0, nodes.flatten(), (reduce(torch.mul, weights) * _FIXED_POINT).long().flatten()
        )
    return grid.to(points.dtype) / _FIXED_POINT


@primitive(_sample_kernel)
def sample(points: Tensor, origin: Tensor, spacing: Spacing, grid: Tensor) -> tuple[Tensor, Tensor]:
    """The value and gradient, at each point, of the spline whose coefficients are `grid`."""
    results = []
    for part in _parts(points):
        nodes, weights, slopes = _stencil(part, origin, spacing, grid.shape)
        near = grid.flatten()[nodes]
        factors = [weights] + [
            [*weights[:axis], slope, *weights[axis + 1 :]] for axis, slope in enumerate(slopes)
        ]
        results.append(
            torch.stack([reduce(torch.mul, each, near).flatten(1).sum(dim=1) for each in factors], 1)
        )
    both = torch.cat(results)
    return both[:, 0], both[:, 1:] / spacing
