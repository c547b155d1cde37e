"""Repulsion by summing over every pair, in any number of dimensions."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.core.device import chunk_elements
from embedkit.core.kernels import as_array, axes_of, inlined, kernel, primitive
from embedkit.core.simd import (
    WIDE,
    add_total_to_row,
    keep_first,
    load_points_wide,
    splat_point_wide,
    splat_wide,
    squared_norm,
    total,
)
from embedkit.core.threads import parallel_for, slices
from embedkit.forces.repulsion.base import Evaluation, RepulsionMethod
from embedkit.forces.student import Forces, student, student_lanes


@inlined
def _push(here: Any, there: Any, dof: float) -> Any:
    delta = here - there
    u, w = student_lanes(squared_norm(delta), dof)
    return delta, u, w


@kernel
def _repel_rows(
    start: int,
    stop: int,
    queries: Any,
    planes: Any,
    bounds: Any,
    dof: float,
    axes: Any,
    vectors: Any,
    sums: Any,
) -> None:
    segment, stride = 0, planes.shape[1]
    for i in range(start, stop):
        while i >= bounds[segment + 1] and segment + 2 < len(bounds):
            segment += 1
        here, first, end = splat_point_wide(queries, i, axes), bounds[segment], bounds[segment + 1]
        force, mass = here * 0.0, splat_wide(0.0)
        tail = end - (end - first) % WIDE
        for j in range(first, tail, WIDE):
            delta, u, w = _push(here, load_points_wide(planes, j, stride, axes), dof)
            force, mass = force + (w * u) * delta, mass + w
        delta, u, w = _push(here, load_points_wide(planes, tail, stride, axes), dof)
        w = keep_first(w, end - tail)
        add_total_to_row(vectors, i, force + (w * u) * delta)
        sums[i] = total(mass + w)


def _exact_kernel(
    queries: Tensor, sources: Tensor, dof: float = 1.0, segments: np.ndarray | None = None
) -> Forces:
    n, d = sources.shape
    planes = np.zeros((d, n + WIDE), np.float32)
    planes[:, :n] = sources.numpy().T
    bounds = np.array([0, n] if segments is None else segments, np.int64)
    vectors, sums = np.zeros(queries.shape, np.float32), np.empty(len(queries), np.float32)
    arguments = as_array(queries), planes, bounds, float(dof), axes_of(queries), vectors, sums
    parallel_for(len(queries), 10 + n / (len(bounds) - 1) / WIDE, _repel_rows, *arguments)
    return Forces(torch.from_numpy(vectors), torch.from_numpy(sums))


@lru_cache(maxsize=8)
def _segment_of_each_row(segments: tuple[int, ...], device: torch.device) -> Tensor:
    """Kept, since copying it to a GPU at every step would make the host wait."""
    return torch.as_tensor(np.repeat(np.arange(len(segments) - 1), np.diff(segments)), device=device)


@primitive(_exact_kernel)
def exact_repulsion(
    queries: Tensor, sources: Tensor, dof: float = 1.0, segments: np.ndarray | None = None
) -> Forces:
    """Σ w·u·Δ and Σ w over all sources. A query that is itself a source adds 1 to its own sum.

    With `segments`, the queries are the sources, and meet only within `segments[s]:segments[s + 1]`.
    """
    vectors, sums = torch.empty_like(queries), queries.new_empty(len(queries))
    budget = chunk_elements(queries.device) // queries.shape[1]
    size = budget // max(1, len(sources))
    if segments is not None:
        size = min(budget // (4 * int(np.diff(segments).max())), int((budget / 2) ** 0.5))
        owners = _segment_of_each_row(tuple(segments), queries.device)
    for rows in slices(len(queries), size):
        met = slice(None)
        if segments is not None:
            first, last = np.searchsorted(segments, [rows.start, rows.stop - 1], side="right")
            met = slice(segments[first - 1], segments[last])
        delta = queries[rows, None] - sources[met]
        u, w = student(delta.square().sum(dim=2), dof)
        if segments is not None:
            w = w * (owners[rows, None] == owners[met])
        vectors[rows], sums[rows] = ((w * u)[..., None] * delta).sum(dim=1), w.sum(dim=1)
    return Forces(vectors, sums)


@dataclass
class Exact(RepulsionMethod):
    segments: np.ndarray | None = None

    def prepare(self, points: Tensor) -> Evaluation:
        nanoseconds = self.pair_ns * len(points) ** 2
        return Evaluation(nanoseconds, lambda: exact_repulsion(points, points, self.dof, self.segments))
