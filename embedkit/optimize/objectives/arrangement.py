"""Weak forces that keep the data's overall arrangement, about which the KL divergence says almost nothing.

Both raise a correlation, so neither cares for the map's size or shrinks it. Both are divided by the map's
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

_START_WEIGHT = 0.05  # per unit of exaggeration; three times this tears clusters that the start shows mixed
_DISTANCE_WEIGHT = 5.6  # per unit of `global_weight`
_SMOOTHING_STEPS = 10
_SAMPLE = 1024  # points that the map's size and correlations are estimated from
_TINY = 1e-20


def _sample(points: Tensor) -> Tensor:
    return torch.as_tensor(sample_rows(len(points), _SAMPLE), device=points.device)


def _stiffened(sizes: Tensor, stiffness: Tensor) -> Tensor:
    return sizes.reciprocal_().add_(stiffness).reciprocal_()


class NearStart:
    """`objective`, and while the exaggeration is above `lasting`, a pull towards the shape of `start`.

    Short classic steps leave clusters about where the start had them. Long steps would forget it.
    """

    def __init__(self, objective: Objective, start: Tensor, lasting: float) -> None:
        self.objective, self.lasting, self.rows = objective, lasting, _sample(start)
        start = start - start.mean(dim=0)
        self.shape = start / start.square().sum(dim=1).mean().sqrt().clamp(min=_TINY)
        self.sampled_shape = self.shape[self.rows]

    def slope(self, points: Tensor, exaggeration: float) -> Slope:
        gradient, sizes = self.objective.slope(points, exaggeration)
        if exaggeration <= self.lasting:
            return Slope(gradient, sizes)
        sample = points[self.rows]
        sample -= (centre := sample.mean(dim=0))
        squared_radius = sample.square().sum() / len(sample) + _TINY
        correlation = (sample * self.sampled_shape).sum() / len(sample) / squared_radius.sqrt()
        stiffness = _START_WEIGHT * exaggeration / (1 + squared_radius)
        gradient.addcmul_(points - centre, stiffness * correlation)
        gradient.addcmul_(self.shape, -stiffness * squared_radius.sqrt())
        return Slope(gradient, _stiffened(sizes, stiffness))

    def cost(self, points: Tensor) -> float:
        return self.objective.cost(points)


@dataclass
class Landmarks:
    """A few points, and how far every point should be from each."""

    rows: Tensor  # (LANDMARKS,)
    wanted: Tensor  # (n, LANDMARKS), with a mean of zero and a variance of one

    @classmethod
    def of(cls, rows: Tensor, distances: np.ndarray, graph: Graph) -> "Landmarks":
        """From (n, LANDMARKS) numbers that rank as the input's distances do.

        Their ranks are averaged along `graph`: neighbours that were sent different ways would tear apart.
        """
        levels = np.quantile(
            distances[sample_rows(len(distances), _SAMPLE)], np.linspace(0, 1, 256), method="lower"
        )
        wanted, matrix = np.searchsorted(levels, distances).astype(np.float32), graph.to_scipy()
        masses = matrix.sum(axis=1)[:, None]
        for _ in range(_SMOOTHING_STEPS):
            wanted = np.divide(matrix @ wanted, masses, out=wanted, where=masses > 0)
        wanted -= wanted.mean(dtype=np.float64)
        wanted /= max(float(wanted.std(dtype=np.float64)), 1.0)  # less than one rank is rounding
        return cls(rows, torch.as_tensor(wanted, device=rows.device))


class WithDistances:
    """`objective`, plus a force that correlates the distances to landmarks with those wanted."""

    def __init__(self, objective: Objective, landmarks: Landmarks, weight: float, lasting: float) -> None:
        self.objective, self.landmarks, self.weight = objective, landmarks, weight
        self.lasting, self.rows = lasting, _sample(landmarks.wanted)

    def slope(self, points: Tensor, exaggeration: float) -> Slope:
        gradient, sizes = self.objective.slope(points, exaggeration)
        marks, sample, wanted = points[self.landmarks.rows], points[self.rows], self.landmarks.wanted
        shown = (sample[:, None] - marks).norm(dim=2)
        mean, deviation = shown.mean(), shown.std() + _TINY
        correlation = ((shown - mean) * wanted[self.rows]).mean() / deviation
        weight = self.weight * min(
            1, self.lasting / exaggeration
        )  # clusters that are still forming tear easily
        stiffness = _DISTANCE_WEIGHT * weight / (1 + sample.var(dim=0).sum())
        forces = stress(points, marks, wanted, torch.stack([correlation, -correlation * mean, -deviation]))
        gradient.addcmul_(forces - forces[self.rows].mean(dim=0), stiffness / LANDMARKS)
        return Slope(gradient, _stiffened(sizes, stiffness))

    def cost(self, points: Tensor) -> float:
        return self.objective.cost(points)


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
