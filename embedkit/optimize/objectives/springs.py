"""Springs along each unit's path, taken implicitly so that the descent is stable at any stiffness."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.core.kernels import as_array, axes_of, kernel, primitive
from embedkit.core.threads import parallel_for
from embedkit.optimize.descent import Objective, Slope


@dataclass(frozen=True)
class Paths:
    """The points path after path. Position `s` holds point `order[s]`, tied to position `s - 1`."""

    order: Tensor  # (n,) int64
    stiffness: Tensor  # (n,), zero where a path begins
    starts: np.ndarray  # (paths + 1,) positions


@dataclass
class WithPathSprings:
    """`objective` plus ½ Σ stiffness · |step - wanted step|² along the paths.

    The slope is the whole gradient solved against the whole curvature: the objective's diagonal plus the
    springs' tridiagonal. `cost` stays the objective's, since that is what progress reports.
    """

    objective: Objective
    paths: Paths
    offsets: Tensor | None = None  # (n, d): the wanted steps, summed along each path

    def slope(self, points: Tensor, exaggeration: float) -> Slope:
        gradient, sizes = self.objective.slope(points, exaggeration)
        slack = points if self.offsets is None else points - self.offsets
        # (D + L)⁻¹(g + L·y) is y - (D + L)⁻¹(y - g/D)·D, in which stiff springs magnify no rounding.
        free = torch.addcmul(slack, gradient, sizes[:, None], value=-1)
        return Slope(slack - smooth(free, sizes.reciprocal(), self.paths), torch.ones_like(sizes))

    def cost(self, points: Tensor) -> float:
        return self.objective.cost(points)


@dataclass
class WithAnchors:
    """`objective` plus ½ Σ stiffness · |y - anchor|²: the same springs, with their earlier ends fixed."""

    objective: Objective
    anchors: Tensor  # (n, d)
    stiffness: Tensor  # (n,)

    def slope(self, points: Tensor, exaggeration: float) -> Slope:
        gradient, sizes = self.objective.slope(points, exaggeration)
        gradient = gradient.addcmul_(points - self.anchors, self.stiffness[:, None])
        return Slope(gradient, sizes.reciprocal().add_(self.stiffness).reciprocal_())

    def cost(self, points: Tensor) -> float:
        return self.objective.cost(points)


@kernel
def _smooth_paths(
    first: int, last: int, starts: Any, order: Any, stiffness: Any, masses: Any, axes: Any, held: Any, z: Any
) -> None:
    """Thomas's algorithm, written with weighted means so that nothing cancels."""
    begin, end, carried = starts[first], starts[last], np.float32(0)
    for s in range(begin, end):
        i, before = order[s], order[max(s - 1, begin)]
        passed = carried * (stiffness[s] / (stiffness[s] + carried)) if stiffness[s] > 0 else np.float32(0)
        held[s] = carried = masses[i] + passed
        share = passed / carried
        for axis in range(len(axes)):
            z[i, axis] += share * (z[before, axis] - z[i, axis])
    for s in range(end - 2, begin - 1, -1):
        i, after = order[s], order[s + 1]
        share = stiffness[s + 1] / (stiffness[s + 1] + held[s])
        for axis in range(len(axes)):
            z[i, axis] += share * (z[after, axis] - z[i, axis])


def _smooth_kernel(targets: Tensor, masses: Tensor, paths: Paths) -> Tensor:
    n_paths, z = len(paths.starts) - 1, targets.clone(memory_format=torch.contiguous_format)
    arrays = [as_array(tensor) for tensor in (paths.order, paths.stiffness, masses)]
    held = np.empty(len(z), np.float32)
    parallel_for(
        n_paths, 15 * len(z) / n_paths, _smooth_paths, paths.starts, *arrays, axes_of(z), held, z.numpy()
    )
    return z


@primitive(_smooth_kernel)
def smooth(targets: Tensor, masses: Tensor, paths: Paths) -> Tensor:
    """The z that minimises Σ mass · |z - target|² + Σ stiffness · |step of z|².

    By cyclic reduction: each round ties every point to those twice as far along its path.
    """
    mass, behind = masses[paths.order, None], paths.stiffness[:, None]
    ahead, load = behind.roll(-1, 0), mass * targets[paths.order]
    for level in range(int(np.diff(paths.starts).max() - 1).bit_length()):
        reach, total = 1 << level, mass + behind + ahead
        back, forth = behind / total.roll(reach, 0), ahead / total.roll(-reach, 0)
        mass = mass + back * mass.roll(reach, 0) + forth * mass.roll(-reach, 0)
        load = load + back * load.roll(reach, 0) + forth * load.roll(-reach, 0)
        behind, ahead = back * behind.roll(reach, 0), forth * ahead.roll(-reach, 0)
    return torch.empty_like(targets).index_copy_(0, paths.order, load / mass)
