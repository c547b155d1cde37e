"""Repulsion by interpolation on a mesh, whose spacing follows the map."""

from dataclasses import dataclass

import torch
from torch import Tensor

from embedkit.core.device import chunk_elements
from embedkit.core.kernels import uses_kernels
from embedkit.forces.mesh import GridShape, Mesh, as_plane, bounding_box
from embedkit.forces.repulsion.base import Evaluation, RepulsionMethod
from embedkit.forces.student import require_bounded

_SPACING = 0.6
_REFINEMENTS = (4, 2.8, 2, 1.4)
_SPACING_PER_GAP = 0.35  # on a wider mesh, tight clusters lose their order and thin curves lock to it
_AFFORDABLE_NODES = 1 << 23
_FEWEST_POINTS = 400  # among fewer, the error in a point's own term swamps its sum
_MOST_NODES_PER_POINT = 100
_STEPS_PER_PLAN = 10  # a GPU's mesh keeps its sizes this long, since choosing them makes the host wait
_HEADROOM = 1.25


@dataclass
class FFT(RepulsionMethod):
    _pull: Tensor | None = None
    _exaggeration: float = 1.0
    _steps: int = 0  # not calls: reading the KL between steps must not change the map
    _shape: GridShape | None = None

    most_dimensions = 3

    def __post_init__(self) -> None:
        self.mesh = Mesh(_SPACING, self.dof)

    def observe(self, pull: Tensor, exaggeration: float) -> None:
        self._pull, self._exaggeration, self._steps = pull, exaggeration, self._steps + 1

    def prepare(self, points: Tensor) -> Evaluation | None:
        (n, d), on_kernels = points.shape, uses_kernels(points)
        if n < _FEWEST_POINTS:
            return None
        low, high = bounding_box(as_plane(points))
        shape, spacing = self._plan((high - low).tolist()) if on_kernels else self._plan_ahead(high - low)
        if shape.cost() > max(1 << 25, chunk_elements(points.device) // 2):
            return None  # a few far points could ask for any grid
        if on_kernels and shape.cost() > _MOST_NODES_PER_POINT * n:
            return None  # the other methods are then many times quicker
        # On plain tensors the other methods are always the slower.
        nanoseconds = 3e5 + 5 * shape.cost() + 4**d * n if on_kernels else 0
        return Evaluation(nanoseconds, lambda: self.mesh.field_on(points, low, shape, spacing).at(points))

    def _plan(self, extent: list[float]) -> tuple[GridShape, float]:
        """The widest mesh that still tells neighbours apart, or as near to it as is affordable."""
        require_bounded(sum(extent))
        # A mean u of 1 / (1 + d²) gives the usual distance between neighbours. Exaggeration drowns errors.
        closeness = 0.0 if self._pull is None else float(self._pull.mean())
        wanted = _SPACING_PER_GAP * self._exaggeration * max(1 / max(closeness, 1e-6) - 1, 0) ** 0.5
        for refinement in [*(finer for finer in _REFINEMENTS if _SPACING / finer >= wanted), 1]:
            shape, spacing = self.mesh.plan(extent, refinement)
            if shape.cost() <= _AFFORDABLE_NODES:
                break
        return shape, spacing

    def _plan_ahead(self, extent: Tensor) -> tuple[GridShape, Tensor]:
        """Between plans the spacing follows the map's size, on the device."""
        if self._shape is None or self._steps % _STEPS_PER_PLAN == 0:
            self._shape, _ = self._plan([_HEADROOM * side + 10 for side in extent.tolist()])
        fitting = [extent[axis] / (size - 3) for axis, size in enumerate(self._shape.shape)]
        return self._shape, torch.stack(fitting).amax().clamp(min=1e-12).double()
