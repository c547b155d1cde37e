"""Teaching a region network to imitate a map: cut the map up, learn the choice, fit the offsets."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from embedkit.affinity.kmeans import group_means
from embedkit.core.device import chunk_elements, map_on
from embedkit.core.graph import starts_from
from embedkit.core.threads import parallel_map, slices
from embedkit.optimize import Divergence
from embedkit.strategies.parametric.networks.codebook import (
    half_norms,
    kmeans,
    shuffled,
)
from embedkit.strategies.parametric.networks.layers import in_blocks
from embedkit.strategies.parametric.networks.optimizer import Adam, Gradients
from embedkit.strategies.parametric.networks.regions.patches import Regions
from embedkit.strategies.parametric.networks.training import Stage, TrainingSet, keep_best, snapshot

if TYPE_CHECKING:
    from embedkit.strategies.parametric.networks.regions.network import RegionNetwork

_OWN_VOTE = 0.3  # a row's own region; its neighbours' regions share the rest
_SHARPNESS = 10.0
_REACH = 3.0  # in radii of a region
_RIDGE = 0.5
_ROWS_PER_FIT = 96
_NEIGHBOR_WEIGHT = 0.3
_TRIAL_ROWS = 8192
_CENTRE_RATE = 3.0  # relative to the slopes', in reaches
_OFFSET_SHARD_ROWS = 8192


def cut_map(codes: Tensor, targets: Tensor, count: int, generator: torch.Generator) -> tuple[Regions, Tensor]:
    """At most `count` regions without offsets yet, and the region of each row."""
    middle = targets.mean(dim=0)
    centres, homes = kmeans(targets - middle, count, generator)
    regions = Regions(len(centres), codes.shape[1], targets.shape[1], codes.device)
    regions.centres.data = centres + middle
    radii = _radii(targets, regions.centres.data, homes)
    regions.reaches = _REACH * radii.clamp(min=radii.median())
    regions.set_prototypes(group_means(codes, homes, len(centres)))
    return regions, homes


def _radii(points: Tensor, centres: Tensor, groups: Tensor) -> Tensor:
    """Each group's root mean square distance from its centre; the usual one where that is zero."""
    radii = group_means((points - centres[groups]).square().sum(dim=1), groups, len(centres)).sqrt()
    spread = radii > 0
    return radii.where(spread, radii[spread].median() if spread.any() else 1e-3)


def learn_choice(
    network: "RegionNetwork", examples: TrainingSet, homes: Tensor, stage: Stage, n_fixed: int = 0
) -> None:
    """Train the choice of region by cross-entropy. With `n_fixed`, only the later prototypes move."""
    regions, n = network.regions, len(examples.inputs)
    start, codes = regions.prototypes, in_blocks(network.encode, examples.inputs)
    fixed, free = start.split([n_fixed, len(start) - n_fixed])
    # Every step and temperature is in units of the region's own radius: densities differ widely.
    radii = _radii(codes, start, homes)
    sharpness = _SHARPNESS / (radii.square() + 1e-5 * start.square().sum(dim=1))  # float32 resolves no more
    units = radii[n_fixed:, None] * (1.8 / network.width**0.5)
    groups: list[tuple[list[Tensor], float]] = [([moves := torch.zeros_like(free, requires_grad=True)], 1.0)]
    if not n_fixed:
        layers: list[Tensor] = list(network.bend.parameters())
        groups += [(layers[:-2], 1.0), (layers[-2:], float(units.quantile(0.25)))]
    optimizer = Adam(groups, stage.rate, stage.n_epochs * stage.n_batches(n))
    shares = start.new_full((1 + examples.neighbors.shape[1],), (1 - _OWN_VOTE) / examples.neighbors.shape[1])
    shares[0] = _OWN_VOTE

    def learn_from(shard: tuple[Tensor, ...]) -> tuple[Tensor, Gradients]:
        inputs, votes = shard
        moved, codes = free + units * moves, network.encode(inputs)
        with torch.no_grad():
            prototypes = torch.cat([fixed, moved])
            scores = torch.addmm(-half_norms(prototypes), codes, prototypes.T)
            errors = scores.mul_(sharpness[votes[:, :1]]).softmax(dim=1).add_(1e-15)  # subnormals are slow
            given = errors.gather(1, votes)
            errors.scatter_(1, votes, given - (votes[:, :, None] == votes[:, None]).float() @ shares)
            errors = errors[:, n_fixed:]
            slopes = {moved: (errors.T @ codes).addcmul_(errors.sum(dim=0)[:, None], moved, value=-1)}
            if not n_fixed:
                slopes[codes] = errors @ prototypes
        return -(given.log() @ shares).sum(), optimizer.gradients(list(slopes), list(slopes.values()))

    trial = shuffled(n, stage.generator)[:_TRIAL_ROWS]
    untrained = _miss(network, examples, trial), snapshot(network)
    for _ in stage.epochs():
        loss = start.new_zeros(())
        for rows in stage.batches(n):
            votes = homes[torch.cat([rows[:, None], examples.neighbors[rows]], dim=1)]
            inputs = examples.blurred(rows, stage.generator)
            losses, gradients = zip(*parallel_map(learn_from, stage.shards(inputs, votes)), strict=True)
            optimizer.step(gradients)
            loss += sum(losses)
        regions.set_prototypes(torch.cat([fixed, free + units * moves]))
        stage.log.record("imitate", loss / n)
    # Where the inputs already sort themselves into regions, as in few dimensions, steps only add noise.
    if _miss(network, examples, trial) > untrained[0]:
        network.load_state_dict(untrained[1])


def _miss(network: "RegionNetwork", examples: TrainingSet, rows: Tensor) -> float:
    """How far the regions chosen for these rows lie from their neighbours' places."""
    regions, chosen = network.regions, network.choose(examples.inputs[rows])[1]
    gaps = (examples.targets[examples.neighbors[rows]] - regions.centres.data[chosen, None]).norm(dim=2)
    return float((gaps * (_REACH / regions.reaches.median())).square().log1p().mean())


@torch.no_grad()
def fit_offsets(
    network: "RegionNetwork", examples: TrainingSet, generator: torch.Generator, n_fixed: int = 0
) -> None:
    """A ridge regression in each region but the first `n_fixed`, on the rows that really choose it."""
    order = shuffled(len(examples.inputs), generator)
    regions, targets, neighbors = network.regions, examples.targets, examples.neighbors
    codes, chosen = network.choose(examples.inputs)
    counts = torch.bincount(chosen, minlength=len(regions))
    origins = group_means(codes, chosen, len(regions)).where(counts[:, None] > 0, regions.prototypes)
    regions.origins[n_fixed:] = origins[n_fixed:]
    regions.spreads[n_fixed:] = _radii(codes, origins, chosen)[n_fixed:]

    members, starts = order[chosen[order].argsort(stable=True)], starts_from(counts)
    slots = torch.arange(_ROWS_PER_FIT, device=codes.device)
    ridge = _RIDGE * torch.eye(network.width + 1, dtype=codes.dtype, device=codes.device)

    @torch.no_grad()
    def fit(part: slice) -> None:
        own = torch.arange(n_fixed + part.start, n_fixed + part.stop, device=codes.device)[:, None]
        size = counts[own].clamp(min=1)
        rows = members[(starts[own] + slots % size).clamp(max=len(members) - 1)]
        # Spare slots go to the members' neighbours. Slopes from a few rows leave new rows in a heap.
        is_member = slots < counts[own]
        rows = rows.where(is_member, neighbors[rows, (slots // size * 7 + rows) % neighbors.shape[1]])
        offsets = (targets[rows] - regions.centres[own]) / regions.reaches[own, None]
        # A row whose place is far from the region it chooses must not tilt the region.
        weights = torch.where(is_member, 1.0, _NEIGHBOR_WEIGHT).float()
        weights /= 1 + offsets.square().sum(dim=2).square()
        design = torch.nn.functional.pad(regions.localize(codes[rows], own), (0, 1), value=1.0)
        weighted = (design * weights[..., None]).mT
        solution = torch.linalg.solve(weighted @ design + ridge, weighted @ offsets).mT
        regions.slopes[own[:, 0]] = solution[..., :-1]
        regions.centres[own[:, 0]] += solution[..., -1] * regions.reaches[own]

    size = chunk_elements(codes.device) // (len(ridge) * max(len(ridge), len(slots)))
    map_on(codes.device, fit, slices(len(regions) - n_fixed, size))


def lower_kl(network: "RegionNetwork", inputs: Tensor, objective: Divergence, stage: Stage) -> None:
    """Move the regions and their offsets, which is so cheap that every step takes all rows."""
    regions = network.regions
    codes, chosen = network.choose(inputs)
    shards = stage.shards(regions.localize(codes, chosen), chosen, size=_OFFSET_SHARD_ROWS)
    groups = [([regions.slopes], 1.0), ([regions.centres], _CENTRE_RATE * float(regions.reaches.median()))]
    optimizer = Adam(groups, stage.rate, stage.n_epochs)

    def run_epoch() -> None:
        optimizer.descend(regions.position, shards, lambda points: objective.slope(points, 1.0).gradient)

    @torch.no_grad()
    def cost() -> float:
        return objective.cost(torch.cat([regions.position(*shard) for shard in shards]))

    keep_best(network, stage, run_epoch, cost)
