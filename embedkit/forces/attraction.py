"""Sums over the edges of P: the attractive force, and the edges' share of the KL divergence."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.core.graph import Graph
from embedkit.core.kernels import as_array, axes_of, inlined, kernel, primitive
from embedkit.core.simd import (
    LANES,
    add_total_to_row,
    gather_points,
    keep_first,
    load,
    log2,
    splat,
    splat_point,
    squared_norm,
    total,
)
from embedkit.core.threads import parallel_for
from embedkit.forces.student import Forces, student

_TINY = 1e-30


@inlined
def _eight_edges(points: Any, columns: Any, weights: Any, edge: int, stop: int, axes: Any) -> Any:
    """The far ends and weights of eight edges from `edge` on, with zero weight for those past `stop`."""
    if edge + LANES <= stop:
        return gather_points(points, columns, edge, axes), load(weights, edge)
    if edge + LANES <= len(columns):
        return gather_points(points, columns, edge, axes), keep_first(load(weights, edge), stop - edge)
    last = len(columns) - LANES  # reading on would leave the arrays
    p = load(weights, last)
    p = keep_first(p, stop - last) - keep_first(p, edge - last)
    return gather_points(points, columns, last, axes), p


@kernel
def _attract_rows(
    start: int, stop: int, points: Any, starts: Any, columns: Any, weights: Any, dof: float,
    axes: Any, vectors: Any, sums: Any,
) -> None:  # fmt: skip
    for i in range(start, stop):
        here, end = splat_point(points, i, axes), starts[i + 1]
        force, pull = here * 0.0, splat(0.0)
        for edge in range(starts[i], end, LANES):
            there, p = _eight_edges(points, columns, weights, edge, end, axes)
            delta = here - there
            strength = p / (1.0 + squared_norm(delta) * (1 / dof))
            force, pull = force + strength * delta, pull + strength
        add_total_to_row(vectors, i, force)
        sums[i] = total(pull)


@kernel
def _cost_rows(
    start: int, stop: int, points: Any, starts: Any, columns: Any, weights: Any, dof: float,
    axes: Any, costs: Any,
) -> None:  # fmt: skip
    for i in range(start, stop):
        here, end, cost = splat_point(points, i, axes), starts[i + 1], splat(0.0)
        for edge in range(starts[i], end, LANES):
            there, p = _eight_edges(points, columns, weights, edge, end, axes)
            cost += p * (log2(max(p, _TINY)) + dof * log2(1.0 + squared_norm(here - there) * (1 / dof)))
        costs[i] = total(cost) * 0.6931471805599453


def _over_rows(
    rows: Callable[..., None], points: Tensor, graph: Graph, dof: float, *results: np.ndarray
) -> None:
    if len(graph.columns) == 0:
        return
    starts, columns, weights = map(as_array, (graph.starts, graph.columns, graph.weights))
    if len(columns) < LANES:
        columns, weights = np.pad(columns, (0, LANES)), np.pad(weights, (0, LANES))
    arrays = as_array(points), starts, columns, weights
    parallel_for(
        len(points), len(columns) / len(points), rows, *arrays, float(dof), axes_of(points), *results
    )


def _attraction_kernel(points: Tensor, graph: Graph, dof: float = 1.0) -> Forces:
    vectors, sums = np.zeros(points.shape, np.float32), np.zeros(len(points), np.float32)
    _over_rows(_attract_rows, points, graph, dof, vectors, sums)
    return Forces(torch.from_numpy(vectors), torch.from_numpy(sums))


def _edge_cost_kernel(points: Tensor, graph: Graph, dof: float = 1.0) -> Tensor:
    costs = np.zeros(len(points), np.float32)
    _over_rows(_cost_rows, points, graph, dof, costs)
    return torch.from_numpy(costs)


def _deltas(points: Tensor, rows: slice, block: Graph) -> Tensor:
    return points[rows][block.edge_rows()] - points[block.columns]


@primitive(_attraction_kernel)
def attraction(points: Tensor, graph: Graph, dof: float = 1.0) -> Forces:
    """Σ p·u·Δ and Σ p·u over each point's edges."""
    sums = points.new_empty((len(points), points.shape[1] + 1))
    for rows, block in graph.blocks:
        delta = _deltas(points, rows, block)
        strength = block.weights[:, None] * student(delta.square().sum(dim=1, keepdim=True), dof)[0]
        sums[rows] = block.row_sums(torch.cat([strength * delta, strength], dim=1))
    return Forces(sums[:, :-1], sums[:, -1])


@primitive(_edge_cost_kernel)
def edge_cost(points: Tensor, graph: Graph, dof: float = 1.0) -> Tensor:
    """Σ p·log(p / w) over each point's edges: the KL divergence but for its normalising term."""
    costs = points.new_empty(len(points))
    for rows, block in graph.blocks:
        squared = _deltas(points, rows, block).square().sum(dim=1)
        p = block.weights.to(points.dtype)
        costs[rows] = block.row_sums(torch.xlogy(p, p) + p * dof * torch.log1p(squared / dof))
    return costs
