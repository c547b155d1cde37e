"""Repulsion within a map, by the method that was asked for or the one that is quickest just now."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from embedkit.core.arguments import check_choice
from embedkit.core.device import chunk_elements, map_on
from embedkit.core.kernels import uses_kernels
from embedkit.forces.repulsion.barnes_hut import tree_repulsion
from embedkit.forces.repulsion.exact import exact_repulsion
from embedkit.forces.repulsion.mesh import GridShape, Mesh, as_plane, bounding_box
from embedkit.forces.student import Forces

METHODS = ("auto", "exact", "barnes_hut", "fft")
DIVERGED = "The map has diverged. Lower the learning_rate, or leave it at 'auto'."
LARGEST_EXTENT = 1e15  # beyond it, squared distances are near the end of float32

_SPACING = 0.6
_REFINEMENTS = (4, 2.8, 2, 1.4)
_SPACING_PER_GAP = 0.35  # on a wider mesh, tight clusters lose their order and thin curves lock to it
_AFFORDABLE_NODES = 1 << 23
_FEWEST_ON_A_MESH = 400  # among fewer points, the error in a point's own term swamps its sum
_ALWAYS_EXACT = 2500  # points, on a CPU
_ALWAYS_EXACT_ON_TENSORS = 4096
_STEPS_PER_PLAN = 10  # a GPU's mesh keeps its sizes this long, since choosing them makes the host wait
_HEADROOM = 1.25


def check_method(method: str, n_components: int) -> str:
    check_choice("method", method, METHODS)
    if method in ("barnes_hut", "fft") and n_components > 3:
        raise ValueError(
            f"method={method!r} maps into 1 to 3 dimensions, not {n_components}. Use 'auto' or 'exact'."
        )
    return method


def _most_nodes(points: Tensor) -> int:
    """A few far points could ask for any grid. Beyond this size the tree takes over."""
    return max(1 << 25, chunk_elements(points.device) // 2)


class Repulsion:
    """Called with a map, returns Σ w·u·Δ and Σ w over each point's others.

    With `segments`, only points in the same run `segments[s]:segments[s + 1]` repel each other.
    """

    def __init__(
        self, method: str = "auto", angle: float = 0.5, dof: float = 1.0, segments: np.ndarray | None = None
    ) -> None:
        self.method, self.angle, self.dof = method, angle, dof
        self.mesh = Mesh(_SPACING, dof)
        self._pull: Tensor | None = None
        self._exaggeration = 1.0
        self._steps = 0  # not calls: reading the KL between steps must not change the map
        self._layout: GridShape | None = None
        self._parts = None if segments is None else self._split(np.asarray(segments, np.int64))

    def _split(self, segments: np.ndarray) -> "list[tuple[slice, np.ndarray | Repulsion]]":
        """Each large segment gets a repulsion of its own, and each run of small ones a single exact call."""
        large = np.flatnonzero(np.diff(segments) > (np.inf if self.method == "exact" else _ALWAYS_EXACT))
        parts: list[tuple[slice, np.ndarray | Repulsion]] = []
        for first, last in pairwise(np.unique([0, *large, *(large + 1), len(segments) - 1])):
            bounds = segments[first : last + 1]
            how = Repulsion(self.method, self.angle, self.dof) if first in large else bounds - bounds[0]
            parts.append((slice(bounds[0], bounds[-1]), how))
        return parts

    def observe(self, pull: Tensor, exaggeration: float) -> None:
        """Take note of each point's Σ p·u, which says how fine a mesh the next calls need."""
        self._pull, self._exaggeration = pull, exaggeration
        self._steps += 1
        for rows, how in self._parts or []:
            if isinstance(how, Repulsion):
                how.observe(pull[rows], exaggeration)

    def __call__(self, points: Tensor) -> Forces:
        vectors, sums = self._with_self(points) if self._parts is None else self._by_parts(points)
        return Forces(vectors, sums.sub_(1))

    def _by_parts(self, points: Tensor) -> Forces:
        def run(part: tuple[slice, np.ndarray | Repulsion]) -> Forces:
            own, how = points[part[0]], part[1]
            if isinstance(how, Repulsion):
                return how._with_self(own)
            return exact_repulsion(own, own, self.dof, how)

        vectors, sums = zip(*map_on(points.device, run, self._parts or []), strict=True)
        return Forces(torch.cat(vectors), torch.cat(sums))

    def _with_self(self, points: Tensor) -> Forces:
        n, d = points.shape
        on_kernels = uses_kernels(points)
        method = "exact" if self.method == "fft" and n < _FEWEST_ON_A_MESH else self.method
        if method == "auto" and (d > 3 or n <= (_ALWAYS_EXACT if on_kernels else _ALWAYS_EXACT_ON_TENSORS)):
            method = "exact"
        if method in ("auto", "fft"):
            low, high = bounding_box(as_plane(points))
            layout, spacing = (
                self._plan((high - low).tolist()) if on_kernels else self._plan_ahead(high - low)
            )
            if method == "auto" and on_kernels:
                method = self._quickest(n, d, layout)
            if method in ("auto", "fft") and layout.cost() <= _most_nodes(points):
                return self.mesh.field_on(points, low, layout, spacing).at(points)
        if method == "exact":
            return exact_repulsion(points, points, self.dof)
        return tree_repulsion(points, points, self.angle, self.dof)

    def _plan(self, extent: list[float]) -> tuple[GridShape, float]:
        """The widest mesh that still tells neighbours apart, or as near to it as is affordable."""
        if not sum(extent) < LARGEST_EXTENT:
            raise FloatingPointError(DIVERGED)
        # A mean u of 1 / (1 + d²) gives the usual distance between neighbours. Exaggeration drowns errors.
        closeness = 0.0 if self._pull is None else float(self._pull.mean())
        wanted = _SPACING_PER_GAP * self._exaggeration * max(1 / max(closeness, 1e-6) - 1, 0) ** 0.5
        for refinement in [*(finer for finer in _REFINEMENTS if _SPACING / finer >= wanted), 1]:
            layout, spacing = self.mesh.plan(extent, refinement)
            if layout.cost() <= _AFFORDABLE_NODES:
                break
        return layout, spacing

    def _plan_ahead(self, extent: Tensor) -> tuple[GridShape, Tensor]:
        """Between plans the spacing follows the map's size, on the device."""
        if self._layout is None or self._steps % _STEPS_PER_PLAN == 0:
            self._layout, _ = self._plan([_HEADROOM * side + 10 for side in extent.tolist()])
        fitting = [extent[axis] / (size - 3) for axis, size in enumerate(self._layout.shape)]
        return self._layout, torch.stack(fitting).amax().clamp(min=1e-12).double()

    def _quickest(self, n: int, d: int, layout: GridShape) -> str:
        """By estimates in nanoseconds, not by a clock: the choice must be the same on every run."""
        pair = 0.13 if self.dof == 1 else 0.6
        costs = {
            "exact": pair * n * n,
            "fft": 6e5 + 9 * layout.cost() + 4**d * n,
            "barnes_hut": 5e5 + n * (100 + pair * 100 * 2**d * (0.5 / max(self.angle, 0.01)) ** d),
        }
        return min(costs, key=costs.__getitem__)
