"""Insertion: each new row's own minimum of KL(p || q) on a map that does not move.

The cost has a minimum near every island that holds neighbours, and attraction alone decides where those
are. So eight scouts set out from the nearest neighbours under attraction, which is cheap, and the two best
that end apart go on under the whole cost.
"""

from dataclasses import dataclass
from math import log
from typing import Any, NamedTuple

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
from embedkit.forces.pyramid import Pyramid, gather_sources
from embedkit.forces.student import student, student_lanes
from embedkit.optimize.descent import Slope, descend
from embedkit.optimize.schedules import Phase

_SCOUTS = LANES
_FINALISTS = 2
_SCOUTING_STEPS, _FINAL_STEPS, _MOMENTUM = 8, 12, 0.4
_TINY = 1e-30


class Ties(NamedTuple):
    """What pulls on m new rows."""

    neighbors: Tensor  # (m, k) int32 rows of the map, nearest first
    p: Tensor  # (m, k), each row summing to 1
    anchors: Tensor  # (m, c)
    stiffness: Tensor  # (m,): the cost gains stiffness · |y - anchor|²


@dataclass
class ConditionalDivergence:
    """The cost of m rows, each at the same number of trial positions. Without `sources`, only attraction."""

    near: Tensor  # (m, k, c) positions of the neighbours
    ties: Ties
    dof: float
    sources: tuple[Tensor, Tensor, Tensor] | None = None  # `Pyramid.sources` of every trial

    def slope(self, points: Tensor, exaggeration: float = 1.0) -> Slope:
        """Half the gradient. A step by the inverse curvature lands on the weighted mean of the pulls."""
        trials, stiffness = self._trials(points), self.ties.stiffness[:, None, None]
        delta, u = self._attraction(trials)
        pull = (self.ties.p[:, None] * u)[..., None]
        gradient = (pull * delta).sum(dim=2) + stiffness * (trials - self.ties.anchors[:, None])
        gradient = gradient.flatten(0, 1) - self._repulsion(points)[0]
        return Slope(gradient, 1 / (pull.sum(dim=2) + stiffness).flatten())

    def costs(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """(m, trials) KL divergences, and the same with the anchors' penalty."""
        trials, p = self._trials(points), self.ties.p[:, None]
        kl = (torch.xlogy(p, p) - self.dof * p * self._attraction(trials)[1].log()).sum(dim=2)
        kl += self._repulsion(points)[1].log().view_as(kl)
        return kl, kl + self.ties.stiffness[:, None] * (trials - self.ties.anchors[:, None]).square().sum(
            dim=2
        )

    def cost(self, points: Tensor) -> float:
        return float(self.costs(points)[1].mean())

    def _trials(self, points: Tensor) -> Tensor:
        return points.unflatten(0, (len(self.near), -1))

    def _attraction(self, trials: Tensor) -> tuple[Tensor, Tensor]:
        delta = trials[:, :, None] - self.near[:, None]
        return delta, student(delta.square().sum(dim=3), self.dof)[0]

    def _repulsion(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The push, normalised for each position alone, and the kernel sum."""
        if self.sources is None:
            return torch.zeros_like(points), torch.ones_like(points[:, 0])
        centres, masses, blurs = self.sources
        delta = points[:, None] - centres
        u, w = student(delta.square().sum(dim=2) + blurs, self.dof)
        z = (masses * w).sum(dim=1) + _TINY
        return ((masses * w * u)[..., None] * delta).sum(dim=1) / z[:, None], z


@inlined
def _scout(
    points: Any, rows: Any, p: Any, y: Any, anchor: Any, stiffness: float, dof: float, axes: Any
) -> Any:
    """Move the eight scouts `y`, one to a lane; returns them and their costs."""
    velocity = y * 0.0
    for _ in range(_SCOUTING_STEPS):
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
def _settle(
    state: Any, near: Any, sources: Any, blur: float, anchor: Any, stiffness: float, dof: float, axes: Any
) -> float:
    """Move `state[0]`, whose velocity is `state[1]`, under the whole cost; returns its KL divergence."""
    c, width = len(axes), near.shape[1]
    size = (c + 2) * LANES
    for step in range(_FINAL_STEPS + 1):
        y = splat_point(state, 0, axes)
        push, sums = y * 0.0, splat(0.0)
        for block in range(0, sources.size, size):
            delta = y - load_points(sources, block, LANES, axes)
            u, w = student_lanes(squared_norm(delta) + blur * load(sources, block + size - LANES), dof)
            w = w * load(sources, block + c * LANES)
            push, sums = push + (w * u) * delta, sums + w
        z = total(sums) + _TINY
        if step == _FINAL_STEPS:
            break
        force, curvature = push * (1 / z) + (anchor - y) * (stiffness / LANES), splat(0.0)
        for j in range(0, width, LANES):
            delta = load_points(near, j, width, axes) - y
            pull = load(near, c * width + j) * student_lanes(squared_norm(delta), dof)[0]
            force, curvature = force + pull * delta, curvature + pull
        for axis in range(c):
            state[1, axis] *= _MOMENTUM
        add_total_to_row(state, 1, force * (1 / (total(curvature) + stiffness)))
        for axis in range(c):
            state[0, axis] += state[1, axis]
    bits = splat(0.0)
    for j in range(0, width, LANES):
        p, squared = load(near, c * width + j), squared_norm(load_points(near, j, width, axes) - y)
        bits = bits + p * (log2(max(p, _TINY)) + dof * log2(1.0 + squared / dof))
    return total(bits) * log(2) + np.log(z)


@kernel
def _insert_rows(
    start: int, stop: int, points: Any, blocks: Any, starts: Any, blur: float, dof: float, axes: Any,
    neighbors: Any, p: Any, anchors: Any, stiffness: Any, positions: Any, kl: Any,
    near: Any, sources: Any, chosen: Any, merits: Any, one_hot: Any, scores: Any, state: Any,
) -> None:  # fmt: skip
    c, k, width = len(axes), neighbors.shape[1], near.shape[1]
    for i in range(start, stop):
        for j in range(width):
            row = neighbors[i, j if j < k else k - 1]
            for axis in range(c):
                near[axis, j] = points[row, axis]
            near[c, j] = p[i, j] if j < k else 0.0
        anchor, scouts = splat_point(anchors, i, axes), load_points(near, 0, width, axes)
        if stiffness[i] > 0:
            scouts = scouts + (anchor - scouts) * load(one_hot, (_SCOUTS - 1) * LANES)
        scouts, costs = _scout(points, neighbors[i], p[i], scouts, anchor, stiffness[i], dof, axes)
        store(scores, 0, costs)
        lowest = np.inf
        for finalist in range(_FINALISTS):
            best = 0
            for lane in range(1, _SCOUTS):
                best = lane if scores[0, lane] < scores[0, best] else best
            if finalist and scores[0, best] == np.inf:
                break
            for axis in range(c):
                state[0, axis] = state[1, axis] = 0.0
            add_total_to_row(state, 0, scouts * load(one_hot, best * LANES))
            here = splat_point(state, 0, axes)
            store(scores, LANES, squared_norm(scouts - here))
            for lane in range(_SCOUTS):
                scores[0, lane] = np.inf if scores[1, lane] < 1 else scores[0, lane]
            gather_sources(blocks, starts, here, axes, sources, chosen, merits)
            divergence = _settle(state, near, sources, blur, anchor, stiffness[i], dof, axes)
            cost = (
                divergence + stiffness[i] * total(squared_norm(splat_point(state, 0, axes) - anchor)) / LANES
            )
            if finalist == 0 or cost < lowest:
                lowest, kl[i] = cost, divergence
                for axis in range(c):
                    positions[i, axis] = state[0, axis]


def _insert_kernel(points: Tensor, pyramid: Pyramid, ties: Ties, dof: float) -> tuple[Tensor, Tensor]:
    (m, k), c, n_blocks = ties.p.shape, points.shape[1], pyramid.source_blocks
    positions, kl = np.empty((m, c), np.float32), np.empty(m, np.float32)
    fixed = (
        as_array(points),
        as_array(pyramid.blocks),
        np.array(pyramid.starts),
        pyramid.blur,
        dof,
        axes_of(points),
    )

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
def insert(points: Tensor, pyramid: Pyramid, ties: Ties, dof: float) -> tuple[Tensor, Tensor]:
    """(m, c) positions among the map's (n, c) `points`, and their (m,) KL divergences. Rows never interact."""
    positions, kl = torch.empty_like(ties.anchors), torch.empty_like(ties.stiffness)
    widest = max(_SCOUTS * ties.p.shape[1], _FINALISTS * LANES * pyramid.source_blocks) * (
        points.shape[1] + 2
    )
    for rows in slices(len(kl), chunk_elements(points.device) // widest):
        positions[rows], kl[rows] = _insert_chunk(points, pyramid, Ties(*(part[rows] for part in ties)), dof)
    return positions, kl


def _insert_chunk(points: Tensor, pyramid: Pyramid, ties: Ties, dof: float) -> tuple[Tensor, Tensor]:
    def settle(starts: Tensor, steps: int) -> tuple[Tensor, Tensor, Tensor]:
        phases = [Phase(steps, momentum=_MOMENTUM, max_step=None)]
        ends = descend(objective, starts.flatten(0, 1), phases, use_gains=False).points
        return ends.view_as(starts), *objective.costs(ends)

    objective = ConditionalDivergence(points[ties.neighbors], ties, dof)
    rows = torch.arange(len(ties.p), device=points.device)
    scouts = objective.near[:, torch.arange(_SCOUTS, device=points.device).clamp(max=ties.p.shape[1] - 1)]
    scouts[:, -1] = torch.where(ties.stiffness[:, None] > 0, ties.anchors, scouts[:, -1])
    scouts, _, costs = settle(scouts, _SCOUTING_STEPS)

    first = costs.argmin(dim=1)
    picks = []
    for _ in range(_FINALISTS):
        lowest, best = costs.min(dim=1)
        picks.append(scouts[rows, best.where(lowest.isfinite(), first)])
        costs = costs.masked_fill((scouts - picks[-1][:, None]).square().sum(dim=2) < 1, torch.inf)
    finalists = torch.stack(picks, dim=1)
    objective.sources = pyramid.sources(finalists.flatten(0, 1))
    finalists, kl, costs = settle(finalists, _FINAL_STEPS)
    best = costs.argmin(dim=1)
    return finalists[rows, best], kl[rows, best]
