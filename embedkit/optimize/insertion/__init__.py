"""Insertion: each new row's own minimum of KL(p || q) on a map that does not move. See `policy`."""

import torch
from torch import Tensor

from embedkit.core.device import chunk_elements
from embedkit.core.kernels import primitive
from embedkit.core.simd import LANES
from embedkit.core.threads import slices
from embedkit.forces.centroid_tree import CentroidTree
from embedkit.optimize.descent import descend
from embedkit.optimize.insertion import policy
from embedkit.optimize.insertion.kernel import insert_on_cpu
from embedkit.optimize.objectives.conditional import ConditionalDivergence, NewRows
from embedkit.optimize.schedules import Phase


@primitive(insert_on_cpu)
def insert(points: Tensor, tree: CentroidTree, new: NewRows, dof: float) -> tuple[Tensor, Tensor]:
    """(m, c) positions among the map's (n, c) `points`, and their KL divergences. Rows never interact."""
    positions, kl = torch.empty_like(new.anchors), torch.empty_like(new.stiffness)
    pairs = max(policy.CANDIDATES * new.p.shape[1], policy.REFINED * LANES * tree.source_blocks)
    for rows in slices(len(kl), chunk_elements(points.device) // (pairs * (points.shape[1] + 2))):
        chunk = NewRows(*(part[rows] for part in new))
        near = points[chunk.neighbors.where(chunk.neighbors >= 0, chunk.neighbors[:, :1])]
        objective = ConditionalDivergence(near, chunk, dof)
        positions[rows], kl[rows] = _refined(objective, tree, _best_candidates(objective))
    return positions, kl


def _round(objective: ConditionalDivergence, trials: Tensor) -> Tensor:
    phases = [Phase(policy.STEPS, momentum=policy.MOMENTUM, max_step=None)]
    return descend(objective, trials.flatten(0, 1), phases, use_gains=False).points.view_as(trials)


def _best_candidates(objective: ConditionalDivergence) -> Tensor:
    """The (m, REFINED, c) places to refine."""
    near, new = objective.near, objective.rows
    rows, ranks = (torch.arange(count, device=near.device) for count in (len(near), policy.CANDIDATES))
    candidates = _round(objective, near[:, ranks * (ranks < near.shape[1])])
    _, costs = objective.costs(candidates.flatten(0, 1))
    first, picks = costs.argmin(dim=1), []
    for number in range(policy.REFINED):
        lowest, best = costs.min(dim=1)
        pick = candidates[rows, best.where(lowest.isfinite(), first)]
        costs = costs.masked_fill(
            (candidates - pick[:, None]).square().sum(dim=2) < policy.SAME_PLACE, torch.inf
        )
        picks.append(new.anchors.where(policy.starts_at_anchor(number, new.stiffness[:, None]), pick))
    return torch.stack(picks, dim=1)


def _refined(objective: ConditionalDivergence, tree: CentroidTree, trials: Tensor) -> tuple[Tensor, Tensor]:
    """The best place that the trials reach under the whole cost, and its KL divergence."""
    near, new, centres = objective.near, objective.rows, trials
    rows = torch.arange(len(near), device=near.device)
    anchor_gap = (new.anchors[:, None] - near).square().sum(dim=2).amin(dim=1)
    limit = policy.squared_radius(anchor_gap, new.stiffness)[:, None, None]
    objective.sources = tree.sources(centres.flatten(0, 1))
    for _ in range(policy.ROUNDS):
        trials = _round(objective, trials)
        squared, nearest = (trials[:, :, None] - near[:, None]).square().sum(dim=3).min(dim=2, keepdim=True)
        inside = policy.projected(trials, near[rows[:, None], nearest[..., 0]], squared, limit)
        trials = trials.where(squared <= limit, inside)
        moved = (trials - centres).square().sum(dim=2, keepdim=True) > policy.SAME_PLACE
        centres = trials.where(moved, centres)
        objective.sources = tree.sources(centres.flatten(0, 1))
    kl, costs = objective.costs(trials.flatten(0, 1))
    best = costs.argmin(dim=1)
    return trials[rows, best], kl[rows, best]
