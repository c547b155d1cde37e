"""Learning from new rows without the old ones, and without moving the old map.

Rows like the training rows already have their places. Groups of unfamiliar rows get a map of their own in
free space. Rows drawn from the summary stand in for the old ones, to hold them in place and to measure that.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from embedkit.affinity.kmeans import group_means
from embedkit.core.graph import Graph
from embedkit.core.modelfile.codec import storable
from embedkit.core.progress import Callback
from embedkit.core.tensors import column_medians
from embedkit.data.types import Matrix
from embedkit.strategies.parametric.fitting import points_of
from embedkit.strategies.parametric.model import Model
from embedkit.strategies.parametric.networks.codebook import nearest, shuffled
from embedkit.strategies.parametric.networks.training import Trainer, TrainingLog, nearest_rows
from embedkit.strategies.parametric.settings import NetworkSettings
from embedkit.strategies.parametric.summary import Summary

_SMALLEST_GROUP = 10
_UNFAMILIAR = 0.6  # a group needs a core of rows that lean this far; familiar rows have about 0.25
_DOUBTFUL = 0.45  # rows that lean this far join a core that they touch
_LEAST_EVIDENCE = 2.5  # summed over the core: a few rows leaning far, or many a little
_STAND_INS = 8192
_CANDIDATE_SITES = 4096


@storable("map_shift")
@dataclass(frozen=True)
class Shift:
    """How far `partial_fit` moved the old map, and how much it added.

    Attributes
    ----------
    median, p95, max : float
        The distances that old rows moved, in the map's units.
    moved : float
        The share of old rows that moved by more than 5% of the map's radius.
    n_added : int
        The new rows that were unfamiliar, and were given places of their own.
    """

    median: float = 0.0
    p95: float = 0.0
    max: float = 0.0
    moved: float = 0.0
    n_added: int = 0


def extend(
    old: Model,
    values: Matrix,
    settings: NetworkSettings,
    make_map: Callable[[Matrix], Tensor],
    generator: torch.Generator,
    callback: Callback | None,
) -> tuple[Model, Shift, dict[str, list[float]]]:
    """A model that also knows these checked rows, how far it differs from `old`, and its losses."""
    if values.shape[0] <= _SMALLEST_GROUP:
        return old, Shift(), {}
    model = replace(old, scaling=replace(old.scaling), network=copy.deepcopy(old.network))
    points = torch.from_numpy(points_of(model.scaling, values)).to(old.device)
    groups = _unfamiliar_groups(points, old.summary)
    added = groups >= 0
    if not added.any():
        return old, Shift(), {}

    probes = old.scaling.inputs(old.summary.draw(_STAND_INS, generator))
    before = old.network.predict(probes)
    radius = (before - before.mean(dim=0)).square().sum(dim=1).mean().sqrt().clamp(min=1e-3)
    n_added, n_old = int(added.sum()), float(old.summary.counts.sum())
    new_inputs = model.scaling.inputs(points[added])
    layout = make_map(values[added.cpu().numpy()]).to(old.device)
    guesses = old.network.predict(new_inputs)
    targets = _settle(layout, groups[added], guesses, before, radius, n_old, generator)

    stand_ins = old.summary.draw(min(4 * _STAND_INS, max(_STAND_INS // 2, 2 * n_added)), generator)
    kept_inputs = old.scaling.inputs(torch.cat([stand_ins, points[~added]]))
    log = TrainingLog(callback, lambda: model.network.predict(model.scaling.inputs(points)))
    trainer, n_groups = Trainer(settings.overrides, generator, log), int(groups.max()) + 1
    model.network.learn_rows(new_inputs, targets, kept_inputs, trainer, n_groups=n_groups, n_trained=n_old)

    model.summary = Summary.fit(points[added][shuffled(n_added, generator)], generator, old.summary)
    moves = (model.network.predict(probes) - before).norm(dim=1)
    sizes = moves.median(), moves.quantile(0.95), moves.max(), (moves > 0.05 * radius).float().mean()
    median, p95, longest, moved = map(float, sizes)
    return model, Shift(median, p95, longest, moved, n_added), log.history


def _unfamiliar_groups(points: Tensor, summary: Summary) -> Tensor:
    """A group number for rows that lie together where the training rows did not, and -1 for the rest."""
    neighbors = nearest_rows(points)

    def around(values: Tensor) -> Tensor:
        return sum((values[column] for column in neighbors.T), values) / (1 + neighbors.shape[1])

    # One row's novelty is weak evidence. But familiar rows scatter all around the summary's centres, while
    # a new group lies to one side of them, both among its neighbours and over a whole cell.
    cells = nearest(points, summary.centres)[0]
    steps = (points - summary.centres[cells]) / summary.radii[cells, None]
    by_cell = group_means(steps, cells, len(summary.radii))[cells]
    leaning = around(around(torch.minimum(around(steps).norm(dim=1), around(by_cell).norm(dim=1))))
    leaning /= summary.spacing()
    unfamiliar = leaning > _DOUBTFUL
    links = Graph.from_rows(neighbors, (unfamiliar[:, None] & unfamiliar[neighbors]).float()).to_scipy()
    links.eliminate_zeros()
    labels = connected_components(links, directed=False)[1]
    evidence = np.bincount(labels, (leaning - _UNFAMILIAR).clamp(min=0).cpu().numpy())
    large = (np.bincount(labels) >= _SMALLEST_GROUP) & (evidence >= _LEAST_EVIDENCE)
    return torch.from_numpy(np.where(large, large.cumsum() - 1, -1)[labels]).to(points.device)


def _settle(
    layout: Tensor,
    groups: Tensor,
    guesses: Tensor,
    occupied: Tensor,
    radius: Tensor,
    n_old: float,
    generator: torch.Generator,
) -> Tensor:
    """Move each group's layout, at the old map's density, to the free site nearest to its present place."""
    targets, n_components = torch.empty_like(layout), layout.shape[1]
    for group in torch.bincount(groups).argsort(descending=True, stable=True).tolist():
        rows = groups == group
        shape = layout[rows] - column_medians(layout[rows])
        size = radius * max(0.05, (len(shape) / n_old) ** (1 / n_components))
        lengths = shape.norm(dim=1, keepdim=True).clamp(min=1e-12)
        shape *= size / lengths.clamp(min=lengths.quantile(0.95))
        wish = column_medians(guesses[rows])
        span = (occupied - wish).norm(dim=1).max() + 2 * size + 0.1 * radius
        steps = layout.new_empty((_CANDIDATE_SITES, n_components)).normal_(generator=generator)
        distances = span * torch.linspace(0, 1, _CANDIDATE_SITES, dtype=layout.dtype, device=layout.device)
        steps *= (distances / steps.norm(dim=1))[:, None]
        free = nearest(steps, occupied - wish)[1].sqrt() > 1.1 * size + 0.05 * radius
        targets[rows] = shape + wish + steps[free.int().argmax()]
        occupied = torch.cat([occupied, targets[rows][:_STAND_INS]])
    return targets
