"""The region network, and the order in which its parts are trained."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from embedkit.core.kernels import uses_kernels
from embedkit.optimize import Divergence
from embedkit.strategies.parametric.networks.base import Architecture, ArrayFunction, Network
from embedkit.strategies.parametric.networks.codebook import nearest
from embedkit.strategies.parametric.networks.layers import in_blocks, perceptron, randomize
from embedkit.strategies.parametric.networks.regions.packed import PackedRegions
from embedkit.strategies.parametric.networks.regions.patches import Regions
from embedkit.strategies.parametric.networks.regions.training import (
    cut_map,
    fit_offsets,
    learn_choice,
    lower_kl,
)
from embedkit.strategies.parametric.networks.training import Stage, Trainer, TrainingSet, epochs_for

_WIDEST_CODE = 128
_MOST_REGIONS = 3072  # a row's time goes mostly into comparing it with each
_ROWS_PER_REGION = 6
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

    def choose(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's code and region."""
        codes = in_blocks(self.encode, inputs)
        return codes, nearest(codes, self.regions.prototypes)[0]

    def initialize(self, inputs: Tensor, generator: torch.Generator) -> None:
        randomize(self.bend, generator, last=0)

    def fit(
        self,
        inputs: Tensor,
        start: Tensor | None,
        objective: Divergence,
        trainer: Trainer,
        *,
        keep_frame: bool,
    ) -> None:
        assert start is not None
        n = len(inputs)
        imitation = _imitation(trainer, n)
        descent = trainer.descent(0 if keep_frame else 30 if n <= 200_000 else 15, imitation.rate * 2 / 3)
        trainer.log.n_epochs = imitation.n_epochs + descent.n_epochs * (not keep_frame)
        examples = TrainingSet.of_map(inputs, start, objective.graph, trainer.generator)
        self.regions, homes = cut_map(
            inputs[:, : self.width], start, _n_regions(trainer, n), trainer.generator
        )
        learn_choice(self, examples, homes, imitation)
        fit_offsets(self, examples, trainer.generator)
        if not keep_frame:
            lower_kl(self, inputs, objective, descent)

    def learn_rows(
        self, new: Tensor, targets: Tensor, held: Tensor, trainer: Trainer, *, n_groups: int, n_trained: float
    ) -> None:
        """Add regions for the new rows. The old regions and the MLP stay exactly as they are."""
        n, n_fixed, new_codes = len(new), len(self.regions), in_blocks(self.encode, new)
        stage = _imitation(trainer, n + len(held))
        trainer.log.n_epochs = stage.n_epochs
        count = max(n_groups, _n_regions(trainer, n) * n // int(n + n_trained / 4) + 8)
        more, homes = cut_map(new_codes, targets, min(count, n), trainer.generator)

        # Only a row that a new region could win over has anything to teach.
        codes, old_homes = self.choose(held)
        reach = _MOST_DRIFT * (new_codes - more.prototypes[homes]).norm(dim=1).mean()
        at_home = (codes - self.regions.prototypes[old_homes]).norm(dim=1)
        contested = nearest(codes, more.prototypes)[1].sqrt() < at_home + reach
        examples = TrainingSet.of_new_rows(new, targets, held[contested], self.predict(held[contested]))

        old, added = self.regions.state_dict(), more.state_dict()
        self._resize(n_fixed + len(more))
        self.regions.load_state_dict({name: torch.cat([old[name], added[name]]) for name in old})
        learn_choice(self, examples, torch.cat([homes + n_fixed, old_homes[contested]]), stage, n_fixed)
        fit_offsets(self, examples, trainer.generator, n_fixed)

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self._resize(max(1, len(weights["regions.centres"])))
        self.load_state_dict(weights)

    def _resize(self, n_regions: int) -> None:
        centres = self.regions.centres
        self.regions = Regions(n_regions, self.width, centres.shape[1], centres.device)

    def on_kernels(self) -> ArrayFunction | None:
        return PackedRegions(self.bend, self.regions) if uses_kernels(self.regions.prototypes) else None


def _n_regions(trainer: Trainer, n_rows: int) -> int:
    usual = min(_MOST_REGIONS, max(n_rows // _ROWS_PER_REGION, min(n_rows, 16)))
    return min(n_rows, trainer.overrides.n_regions or usual)


def _imitation(trainer: Trainer, n_rows: int) -> Stage:
    return trainer.imitation(n_rows, epochs_for(n_rows, 10, 2, 20), _RATE)
