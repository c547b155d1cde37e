"""Insertion on the CPU, a row at a time: a Python call for each step would cost more than the work."""

from math import log
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from embedkit.core.kernels import as_array, axes_of, inlined, kernel
from embedkit.core.simd import (
    LANES,
    add_total_to_row,
    load,
    load_points,
    log2,
    splat,
    splat_point,
    squared_norm,
    store,
    total,
)
from embedkit.core.threads import parallel_for
from embedkit.forces.centroid_tree import CentroidTree, gather_sources, gathering_room
from embedkit.forces.student import student_lanes
from embedkit.optimize.insertion import policy
from embedkit.optimize.objectives.conditional import TINY, NewRows


class _Row(NamedTuple):
    """What pulls on the row at hand."""

    neighbors: Any  # (width, c) positions, where width is k rounded up to whole lanes
    near: Any  # (c + 1, width): the same by axis, and then their p
    anchor: Any  # (c,)
    stiffness: float
    dof: float
    axes: Any


@inlined
def _descend_candidates(row: Any, count: int) -> Any:
    """A round under the attraction of `count` neighbours, a candidate to a lane. Returns places and costs."""
    near, stiffness, dof, axes = row.near, row.stiffness, row.dof, row.axes
    width, p = near.shape[1], near[len(axes)]
    anchor, y = splat_point(row.anchor, 0, axes), load_points(near, 0, width, axes)
    velocity = y * 0.0
    for _ in range(policy.STEPS):
        force, curvature = (anchor - y) * stiffness, splat(stiffness)
        for j in range(count):
            delta = splat_point(row.neighbors, j, axes) - y
            pull = p[j] * student_lanes(squared_norm(delta), dof)[0]
            force, curvature = force + pull * delta, curvature + pull
        velocity = policy.MOMENTUM * velocity + force / curvature
        y = y + velocity
    bits = splat(0.0)
    for j in range(count):
        bits = bits + p[j] * log2(1.0 + squared_norm(splat_point(row.neighbors, j, axes) - y) / dof)
    return y, bits * (dof * log(2)) + stiffness * squared_norm(anchor - y)


@inlined
def _repel(y: Any, sources: Any, blur: float, dof: float, axes: Any) -> Any:
    """The push on `y`, spread over the lanes, and the kernel sum."""
    size = (len(axes) + 2) * LANES
    push, sums = y * 0.0, splat(0.0)
    for block in range(0, sources.size, size):
        delta = y - load_points(sources, block, LANES, axes)
        u, w = student_lanes(squared_norm(delta) + blur * load(sources, block + size - LANES), dof)
        w = w * load(sources, block + size - 2 * LANES)
        push, sums = push + (w * u) * delta, sums + w
    return push, total(sums) + TINY


@inlined
def _round(state: Any, row: Any, sources: Any, blur: float) -> None:
    """Move `state[0]` under the whole cost. `state[1]` is its velocity."""
    near, stiffness, dof, axes = row.near, row.stiffness, row.dof, row.axes
    anchor = splat_point(row.anchor, 0, axes)
    c, width = len(axes), near.shape[1]
    for step in range(policy.STEPS):
        y = splat_point(state, 0, axes)
        push, z = _repel(y, sources, blur, dof, axes)
        force, curvature = push * (1 / z) + (anchor - y) * (stiffness / LANES), splat(0.0)
        for j in range(0, width, LANES):
            delta = load_points(near, j, width, axes) - y
            pull = load(near, c * width + j) * student_lanes(squared_norm(delta), dof)[0]
            force, curvature = force + pull * delta, curvature + pull
        for axis in range(c):
            state[1, axis] = state[1, axis] * policy.MOMENTUM if step else 0.0
        add_total_to_row(state, 1, force * (1 / (total(curvature) + stiffness)))
        for axis in range(c):
            state[0, axis] += state[1, axis]


@inlined
def _divergence(y: Any, near: Any, z: float, dof: float, axes: Any) -> Any:
    bits, width = splat(0.0), near.shape[1]
    for j in range(0, width, LANES):
        p, squared = load(near, len(axes) * width + j), squared_norm(load_points(near, j, width, axes) - y)
        bits = bits + p * (log2(max(p, TINY)) + dof * log2(1.0 + squared / dof))
    return total(bits) * log(2) + np.log(z)


@inlined
def _squared_gap(first: Any, second: Any) -> Any:
    """Between two points that each fill all lanes."""
    return total(squared_norm(first - second)) / LANES


@inlined
def _nearest(point: Any, near: Any, enough: float) -> tuple[int, float]:
    """The neighbour nearest to `point`, or the first that is near `enough`, and its squared distance."""
    best, least = 0, np.inf
    for j in range(near.shape[1]):
        squared = 0.0
        for axis in range(len(point)):
            squared += (point[axis] - near[axis, j]) ** 2
        if squared < least:
            best, least = j, squared
        if least <= enough:
            break
    return best, least


@inlined
def _refine(state: Any, row: Any, limit: float, tree: Any, room: Any) -> Any:
    """Move `state[0]` through all rounds, keeping it within `limit` of a neighbour. Returns its KL."""
    sources, axes = room[0], row.axes
    here = centre = splat_point(state, 0, axes)
    for done in range(policy.ROUNDS + 1):
        here = splat_point(state, 0, axes)
        if done == 0 or _squared_gap(here, centre) > policy.SAME_PLACE:
            centre = here
            gather_sources(tree, centre, axes, room)
        if done < policy.ROUNDS:
            _round(state, row, sources, tree.blur)
            j, squared = _nearest(state[0], row.near, limit)
            for axis in range(len(axes) if squared > limit else 0):
                state[0, axis] = policy.projected(state[0, axis], row.near[axis, j], squared, limit)
    return _divergence(here, row.near, _repel(here, sources, tree.blur, row.dof, axes)[1], row.dof, axes)


@inlined
def _load_neighbors(row: Any, points: Any, neighbors: Any, p: Any) -> int:
    """Fill in `row`, and count its neighbours. Padding repeats the nearest, with a p of zero."""
    count = 0
    for j in range(len(row.neighbors)):
        present = j < len(neighbors) and neighbors[j] >= 0
        count += present
        for axis in range(len(row.axes)):
            row.near[axis, j] = row.neighbors[j, axis] = points[neighbors[j if present else 0], axis]
        row.near[len(row.axes), j] = p[j] if present else 0.0
    return count


@kernel
def insert_rows(
    start: int, stop: int, points: Any, tree: Any, new: Any, dof: float, axes: Any, out: Any
) -> None:
    (positions, kl), c, width = out, len(axes), -(-new.p.shape[1] // LANES) * LANES
    neighbors, near = np.empty((width, c), np.float32), np.empty((c + 1, width), np.float32)
    one_hot, room, totals = np.eye(LANES, dtype=np.float32), gathering_room(tree), np.empty(policy.REFINED)
    costs, gaps, state = (
        np.empty(LANES, np.float32),
        np.empty(LANES, np.float32),
        np.empty((2, c), np.float32),
    )
    for i in range(start, stop):
        row = _Row(neighbors, near, new.anchors[i], new.stiffness[i], dof, axes)
        candidates, attraction = _descend_candidates(
            row, _load_neighbors(row, points, new.neighbors[i], new.p[i])
        )
        store(costs, 0, attraction)
        limit = policy.squared_radius(_nearest(row.anchor, near, policy.SQUARED_RADIUS)[1], row.stiffness)
        for number in range(policy.REFINED):
            best, at_anchor = costs.argmin(), policy.starts_at_anchor(number, row.stiffness)
            if number and costs[best] == np.inf and not at_anchor:
                break
            for axis in range(c):
                state[0, axis] = row.anchor[axis] if at_anchor else 0.0
            if not at_anchor:
                add_total_to_row(state, 0, candidates * load(one_hot, best * LANES))
            store(gaps, 0, squared_norm(candidates - splat_point(state, 0, axes)))
            for lane in range(policy.CANDIDATES):
                costs[lane] = np.inf if gaps[lane] < policy.SAME_PLACE else costs[lane]
            divergence = _refine(state, row, limit, tree, room)
            stretch = _squared_gap(splat_point(state, 0, axes), splat_point(row.anchor, 0, axes))
            totals[number] = divergence + row.stiffness * stretch
            if totals[: number + 1].argmin() == number:
                kl[i] = divergence
                for axis in range(c):
                    positions[i, axis] = state[0, axis]


def insert_on_cpu(points: Tensor, tree: CentroidTree, new: NewRows, dof: float) -> tuple[Tensor, Tensor]:
    (m, k), c = new.p.shape, points.shape[1]
    out = np.empty((m, c), np.float32), np.empty(m, np.float32)
    arguments = as_array(points), tree.arrays, NewRows._make(map(as_array, new)), float(dof), axes_of(points)
    parallel_for(m, 10 * c * (k + 2 * tree.source_blocks), insert_rows, *arguments, out)
    return torch.from_numpy(out[0]), torch.from_numpy(out[1])
