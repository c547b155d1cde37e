"""Learning from new rows without the old ones, and without moving the old map.

The batch is placed as on a frozen map, whose reference rows are stand-ins drawn from the summary. The network
then learns the islands of the new groups, while stand-ins and the batch's familiar rows hold the old map.
"""

import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity import Perplexity, build_index, check_perplexity, own_probabilities
from embedkit.core.modelfile.codec import storable
from embedkit.core.progress import Callback
from embedkit.data.labels import on_host
from embedkit.data.matrices import directions, sample_rows
from embedkit.data.types import Matrix
from embedkit.forces.centroid_tree import spatial_order
from embedkit.novelty.detector import Detector
from embedkit.novelty.groups.components import SMALLEST_GROUP
from embedkit.novelty.groups.projection import Dropped
from embedkit.strategies.frozen.adoption import MapSample
from embedkit.strategies.frozen.batch.placing import Batches, place_batch
from embedkit.strategies.frozen.reference import ReferenceMap
from embedkit.strategies.parametric.fitting import points_of
from embedkit.strategies.parametric.inputs import InputScaling
from embedkit.strategies.parametric.model import Model
from embedkit.strategies.parametric.networks.codebook import shuffled
from embedkit.strategies.parametric.networks.training import Trainer, TrainingLog
from embedkit.strategies.parametric.settings import NetworkSettings
from embedkit.strategies.parametric.summary import Summary

_STAND_INS = 8192
_FEWEST_STAND_INS = 1000
_SCALE_ROWS = 1024
# Fresh rows lie farther from the cells' centres than the rows that made the cells, and scatter towards other
# kinds of row more often than made-up ones do. Narrower stand-ins would understate how far they move.
_WIDTH = 1.6
_PROBE_WIDTH = 2.0  # training holds rows like its own stand-ins better than any others
_FAR = 0.05  # of the map's radius


@storable("map_shift")
@dataclass(frozen=True)
class Shift:
    """How far `partial_fit` moved the old map, and how much it added.

    Attributes
    ----------
    median, p95, max : float
        The distances that fresh rows of the old kinds are estimated to move, in the map's units.
    moved : float
        The share of those that move by more than 5% of the map's radius.
    n_added : int
        The new rows that were in new groups, and were given places of their own.
    """

    median: float = 0.0
    p95: float = 0.0
    max: float = 0.0
    moved: float = 0.0
    n_added: int = 0


class Extension(NamedTuple):
    """The outcome of `extend`."""

    model: Model
    shift: Shift
    added: np.ndarray  # the positions of the rows that were learned
    history: dict[str, list[float]]


def extend(
    old: Model,
    values: Matrix,
    detector: Detector,
    settings: NetworkSettings,
    *,
    perplexity: Perplexity,
    generator: torch.Generator,
    callback: Callback | None,
) -> Extension:
    """A model that also knows the new groups among these checked rows."""
    unchanged = Extension(old, Shift(), np.empty(0, np.int64), {})
    if values.shape[0] < SMALLEST_GROUP:
        return unchanged
    model = replace(old, scaling=replace(old.scaling), network=copy.deepcopy(old.network))
    points = torch.from_numpy(points_of(model.scaling, values)).to(old.device)
    inputs, n_old = model.scaling.inputs(points), int(old.summary.counts.sum())
    placed = place_batch(
        _stand_in_map(old, n_old, perplexity, settings.dof, generator),
        inputs.cpu().numpy(),
        batches=Batches.parse(True, len(inputs)),
        dropped=_dropped(old.scaling, values),
        alone=lambda _: detector.assess(values),
        n_represented=n_old,
    ).placement
    is_new = placed.group >= 0
    n_added = sum(placed.group_sizes)
    if not n_added:
        return unchanged

    stand_ins = _stand_ins(old, min(4 * _STAND_INS, max(_STAND_INS // 2, 2 * n_added)), generator)
    held = torch.cat([stand_ins, inputs[~is_new]])
    log = TrainingLog(callback, lambda: model.network.predict(inputs))
    trainer, targets = Trainer(settings.overrides, generator, log), placed.embedding[is_new]
    model.network.learn_rows(
        inputs[is_new], targets, held, trainer, n_groups=placed.n_groups, n_trained=n_old
    )
    model.summary = Summary.fit(points[is_new][shuffled(n_added, generator)], generator, old.summary)

    shift = _shift(old, model, _stand_ins(old, _STAND_INS, generator, _PROBE_WIDTH), n_added)
    return Extension(model, shift, np.flatnonzero(on_host(is_new)), log.history)


def _stand_ins(model: Model, count: int, generator: torch.Generator, width: float = _WIDTH) -> Tensor:
    """The inputs of made-up rows."""
    return model.scaling.inputs(model.summary.draw(count, generator, width))


def _shift(old: Model, new: Model, probes: Tensor, n_added: int) -> Shift:
    before = old.network.predict(probes)
    radius = (before - before.mean(dim=0)).square().sum(dim=1).mean().sqrt().clamp(min=1e-3)
    moves = (new.network.predict(probes) - before).norm(dim=1)
    sizes = moves.median(), moves.quantile(0.95), moves.max(), (moves > _FAR * radius).float().mean()
    median, p95, longest, moved = map(float, sizes)
    return Shift(median, p95, longest, moved, n_added)


def _stand_in_map(
    model: Model, n_rows: int, perplexity: Perplexity, dof: float, generator: torch.Generator
) -> ReferenceMap:
    """A frozen map of made-up rows, at the places that the network gives them."""
    count = min(max(n_rows, _FEWEST_STAND_INS), _STAND_INS)
    inputs = _stand_ins(model, count, generator)
    index, places = build_index(inputs.cpu().numpy(), device=model.device), model.network.predict(inputs)
    perplexity = [min(value, count / 3) for value in check_perplexity(perplexity)]
    rows = torch.as_tensor(sample_rows(count, _SCALE_ROWS), device=model.device)
    sample = MapSample.of(places, rows, *own_probabilities(index, perplexity, rows=rows))
    order = spatial_order(sample.points)
    return ReferenceMap(index, places, perplexity, dof, sample.kernel_scale(order, dof), order)


def _dropped(scaling: InputScaling, values: Matrix) -> Dropped | None:
    """What the user's `pca` drops, or else the network's own reduction, in the units of its inputs."""
    space, frame = scaling.space, scaling.frame
    features = space.apply(values)
    if scaling.mixes and space.axes is None:
        return None
    if space.axes is None:
        return Dropped.of(frame, directions(features, scaling.angular) if scaling.angular else features)
    dropped = Dropped.of(space, values)
    if dropped is None or frame.factor is None:
        return None
    lengths = np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-30) if scaling.angular else 1
    return replace(dropped, coordinates=dropped.coordinates * np.median(frame.factor) / lengths)
