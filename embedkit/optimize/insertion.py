"""Insertion: each new row's own minimum of KL(p || q) on a map that does not move.

The cost has a minimum near every island that holds neighbours, and attraction alone decides where those
are. So eight scouts set out from the nearest neighbours under attraction, which is cheap, and the two best
that end apart go on under the whole cost. A row with an anchor starts the second of these there.

A row whose neighbours are scattered costs least in empty space, where q is nearly uniform. That place says
nothing, so the minimum is sought within a leash of one of the row's neighbours. Only a firm anchor
lengthens the leash, and at most to the anchor's own distance from them.
"""

from math import log
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.core.device import chunk_elements
from embedkit.core.kernels import as_array, axes_of, inlined, kernel, primitive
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
from embedkit.core.threads import parallel_for, slices
from embedkit.forces.centroid_tree import CentroidTree, gather_sources
from embedkit.forces.student import student_lanes
from embedkit.optimize.descent import descend
from embedkit.optimize.objectives.conditional import TINY, ConditionalDivergence, NewRows
from embedkit.optimize.schedules import Phase

_SCOUTS = LANES
_FINALISTS = 2
_STEPS, _MOMENTUM = 6, 0.6  # of one leg; scouts go one, finalists `_LEGS`
_LEGS = 3
_REACH = 1.0  # squared distance within which two scouts count as one, and gathered sources still serve
_LEASH = 2.0  # kernel widths; about 99% of a t-SNE map's own points have another this near


@inlined
def _scout(
    points: Any, rows: Any, p: Any, y: Any, anchor: Any, stiffness: float, dof: float, axes: Any
) -> Any:
    """Move the eight scouts `y`, one to a lane; returns them and their costs."""
    velocity = y * 0.0
    for _ in range(_STEPS):
        force, curvature = (anchor - y) * stiffness, splat(stiffness)
        for j in range(len(rows)):
            delta = splat_point(points, rows[j], axes) - y
            pull = p[j] * student_lanes(squared_norm(delta), dof)[0]
            force, curvature = force + pull * delta, curvature + pull
        velocity = _MOMENTUM * velocity + force / curvature
        y = y + velocity
    bits = splat(0.0)
    for j in range(len(rows)):
        bits = bits + p[j] * log2(1.0 + squared_norm(splat_point(points, rows[j], axes) - y) / dof)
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
def _walk(
    state: Any, near: Any, sources: Any, blur: float, anchor: Any, stiffness: float, dof: float, axes: Any
) -> None:
    """Move `state[0]` one leg under the whole cost. `state[1]` is its velocity."""
    c, width = len(axes), near.shape[1]
    for step in range(_STEPS):
        y = splat_point(state, 0, axes)
        push, z = _repel(y, sources, blur, dof, axes)
        force, curvature = push * (1 / z) + (anchor - y) * (stiffness / LANES), splat(0.0)
        for j in range(0, width, LANES):
            delta = load_points(near, j, width, axes) - y
            pull = load(near, c * width + j) * student_lanes(squared_norm(delta), dof)[0]
            force, curvature = force + pull * delta, curvature + pull
        for axis in range(c):
            state[1, axis] = state[1, axis] * _MOMENTUM if step else 0.0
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
def _rein_in(point: Any, near: Any, leash: float) -> None:
    """Draw `point` towards its nearest neighbour until their squared distance is at most `leash`."""
    j, squared = _nearest(point, near, leash)
    for axis in range(len(point) if squared > leash else 0):
        point[axis] = near[axis, j] + (point[axis] - near[axis, j]) * np.sqrt(leash / squared)


@kernel
def _insert_rows(
    start: int, stop: int, points: Any, blocks: Any, boxes: Any, starts: Any,
    blur: float, dof: float, axes: Any,
    neighbors: Any, p: Any, anchors: Any, stiffness: Any, positions: Any, kl: Any,
    near: Any, sources: Any, chosen: Any, merits: Any, one_hot: Any, scores: Any, state: Any,
) -> None:  # fmt: skip
    c, k, width = len(axes), neighbors.shape[1], near.shape[1]
    for i in range(start, stop):
        count = 0
        for j in range(width):
            present = j < k and neighbors[i, j] >= 0
            row, count = neighbors[i, j if present else 0], count + present
            for axis in range(c):
                near[axis, j] = points[row, axis]
            near[c, j] = p[i, j] if present else 0.0
        anchor, scouts = splat_point(anchors, i, axes), load_points(near, 0, width, axes)
        scouts, costs = _scout(points, neighbors[i, :count], p[i], scouts, anchor, stiffness[i], dof, axes)
        store(scores, 0, costs)
        gap = _nearest(anchors[i], near, _LEASH**2)[1]
        lowest, leash = np.inf, max(_LEASH**2, gap * min(1.0, stiffness[i] * gap))
        for finalist in range(_FINALISTS):
            best = 0
            for lane in range(1, _SCOUTS):
                best = lane if scores[0, lane] < scores[0, best] else best
            at_anchor = finalist == _FINALISTS - 1 and stiffness[i] > 0
            if finalist and scores[0, best] == np.inf and not at_anchor:
                break
            for axis in range(c):
                state[0, axis] = anchors[i, axis] if at_anchor else 0.0
            if not at_anchor:
                add_total_to_row(state, 0, scouts * load(one_hot, best * LANES))
            here = splat_point(state, 0, axes)
            store(scores, LANES, squared_norm(scouts - here))
            for lane in range(_SCOUTS):
                scores[0, lane] = np.inf if scores[1, lane] < _REACH else scores[0, lane]
            centre = here
            for leg in range(_LEGS + 1):
                here = splat_point(state, 0, axes)
                if leg == 0 or _squared_gap(here, centre) > _REACH:
                    centre = here
                    gather_sources(blocks, boxes, starts, centre, axes, sources, chosen, merits)
                if leg < _LEGS:
                    _walk(state, near, sources, blur, anchor, stiffness[i], dof, axes)
                    _rein_in(state[0], near, leash)
            divergence = _divergence(here, near, _repel(here, sources, blur, dof, axes)[1], dof, axes)
            cost = divergence + stiffness[i] * _squared_gap(here, anchor)
            if finalist == 0 or cost < lowest:
                lowest, kl[i] = cost, divergence
                for axis in range(c):
                    positions[i, axis] = state[0, axis]


def _insert_kernel(points: Tensor, pyramid: CentroidTree, ties: NewRows, dof: float) -> tuple[Tensor, Tensor]:
    (m, k), c, n_blocks = ties.p.shape, points.shape[1], pyramid.source_blocks
    positions, kl = np.empty((m, c), np.float32), np.empty(m, np.float32)
    arrays = map(as_array, (points, pyramid.blocks, pyramid.boxes))
    fixed = *arrays, np.array(pyramid.starts), pyramid.blur, float(dof), axes_of(points)

    def run(start: int, stop: int) -> None:
        _insert_rows(
            start, stop, *fixed, *map(as_array, ties), positions, kl,
            np.empty((c + 1, k + -k % LANES), np.float32), np.empty((n_blocks, c + 2, LANES), np.float32),
            np.empty(n_blocks, np.int64), np.empty((n_blocks + 1, LANES), np.float32),
            np.eye(LANES, dtype=np.float32), np.empty((2, LANES), np.float32), np.empty((2, c), np.float32),
        )  # fmt: skip

    parallel_for(m, 10 * c * (k + 2 * n_blocks), run)
    return torch.from_numpy(positions), torch.from_numpy(kl)


@primitive(_insert_kernel)
def insert(points: Tensor, pyramid: CentroidTree, ties: NewRows, dof: float) -> tuple[Tensor, Tensor]:
    """(m, c) positions among the map's (n, c) `points`, and their KL divergences. Rows never interact."""
    positions, kl = torch.empty_like(ties.anchors), torch.empty_like(ties.stiffness)
    widest = max(_SCOUTS * ties.p.shape[1], _FINALISTS * LANES * pyramid.source_blocks) * (
        points.shape[1] + 2
    )
    for rows in slices(len(kl), chunk_elements(points.device) // widest):
        positions[rows], kl[rows] = _insert_chunk(
            points, pyramid, NewRows(*(part[rows] for part in ties)), dof
        )
    return positions, kl


def _insert_chunk(points: Tensor, pyramid: CentroidTree, ties: NewRows, dof: float) -> tuple[Tensor, Tensor]:
    def walk(trials: Tensor) -> Tensor:
        leg = [Phase(_STEPS, momentum=_MOMENTUM, max_step=None)]
        return descend(objective, trials.flatten(0, 1), leg, use_gains=False).points.view_as(trials)

    def rein_in(trials: Tensor) -> Tensor:
        squared, nearest = (trials[:, :, None] - near[:, None]).square().sum(dim=3).min(dim=2)
        posts, slack = near[rows[:, None], nearest], (leash[:, None] / squared).sqrt()[..., None]
        return trials.where(slack >= 1, posts + (trials - posts) * slack)

    near = points[ties.neighbors.where(ties.neighbors >= 0, ties.neighbors[:, :1])]
    objective, rows = ConditionalDivergence(near, ties, dof), torch.arange(len(near), device=near.device)
    gap = (ties.anchors[:, None] - near).square().sum(dim=2).amin(dim=1)
    leash = (gap * (ties.stiffness * gap).clamp(max=1)).clamp(min=_LEASH**2)
    ranks = torch.arange(_SCOUTS, device=near.device)
    scouts = walk(near[:, ranks * (ranks < near.shape[1])])
    _, costs = objective.costs(scouts.flatten(0, 1))

    first, picks = costs.argmin(dim=1), []
    for _ in range(_FINALISTS):
        lowest, best = costs.min(dim=1)
        picks.append(scouts[rows, best.where(lowest.isfinite(), first)])
        costs = costs.masked_fill((scouts - picks[-1][:, None]).square().sum(dim=2) < _REACH, torch.inf)
    picks[-1] = ties.anchors.where(ties.stiffness[:, None] > 0, picks[-1])
    finalists = centres = torch.stack(picks, dim=1)
    objective.sources = pyramid.sources(centres.flatten(0, 1))
    for _ in range(_LEGS):
        finalists = rein_in(walk(finalists))
        centres = finalists.where((finalists - centres).square().sum(dim=2, keepdim=True) > _REACH, centres)
        objective.sources = pyramid.sources(centres.flatten(0, 1))
    kl, costs = objective.costs(finalists.flatten(0, 1))
    best = costs.argmin(dim=1)
    return finalists[rows, best], kl[rows, best]
