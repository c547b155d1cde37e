"""Training the choice of region on the t-SNE cost.

Row i, put at the centre c of a region, costs -Σ p(j|i) log w(c, y_j) + log Z(c): its KL divergence on the
map, up to a constant. In training the choice is a softmax over the nearest prototypes, so the expected cost
has a gradient in the prototypes and in the MLP's weights.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from embedkit.affinity.kmeans import group_means
from embedkit.core.device import chunk_elements, map_on
from embedkit.core.threads import slices
from embedkit.forces import Repulsion
from embedkit.strategies.parametric.networks.layers import in_blocks
from embedkit.strategies.parametric.networks.optimizer import Adam, Gradients, backpropagate
from embedkit.strategies.parametric.networks.problem import TrainingSet
from embedkit.strategies.parametric.networks.regions.patches import Regions, radii
from embedkit.strategies.parametric.networks.training import Stage

_CANDIDATES = 16  # regions that compete for a row
_EPOCHS_PER_SEARCH = 3  # prototypes move so little that a row keeps its candidates this long
_OWN_SHARE = 0.1  # a new row that resembles a training row has that row among its neighbours
_ENTROPY_WEIGHT = 0.2  # without it, a confident choice would have no gradient left
_LEAST_SUM = 1.0  # or empty space would attract rows through its errors in Z
_SHARPNESS = 14.0
_PROTOTYPE_STEP = 1.8  # relative to the MLP's, in radii of a region
_MLP_RATE = 0.3
_TIGHT = 0.2  # of the lower quartile of the radii; a smaller region cannot keep up with the MLP's steps
_RESOLUTION = 1e-6  # of float32, with room to spare
_SHARD_ROWS = 512
_LOWEST_LOG = -30.0  # smaller probabilities would become subnormal, which is slow


@dataclass
class RegionCost:
    """The t-SNE cost of training rows in regions. Positions are in units of the map's kernel."""

    centres: Tensor  # (regions, n_components)
    log_sums: Tensor  # (regions,) log Z
    places: Tensor  # (n, n_components)
    neighbors: Tensor  # (n, k), drawn in proportion to p(j|i)
    dof: float

    @classmethod
    def of(cls, regions: Regions, examples: TrainingSet, unit: float, dof: float) -> "RegionCost":
        origin = examples.targets.mean(dim=0)
        centres, places = (regions.centres.data - origin) / unit, (examples.targets - origin) / unit
        # The quick methods sum within one set of points, so the centres' share is taken off again.
        sums = Repulsion(dof=dof)(torch.cat([centres, places])).sums[: len(centres)]
        sums -= Repulsion(dof=dof)(centres).sums
        return cls(centres, sums.clamp(min=_LEAST_SUM).log(), places, examples.neighbors, dof)

    def __call__(self, candidates: Tensor) -> Tensor:
        """The cost of every row in each of its (n, c) candidate regions."""
        k = self.neighbors.shape[1]
        shares = pad(self.places.new_full((k,), (1 - _OWN_SHARE) / k), (1, 0), value=_OWN_SHARE)

        def costs(rows: slice) -> Tensor:
            near = torch.cat([self.places[rows, None], self.places[self.neighbors[rows]]], dim=1)
            here = self.centres[candidates[rows]]
            squared = here.new_zeros((*here.shape[:2], k + 1))
            for axis in range(here.shape[2]):
                squared += (here[:, :, None, axis] - near[:, None, :, axis].contiguous()).square_()
            return self.dof * (squared.div_(self.dof).log1p_() @ shares) + self.log_sums[candidates[rows]]

        size = chunk_elements(candidates.device) // (4 * k * candidates.shape[1])
        return torch.cat(map_on(candidates.device, costs, slices(len(candidates), size)))


def expected_cost(scores: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's cost under the softmax of its scores, and the slope in them of that less some entropy."""
    logs = scores.log_softmax(dim=1).clamp_(min=_LOWEST_LOG)
    chances, losses = logs.exp(), costs + _ENTROPY_WEIGHT * logs
    slopes = chances * (losses - (chances * losses).sum(dim=1, keepdim=True))
    return (chances * costs).sum(dim=1), slopes


@dataclass
class Choice:
    """The parts of a network that choose a region, and the rows that they learn from."""

    encode: Callable[[Tensor], Tensor]
    regions: Regions
    examples: TrainingSet
    homes: Tensor  # (n,) the region that holds each row's place
    cost: RegionCost

    def descend(self, stage: Stage, weights: Sequence[Tensor], n_fixed: int = 0) -> Iterator[Tensor]:
        """Lower the expected cost through these `weights` of `encode` and prototypes from `n_fixed` on.

        Yields its mean after each epoch.
        """
        regions, n, start = self.regions, len(self.homes), self.regions.prototypes
        # Densities differ widely, so every step and temperature is in units of the region's own radius.
        sizes = radii(in_blocks(self.encode, self.examples.inputs), start, self.homes)
        sizes = sizes.maximum(_RESOLUTION * start.norm(dim=1).clamp(min=_RESOLUTION))
        sharpness = (_SHARPNESS / sizes.square())[self.homes, None]
        steps = sizes[:, None] * (_PROTOTYPE_STEP / start.shape[1] ** 0.5)
        last_rate = _MLP_RATE * float(steps.quantile(0.25))  # the last layer's outputs add to the codes
        steps[:n_fixed] = 0
        moves, prototypes = torch.zeros_like(start), start.clone()
        # The prototypes of tight clusters are carried along with their rows' codes.
        tight = n_fixed + (sizes < _TIGHT * sizes.quantile(0.25))[n_fixed:].nonzero()[:, 0]
        anchors = group_means(self.examples.inputs, self.homes, len(start))[tight]
        first_codes = in_blocks(self.encode, anchors)
        groups = [([moves], 1.0), (weights[:-2], _MLP_RATE), (weights[-2:], last_rate)]
        optimizer = Adam(groups, stage.rate, stage.n_epochs * stage.n_batches(n))

        def learn_from(shard: tuple[Tensor, ...]) -> tuple[Tensor, Tensor, Tensor, Gradients]:
            inputs, rows = shard
            codes = self.encode(inputs)
            gaps = prototypes[candidates[rows]].sub_(codes.detach()[:, None])
            scores = gaps.norm(dim=2).square_().mul_(sharpness[rows] / -2)
            expected, slopes = expected_cost(
                scores.masked_fill_(candidates[rows] < 0, -torch.inf), costs[rows]
            )
            # The slopes leave out each row's sharpness, or the densest rows would drown out the rest.
            gradients = backpropagate(codes, (slopes[:, None] @ gaps)[:, 0], weights)
            return expected.sum(), codes.detach(), slopes, (None, *gradients)

        for epoch in stage.epochs():
            if epoch % _EPOCHS_PER_SEARCH == 0:
                candidates = regions.nearest(in_blocks(self.encode, self.examples.inputs), _CANDIDATES)
                costs = self.cost(candidates)
            total = start.new_zeros(())
            for rows in stage.batches(n):
                shards = stage.shards(self.examples.blurred(rows, stage.generator), rows, size=_SHARD_ROWS)
                losses, codes, slopes, gradients = zip(*map_on(rows.device, learn_from, shards), strict=True)
                pulls = prototype_gradient(prototypes, candidates[rows], torch.cat(codes), torch.cat(slopes))
                optimizer.step([(pulls, *[None] * len(weights)), *gradients])
                torch.addcmul(start, steps, moves, out=prototypes)
                if len(tight):
                    prototypes[tight] += in_blocks(self.encode, anchors) - first_codes
                total += sum(losses)
            regions.set_prototypes(prototypes)
            yield total / n


def prototype_gradient(prototypes: Tensor, candidates: Tensor, codes: Tensor, slopes: Tensor) -> Tensor:
    """Σ slope · (code - prototype) over the rows that each prototype competes for, in a fixed order."""
    ordered, order = candidates.clamp(min=0).flatten().int().sort(stable=True)
    starts = torch.searchsorted(
        ordered, torch.arange(len(prototypes), dtype=torch.int32, device=order.device)
    )
    sums = embedding_bag(
        order // candidates.shape[1], pad(codes, (0, 1), value=1.0), starts, mode="sum",
        per_sample_weights=slopes.flatten()[order],
    )  # fmt: skip
    return torch.addcmul(sums[:, :-1], sums[:, -1:], prototypes, value=-1)
