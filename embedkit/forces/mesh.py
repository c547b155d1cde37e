"""Repulsion from the potential φ = Σ w on a grid: the force is −½ of its gradient.

Convolving by FFT needs the grid padded to twice its size on every axis. On a large grid the kernel is
therefore split. Its smooth far part goes to a coarse grid, and what is left ends at a short radius, so the
fine grid needs hardly any padding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial, reduce
from math import ceil, log2, pi, prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from embedkit.core.device import map_on
from embedkit.core.kernels import as_array, kernel, primitive
from embedkit.forces.splines import Spacing, sample, spread
from embedkit.forces.student import Forces

_REACH = 3  # the near part's radius, in coarse spacings
_FEWEST_NODES = 24  # across a small map, whose forces are differences between nearly equal potentials


class GridShape(NamedTuple):
    """The sizes of a mesh, which the host must know."""

    shape: tuple[int, ...]
    ratio: int  # fine nodes per coarse node; 1 when there is no coarse grid

    @classmethod
    @lru_cache(maxsize=64)
    def covering(cls, cells: tuple[int, ...]) -> "GridShape":
        """The cheapest for a box that is this many spacings long on each axis."""
        options = [cls(tuple(_fft_size(2 * (count + 4)) // 2 for count in cells), 1)]
        for ratio in (4, 8):
            shape = (_fft_size(count + 4 + _REACH * ratio, ratio) - _REACH * ratio for count in cells)
            options.append(cls(tuple(shape), ratio))
        return min(options, key=GridShape.cost)

    def padded(self) -> list[tuple[int, ...]]:
        """The sizes of the transforms, fine grid first."""
        if self.ratio == 1:
            return [tuple(2 * size for size in self.shape)]
        fine = tuple(size + _REACH * self.ratio for size in self.shape)
        return [fine, tuple(_fft_size(2 * (size // self.ratio + 3)) for size in self.shape)]

    def cost(self) -> int:
        """In nodes to transform, with each transform's fixed overhead counted as nodes too."""
        return sum(prod(sizes) + 20_000 for sizes in self.padded())


@cache
def _fft_size(least: int, multiple: int = 2) -> int:
    """Sizes about 12% apart that transform quickly. Few distinct sizes mean few kernels to transform."""
    sizes = (base << shift for shift in range(1, 62) for base in (8, 9, 10, 12, 14))
    return next(size for size in sizes if size >= least and size % multiple == 0)


@dataclass
class Field:
    """The potential of a set of sources, valid from `origin` to `origin + (shape − 3) · spacing`."""

    origin: Tensor
    spacing: Spacing
    grid: Tensor  # spline coefficients of φ − offset
    offset: float | Tensor

    def at(self, queries: Tensor) -> Forces:
        values, gradients = sample(as_plane(queries), self.origin, self.spacing, self.grid)
        return Forces(gradients[:, : queries.shape[1]].mul_(-0.5), values.add_(self.offset))


class Mesh:
    """Computes potentials, and keeps the kernel's spectra for as long as the grid stays the same."""

    def __init__(self, spacing: float, dof: float = 1.0) -> None:
        self.widest_spacing = spacing * min(1.0, dof**0.5)  # a heavy tail comes with a narrow core
        self.dof = dof
        self._kept: tuple[object, list[Tensor], Spacing] = (None, [], 0.0)

    def plan(self, extent: list[float], refinement: float = 1) -> tuple[GridShape, float]:
        """Sizes and a spacing for a box with sides of these lengths."""
        fitting = max(*extent, 1e-12) / _FEWEST_NODES
        spacing = min(self.widest_spacing / refinement, 2.0 ** ceil(log2(fitting)))
        return GridShape.covering(tuple(ceil(side / spacing) for side in extent)), spacing

    def field_on(self, sources: Tensor, origin: Tensor, sizes: GridShape, spacing: Spacing) -> Field:
        charges = spread(as_plane(sources), origin, spacing, sizes.shape)
        key = None if isinstance(spacing, Tensor) else (sizes, spacing)
        kept = self._kept
        if key is None or key != kept[0]:
            kept = self._kept = (key, *_spectra(sizes, spacing, self.dof, charges))
        _, spectra, floor = kept
        padded = sizes.padded()

        def far_field() -> Tensor:
            stencil = _refinement(sizes.ratio, charges.dtype, charges.device)
            return _refine(_convolve(_coarsen(charges, stencil), spectra[1], padded[1]), stencil)

        near_field = partial(_convolve, charges, spectra[0], padded[0])
        if sizes.ratio == 1:
            grid = near_field()
        else:
            fields: list[Callable[[], Tensor]] = [near_field, far_field]
            near, far = map_on(charges.device, lambda field: field(), fields)
            grid = far.add_(near)
        return Field(origin, spacing, grid.contiguous(), floor * len(sources))


def as_plane(points: Tensor) -> Tensor:
    """One-dimensional maps are handled as a line in the plane."""
    return torch.nn.functional.pad(points, (0, 1)) if points.shape[1] == 1 else points


def bounding_box(points: Tensor) -> tuple[Tensor, Tensor]:
    n, d = points.shape
    if n >= 4096:  # reducing a wide view first is many times quicker than reducing narrow columns
        wide = points[: n - n % 64].reshape(-1, 64 * d)
        points = torch.cat([wide.amin(dim=0).view(64, d), wide.amax(dim=0).view(64, d), points[-64:]])
    return points.amin(dim=0), points.amax(dim=0)


def _convolve(charges: Tensor, spectrum: Tensor, padded: tuple[int, ...]) -> Tensor:
    transform = torch.fft.rfftn(charges, s=padded)
    torch.view_as_real(transform).mul_(spectrum)
    return torch.fft.irfftn(transform, s=padded)[tuple(map(slice, charges.shape))]


def _spectra(sizes: GridShape, spacing: Spacing, dof: float, like: Tensor) -> tuple[list[Tensor], Spacing]:
    """The spectra of the kernel's parts, and the constant taken off the kernel to keep its digits."""

    def weight(squared: Any) -> Any:
        return (1 + squared / dof) ** -dof

    def far_part(squared: Tensor) -> Tensor:
        # Inside the radius, the kernel's Taylor series in d² about the radius: smooth, and a smooth join.
        edge = (_REACH * sizes.ratio * spacing) ** 2
        t = (edge - squared) / (dof + edge)
        series = 1 + dof * t * (1 + (dof + 1) / 2 * t * (1 + (dof + 2) / 3 * t))
        return torch.where(squared < edge, weight(edge) * series, weight(squared))

    floor = weight((max(sizes.shape) * spacing) ** 2)
    padded = sizes.padded()
    if sizes.ratio == 1:
        return [_spectrum(lambda s: weight(s) - floor, padded[0], spacing, like)], floor
    near = _spectrum(lambda s: weight(s) - far_part(s), padded[0], spacing, like, _REACH * sizes.ratio)
    return [near, _spectrum(lambda s: far_part(s) - floor, padded[1], sizes.ratio * spacing, like)], floor


def _spectrum(
    weight: Callable[[Tensor], Tensor], sizes: tuple[int, ...], spacing: Spacing, like: Tensor, reach: int = 0
) -> Tensor:
    """The kernel's spectrum over the spline's, twice: once for spreading and once for sampling.

    The kernel is even, so one corner of it is transformed, an axis at a time. If it ends within `reach`
    nodes, only those are summed.
    """
    lengths = [min(size // 2 + 1, reach or size) for size in sizes]
    steps = [torch.arange(length, dtype=torch.float64, device=like.device) for length in lengths]
    values = weight(reduce(lambda a, b: a[..., None] + b, [(step * spacing) ** 2 for step in steps]))
    values = values.to(like.dtype)
    for axis, size in enumerate(sizes):
        is_last, values = axis == len(sizes) - 1, values.movedim(0, -1)
        frequencies, terms = _axis_terms(
            size, lengths[axis] if reach else 0, is_last, like.dtype, like.device
        )
        values = values @ terms if reach else torch.fft.hfft(values, n=size)[..., frequencies] * terms
    return values.contiguous().unflatten(-1, (-1, 2))


@lru_cache(maxsize=16)
def _axis_terms(
    size: int, n_nodes: int, is_last: bool, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """An axis's frequencies, and the spline's inverse at each; times the cosines of `n_nodes`, if any.

    A real transform keeps half of its last axis, each frequency as a real and an imaginary part.
    """
    frequencies = np.arange(size // 2 + 1).repeat(2) if is_last else np.arange(size)
    angles, nodes = frequencies * (2 * pi / size), np.arange(n_nodes)[:, None]
    weights = (3 / (2 + np.cos(angles))) ** 2
    if n_nodes:
        weights = weights * np.cos(nodes * angles) * (2 - ((nodes == 0) | (2 * nodes == size)))
    return torch.tensor(frequencies, device=device), torch.tensor(weights, dtype=dtype, device=device)


@cache
def _refinement(ratio: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """(4, ratio): a coarse B-spline as the sum of fine ones that it exactly is."""
    taps = reduce(np.convolve, [np.ones(ratio)] * 4) / ratio**3
    return torch.tensor(np.pad(taps, (0, 3)).reshape(4, ratio), dtype=dtype, device=device)


def _coarsen(grid: Tensor, stencil: Tensor) -> Tensor:
    for _ in range(grid.ndim):
        coarse = _resample(grid.reshape(len(grid), -1), stencil, True)
        grid = coarse.view(-1, *grid.shape[1:]).movedim(0, -1)
    return grid


def _refine(grid: Tensor, stencil: Tensor) -> Tensor:
    """The transpose of `_coarsen`."""
    for _ in range(grid.ndim):
        grid = grid.movedim(-1, 0)
        grid = _resample(grid.reshape(len(grid), -1), stencil, False).view(-1, *grid.shape[1:])
    return grid


@kernel
def _resample_rows(rows: Any, stencil: Any, to_coarse: bool) -> Any:
    ratio, width = stencil.shape[1], rows.shape[1]
    result = np.zeros((len(rows) // ratio + 3 if to_coarse else (len(rows) - 3) * ratio, width), np.float32)
    for fine in range(len(rows if to_coarse else result)):
        for shift in range(4):
            coarse, weight = fine // ratio + 3 - shift, stencil[shift, fine % ratio]
            source, target = (rows[fine], result[coarse]) if to_coarse else (rows[coarse], result[fine])
            for column in range(width):
                target[column] += weight * source[column]
    return result


def _resample_kernel(rows: Tensor, stencil: Tensor, to_coarse: bool) -> Tensor:
    return torch.from_numpy(_resample_rows(as_array(rows), as_array(stencil), to_coarse))


@primitive(_resample_kernel)
def _resample(rows: Tensor, stencil: Tensor, to_coarse: bool) -> Tensor:
    """The rows of a fine grid summed into those of a coarse one, or the transpose of that."""
    if not to_coarse:
        return (stencil.flip(0).T @ rows.unfold(0, 4, 1).mT).flatten(0, 1)
    parts = stencil @ rows.unflatten(0, (-1, stencil.shape[1]))
    coarse = rows.new_zeros((len(parts) + 3, rows.shape[1]))
    for shift in range(4):
        coarse[3 - shift : 3 - shift + len(parts)] += parts[:, shift]
    return coarse
