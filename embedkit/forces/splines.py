"""Between points and a grid, with cubic B-splines. A point touches the 4 nodes per axis around it."""

from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.core.device import chunk_elements
from embedkit.core.kernels import as_array, axes_of, inlined, kernel, primitive
from embedkit.core.simd import LANES, add_to_pair, load, load_pair, splat, total
from embedkit.core.threads import parallel_for, parallel_map, slices

Spacing = float | Tensor  # on a GPU, a tensor that the host never has to read

# The weight of each of the 4 nodes, as a cubic in the point's offset within its cell: [power, node].
_CUBICS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
# The same for eight lanes that hold two rows of a 4 × 4 patch: along a row, rows 0 and 1, rows 2 and 3.
_PATTERNS = np.ascontiguousarray(
    [_CUBICS[:, nodes] for nodes in ([0, 1, 2, 3] * 2, [0] * 4 + [1] * 4, [2] * 4 + [3] * 4)], np.float32
)
_PLANES = _CUBICS.astype(np.float32)
_FIXED_POINT = 2.0**32
_POINTS_PER_PART = 1 << 17


@inlined
def _locate(points: Any, i: int, axis: int, origin: Any, density: float, size: int) -> Any:
    """The first of a point's nodes along one axis, and its offset in the cell. Outsiders move to the edge."""
    position = (points[i, axis] - origin[axis]) * np.float32(density)
    last = np.float32(size - 3)
    position = (position if position < last else last) if position > 0 else np.float32(0)
    node = np.int64(position)
    node -= node == size - 3
    return node, position - np.float32(node)


@inlined
def _weights(pattern: int, t: float) -> Any:
    """The lanes' weights and their derivatives."""
    c0, c1 = load(_PATTERNS, 4 * LANES * pattern), load(_PATTERNS, (4 * pattern + 1) * LANES)
    c2, c3 = load(_PATTERNS, (4 * pattern + 2) * LANES), load(_PATTERNS, (4 * pattern + 3) * LANES)
    return c0 + t * (c1 + t * (c2 + t * c3)), c1 + t * (2.0 * c2 + t * (3.0 * c3))


@inlined
def _plane_weight(plane: int, t: float) -> Any:
    c0, c1, c2, c3 = _PLANES[0, plane], _PLANES[1, plane], _PLANES[2, plane], _PLANES[3, plane]
    return c0 + t * (c1 + t * (c2 + t * c3)), c1 + t * (c2 + c2 + t * (c3 + c3 + c3))


@inlined
def _patch(points: Any, i: int, origin: Any, density: float, grid: Any, d: int) -> Any:
    """Where a point's nodes start in a (planes, rows, columns) grid, and its offsets along the three axes."""
    plane, t_plane = _locate(points, i, 0, origin, density, grid.shape[0]) if d == 3 else (0, np.float32(0))
    row, t_row = _locate(points, i, d - 2, origin, density, grid.shape[1])
    column, t_column = _locate(points, i, d - 1, origin, density, grid.shape[2])
    return (plane * grid.shape[1] + row) * grid.shape[2] + column, t_plane, t_row, t_column


@kernel
def _spread_points(
    start: int, stop: int, points: Any, origin: Any, density: float, axes: Any, grid: Any
) -> None:
    d, stride = len(axes), grid.shape[2]
    for i in range(start, stop):
        corner, t_plane, t_row, t_column = _patch(points, i, origin, density, grid, d)
        along = _weights(0, t_column)[0]
        upper, lower = along * _weights(1, t_row)[0], along * _weights(2, t_row)[0]
        for plane in range(4 if d == 3 else 1):
            share = _plane_weight(plane, t_plane)[0] if d == 3 else np.float32(1)
            add_to_pair(grid, corner, stride, upper * share)
            add_to_pair(grid, corner + 2 * stride, stride, lower * share)
            corner += grid.shape[1] * stride


@inlined
def _sample_point(points: Any, i: int, origin: Any, density: float, grid: Any, d: int) -> Any:
    """The field at one point, and its slope per node along planes, rows and columns."""
    corner, t_plane, t_row, t_column = _patch(points, i, origin, density, grid, d)
    stride = grid.shape[2]
    along, d_along = _weights(0, t_column)
    (upper, d_upper), (lower, d_lower) = _weights(1, t_row), _weights(2, t_row)
    level = by_plane = by_row = splat(0.0)
    for plane in range(4 if d == 3 else 1):
        share, d_share = _plane_weight(plane, t_plane) if d == 3 else (np.float32(1), np.float32(0))
        top, bottom = load_pair(grid, corner, stride), load_pair(grid, corner + 2 * stride, stride)
        sheet = top * upper + bottom * lower
        level, by_plane = level + share * sheet, by_plane + d_share * sheet
        by_row += share * (top * d_upper + bottom * d_lower)
        corner += grid.shape[1] * stride
    return total(level * along), total(by_plane * along), total(by_row * along), total(level * d_along)


@kernel
def _sample_points(
    start: int,
    stop: int,
    points: Any,
    origin: Any,
    density: float,
    axes: Any,
    grid: Any,
    values: Any,
    gradients: Any,
) -> None:
    d = len(axes)
    for i in range(start, stop):
        values[i], by_plane, by_row, by_column = _sample_point(points, i, origin, density, grid, d)
        if d == 3:
            gradients[i, 0] = by_plane * np.float32(density)
        gradients[i, d - 2] = by_row * np.float32(density)
        gradients[i, d - 1] = by_column * np.float32(density)


def _spread_kernel(points: Tensor, origin: Tensor, spacing: Spacing, shape: tuple[int, ...]) -> Tensor:
    n = len(points)
    arguments = as_array(points), as_array(origin), 1 / float(spacing), axes_of(points)

    def spread_part(part: slice) -> np.ndarray:
        grid = np.zeros(shape, np.float32)
        _spread_points(part.start, part.stop, *arguments, grid.reshape(-1, *shape[-2:]))
        return grid

    # The parts depend on the input alone, so the sums round alike at any thread count.
    parts = slices(n, max(_POINTS_PER_PART, int(np.prod(shape)) // 2))
    return torch.from_numpy(reduce(np.ndarray.__iadd__, parallel_map(spread_part, parts)))


def _sample_kernel(points: Tensor, origin: Tensor, spacing: Spacing, grid: Tensor) -> tuple[Tensor, Tensor]:
    values, gradients = np.empty(len(points), np.float32), np.empty(points.shape, np.float32)
    nodes = as_array(grid).reshape(-1, *grid.shape[-2:])
    arguments = as_array(points), as_array(origin), 1 / float(spacing), axes_of(points), nodes
    parallel_for(len(points), 4 ** points.shape[1] / 2, _sample_points, *arguments, values, gradients)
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
