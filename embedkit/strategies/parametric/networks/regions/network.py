"""The region network, and the order in which its parts are trained."""

import math
from collections.abc import Mapping
from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from embedkit.core.kernels import uses_kernels
from embedkit.strategies.parametric.networks.base import Architecture, ArrayFunction, Network
from embedkit.strategies.parametric.networks.codebook import nearest
from embedkit.strategies.parametric.networks.layers import in_blocks, perceptron, randomize
from embedkit.strategies.parametric.networks.problem import Problem, TrainingSet
from embedkit.strategies.parametric.networks.regions.choice import Choice, RegionCost
from embedkit.strategies.parametric.networks.regions.offsets import fit_offsets
from embedkit.strategies.parametric.networks.regions.packed import PackedRegions
from embedkit.strategies.parametric.networks.regions.patches import PROBES, REACH, Regions
from embedkit.strategies.parametric.networks.training import Stage, Trainer, usual_batch

_WIDEST_CODE = 128
_FEWEST_ROWS_PER_REGION = 6
_REGIONS_PER_SIZE = 5  # times n^(2/3); the search then costs a row about n^(1/3)
_VISITS = 48  # a region learns from its own rows about this often
_REGIONS_PER_BATCH_ROW = 8  # a step updates all prototypes, so batches grow with their number
_DRAWN_NEIGHBORS = 24
_SMOOTHING = 0.5
_MOST_DRIFT = 2.0  # of a new prototype in training, in radii of a region
_RATE = 0.015


class RegionNetwork(Network):
    """An MLP bends the input space so that the nearest prototype is the right region of the map.

    The choice of a region makes the jumps that a t-SNE map has and a smooth function cannot.
    """

    default_hidden = (256,)
    needs_map = True

    def __init__(self, architecture: Architecture, n_inputs: int, device: torch.device) -> None:
        super().__init__(architecture, n_inputs, device)
        self.width = min(n_inputs, _WIDEST_CODE)
        self.bend = perceptron([n_inputs, *architecture.hidden, self.width], nn.ReLU, device)
        self.regions = Regions(1, self.width, architecture.n_components, device)

    def encode(self, inputs: Tensor) -> Tensor:
        return inputs[:, : self.width] + self.bend(inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.regions(self.encode(inputs))

    def on_kernels(self) -> ArrayFunction | None:
        return PackedRegions(self.bend, self.regions) if uses_kernels(self.regions.prototypes) else None

    def initialize(self, inputs: Tensor, generator: torch.Generator) -> None:
        randomize(self.bend, generator, last=0)

    def fit(self, problem: Problem, trainer: Trainer) -> None:
        generator = trainer.generator
        examples = problem.examples(_DRAWN_NEIGHBORS, generator)
        codes, n = examples.inputs[:, : self.width], len(examples.inputs)
        count = _n_regions(trainer, n)
        self.regions, homes = Regions.cut(
            _smoothed(codes, examples.neighbors), examples.targets, count, generator
        )
        self.regions.group(generator)
        cost = RegionCost.of(self.regions, examples, problem.kernel_scale, problem.dof)
        stage = _stage(trainer, n, len(self.regions), len(self.regions))
        self._train(Choice(self.encode, self.regions, examples, homes, cost), stage)

    def learn_rows(
        self, new: Tensor, targets: Tensor, held: Tensor, trainer: Trainer, *, n_groups: int, n_trained: float
    ) -> None:
        """Add regions for the new rows. The old regions and the MLP stay exactly as they are."""
        n, n_fixed, generator = len(new), len(self.regions), trainer.generator
        new_codes, codes = in_blocks(self.encode, new), in_blocks(self.encode, held)
        count = min(n, max(n_groups, _n_regions(trainer, n + int(n_trained)) * n // (n + int(n_trained)) + 8))
        more, homes = Regions.cut(new_codes, targets, count, generator)

        # Only a row that a new region could win over has anything to teach.
        old_homes = self.regions.nearest(codes, 1)[:, 0]
        reach = _MOST_DRIFT * (new_codes - more.prototypes[homes]).norm(dim=1).mean()
        at_home = (codes - self.regions.prototypes[old_homes]).norm(dim=1)
        contested = nearest(codes, more.prototypes)[1].sqrt() < at_home + reach
        examples = TrainingSet.of_new_rows(new, targets, held[contested], self.predict(held[contested]))
        homes = torch.cat([homes + n_fixed, old_homes[contested]])

        old, added = self.regions.state_dict(), more.state_dict()
        self._resize(n_fixed + len(more), len(self.regions.groups))
        self.regions.load_state_dict({name: torch.cat([old[name], added[name]]) for name in old})
        self.regions.group(generator, n_fixed)
        # The layout is in the old map's units, which may be anybody's. A region is about a kernel wide.
        cost = RegionCost.of(self.regions, examples, float(more.reaches.median()) / REACH, dof=1.0)
        stage = _stage(trainer, len(homes), len(more) * len(homes) // n, len(self.regions))
        self._train(Choice(self.encode, self.regions, examples, homes, cost), stage, n_fixed)

    def _train(self, choice: Choice, stage: Stage, n_fixed: int = 0) -> None:
        """Learn the choice of region, then the offsets. Fixed regions also fix the MLP that leads to them."""
        stage.log.n_epochs = stage.n_epochs
        costs = choice.descend(stage, [] if n_fixed else list(self.bend.parameters()), n_fixed)
        for cost in islice(costs, max(0, stage.n_epochs - 1)):
            stage.log.record("kl", cost)
        # The last epoch is reported once the offsets are there, so that a callback sees the finished map.
        last = next(costs, None)
        codes = in_blocks(self.encode, choice.examples.inputs)
        fit_offsets(self.regions, codes, choice.examples, stage.generator, n_fixed)
        if last is not None:
            stage.log.record("kl", last)

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        # Format 1 has no groups.
        ungrouped = {f"regions.{name}": getattr(self.regions, name) for name in ("groups", "group_centres")}
        weights = ungrouped | dict(weights)
        count, groups = len(weights["regions.centres"]), weights["regions.groups"]
        in_range = not len(groups) or (len(groups) >= PROBES and groups.min() >= 0 and groups.max() < count)
        if not (count and in_range):
            raise ValueError("the network's arrays do not agree")
        self._resize(count, len(groups))
        self.load_state_dict(weights)

    def _resize(self, count: int, n_groups: int) -> None:
        centres = self.regions.centres
        self.regions = Regions(count, self.width, centres.shape[1], centres.device, n_groups)


def _smoothed(codes: Tensor, neighbors: Tensor) -> Tensor:
    """Codes moved towards their neighbours' mean: a region has too few rows for a good prototype."""
    steps = embedding_bag(neighbors, codes.contiguous(), mode="mean") - codes
    # One far neighbour would drag a code anywhere, so it moves no farther than to a near one.
    gaps = [(codes[column] - codes).norm(dim=1, keepdim=True) for column in neighbors.T[::8]]
    limits = torch.stack(gaps).amin(dim=0) / steps.norm(dim=1, keepdim=True).clamp(min=1e-30)
    return codes.addcmul(steps, limits.clamp(max=1), value=_SMOOTHING)


def _n_regions(trainer: Trainer, n_rows: int) -> int:
    usual = min(n_rows // _FEWEST_ROWS_PER_REGION, round(_REGIONS_PER_SIZE * n_rows ** (2 / 3)))
    return min(n_rows, trainer.overrides.n_regions or max(usual, 16))


def _stage(trainer: Trainer, n_rows: int, n_learning: int, n_regions: int) -> Stage:
    """Long enough for each of `n_learning` regions that share the rows to be visited often."""
    chosen = trainer.overrides
    n_epochs = chosen.epochs or max(2, math.ceil(_VISITS * n_learning / n_rows))
    batch_size = max(usual_batch(n_rows), n_regions // _REGIONS_PER_BATCH_ROW)
    return trainer.stage(n_epochs if chosen.kl_epochs is None else chosen.kl_epochs, batch_size, _RATE)
