"""A weak force that keeps the data's overall arrangement, about which the KL divergence says almost nothing.

It raises a correlation, so it neither cares for the map's size nor shrinks it. It is divided by the map's
squared radius, as the repulsion in effect is, so that one weight serves a map of any size.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.core.device import chunk_elements
from embedkit.core.graph import Graph
from embedkit.core.kernels import as_array, axes_of, kernel, primitive
from embedkit.core.simd import (
    WIDE,
    add_total_to_row,
    load_points_wide,
    load_wide,
    splat_point_wide,
    sqrt,
    squared_norm,
)
from embedkit.core.threads import parallel_for, slices
from embedkit.data.matrices import sample_rows
from embedkit.optimize.descent import Objective, Slope

LANDMARKS = 48  # whole vectors at any width

LEAST_WEIGHT = 0.06  # with it, the fast schedule arranges clusters as well as the classic one

_DISTANCE_WEIGHT = 5.6  # per unit of `global_weight`
_SMOOTHING_STEPS = (2, 10)  # among groups, and among single points
_STEPS_PER_FORCE = 5  # at the least weight; a stronger force that lagged so would swing
_SAMPLE = 256  # groups that the map's size and the correlation are estimated from
_TINY = 1e-20


@dataclass
class Landmarks:
    """A few points, and how far each group of neighbouring points should be from each."""

    rows: Tensor  # (LANDMARKS,)
    groups: Tensor  # (n,): each point's group
    heads: Tensor  # (groups,): the point that stands for each
    wanted: Tensor  # (groups, LANDMARKS), with a mean of zero and a variance of one

    @classmethod
    def of(
        cls, rows: Tensor, groups: Tensor, heads: Tensor, distances: np.ndarray, graph: Graph
    ) -> "Landmarks":
        """From (groups, LANDMARKS) numbers that rank as the input's distances do.

        Their ranks are averaged along the groups' `graph`: neighbours sent different ways would tear apart.
        """
        sample = np.sort(distances[sample_rows(len(distances), _SAMPLE)], axis=None)
        levels = sample[np.linspace(0, len(sample) - 1, 64).astype(int)]
        wanted, matrix = np.empty(distances.shape, np.float32), graph.to_scipy()
        for part in slices(len(wanted), 4096):
            wanted[part] = np.searchsorted(levels, distances[part])
        masses = matrix.sum(axis=1)[:, None]
        for _ in range(_SMOOTHING_STEPS[len(heads) == len(groups)]):
            wanted = np.divide(matrix @ wanted, masses, out=wanted, where=masses > 0)
        wanted -= wanted.mean(dtype=np.float64)
        wanted /= max(float(wanted.std()), 1.0)  # less than one rank is rounding
        return cls(rows, groups, heads, torch.as_tensor(wanted, device=rows.device))

    def grouped(self, groups: Tensor, heads: Tensor) -> "Landmarks":
        """For a map that has one point for each of these groups."""
        each = torch.arange(len(heads), device=heads.device)
        return Landmarks(groups[self.rows], each, each, self.wanted[self.groups[heads]])


class WithDistances:
    """`objective`, plus a force that correlates the distances to landmarks with those wanted."""

    def __init__(self, objective: Objective, landmarks: Landmarks, weight: float, lasting: float) -> None:
        self.objective, self.landmarks, self.weight, self.lasting = objective, landmarks, weight, lasting
        self.sample = torch.as_tensor(
            sample_rows(len(landmarks.heads), _SAMPLE), device=landmarks.heads.device
        )
        self._steps, self._period = 0, _STEPS_PER_FORCE if weight <= LEAST_WEIGHT else 1

    def slope(self, points: Tensor, exaggeration: float) -> Slope:
        gradient, sizes = self.objective.slope(points, exaggeration)
        if self._steps % self._period == 0:
            # Clusters that are still forming tear easily.
            self._forces, self._stiffness = self._pull(
                points, self.weight * min(1, self.lasting / exaggeration)
            )
        self._steps += 1
        if self._period == 1:
            sizes.reciprocal_().add_(self._stiffness).reciprocal_()
        return Slope(gradient.add_(self._forces), sizes)

    def cost(self, points: Tensor) -> float:
        return self.objective.cost(points)

    def _pull(self, points: Tensor, weight: float) -> tuple[Tensor, Tensor]:
        """The force's gradient at each point, and its curvature."""
        landmarks, rows = self.landmarks, self.sample
        marks, heads = points[landmarks.rows], points.index_select(0, landmarks.heads)
        shown = torch.cdist(heads[rows], marks)
        mean, deviation = shown.mean(), shown.std() + _TINY
        correlation = ((shown - mean) * landmarks.wanted[rows]).mean() / deviation
        stiffness = _DISTANCE_WEIGHT * weight / (1 + heads[rows].var(dim=0, correction=0).sum())
        line = torch.stack([correlation, -correlation * mean, -deviation]) * (stiffness / LANDMARKS)
        forces = stress(heads, marks, landmarks.wanted, line)
        return (forces - forces[rows].mean(dim=0)).index_select(0, landmarks.groups), stiffness


@kernel
def _stress_rows(
    start: int, stop: int, points: Any, planes: Any, wanted: Any, line: Any, axes: Any, forces: Any
) -> None:
    for i in range(start, stop):
        here = splat_point_wide(points, i, axes)
        force = here * 0.0
        for j in range(0, LANDMARKS, WIDE):
            delta = here - load_points_wide(planes, j, LANDMARKS, axes)
            distance = sqrt(squared_norm(delta) + _TINY)
            force += delta * (line[0] + (line[1] + line[2] * load_wide(wanted, i * LANDMARKS + j)) / distance)
        add_total_to_row(forces, i, force)


def _stress_kernel(points: Tensor, marks: Tensor, wanted: Tensor, line: Tensor) -> Tensor:
    forces, arrays = np.zeros(points.shape, np.float32), map(as_array, (points, marks.T, wanted, line))
    parallel_for(len(points), LANDMARKS / 4, _stress_rows, *arrays, axes_of(points), forces)
    return torch.from_numpy(forces)


@primitive(_stress_kernel)
def stress(points: Tensor, marks: Tensor, wanted: Tensor, line: Tensor) -> Tensor:
    """Σ (a·distance + b + c·wanted) · the direction from each of `marks`, where `line` is (a, b, c)."""
    forces = torch.empty_like(points)
    for rows in slices(len(points), chunk_elements(points.device) // marks.numel()):
        delta = points[rows, None] - marks
        distances = (delta.square().sum(dim=2) + _TINY).sqrt()
        forces[rows] = (delta * (line[0] + (line[1] + line[2] * wanted[rows]) / distances)[..., None]).sum(
            dim=1
        )
    return forces
