"""The plain MLP, and a user's module in its place."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from embedkit.core.modelfile import MissingArgumentError
from embedkit.strategies.parametric.networks.base import Architecture, Network
from embedkit.strategies.parametric.networks.layers import perceptron, randomize
from embedkit.strategies.parametric.networks.problem import Problem, TrainingSet
from embedkit.strategies.parametric.networks.smooth.training import lower_kl, regress
from embedkit.strategies.parametric.networks.training import (
    LARGEST_BATCH,
    Overrides,
    Stage,
    Trainer,
    usual_batch,
)

_RATE = 0.008
_POLISHING_RATE, _FINE_TUNING_RATE = 1 / 16, 1 / 4  # relative to that
_GAIN = 2.4  # keeps the signal's size through many layers
_EXAGGERATION = 12.0
_BLUR = 3.0  # an MLP learns the training rows by heart sooner than prototypes do
_DRAWN_NEIGHBORS = 15
_EXAMPLES_PER_WEIGHT = 48
# Outside these bounds, a network's size says little about its needs.
_FEWEST_WEIGHTS, _MOST_WEIGHTS = 1 << 13, 1 << 16
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 100
_EPOCHS_PER_POLISHING_EPOCH = 10
_FEWEST_POLISHING_STEPS, _FEWEST_STEPS_FROM_SCRATCH = 100, 300


class SmoothNetwork(Network):
    """An MLP, whose outputs stay near one whatever the map's size and origin."""

    # Depth makes the sharp folds between clusters; width does not.
    default_hidden = (256, 128, 64, 64, 64, 64, 64)
    divisible = True  # whether a batch may be split over threads
    centre: Tensor
    size: Tensor

    def __init__(self, architecture: Architecture, n_inputs: int, device: torch.device) -> None:
        super().__init__(architecture, n_inputs, device)
        self.body = self._new_body(architecture, n_inputs, device)
        self.register_buffer(
            "centre", torch.zeros(architecture.n_components, dtype=torch.float32, device=device)
        )
        self.register_buffer("size", self.centre.new_ones(()))

    def _new_body(self, architecture: Architecture, n_inputs: int, device: torch.device) -> nn.Module:
        return perceptron([n_inputs, *architecture.hidden, architecture.n_components], nn.SiLU, device)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.centre + self.size * self.body(inputs)

    def initialize(self, inputs: Tensor, generator: torch.Generator) -> None:
        randomize(self.body, generator, last=1, gain=_GAIN)

    def fit(self, problem: Problem, trainer: Trainer) -> None:
        n, start = len(problem.inputs), problem.start
        imitation = self._stage(trainer, n)
        descent = _descent(imitation, problem, trainer.overrides)
        trainer.log.n_epochs = descent.n_epochs + imitation.n_epochs * (start is not None)
        if start is None:
            self.size.fill_(n**0.25)
        else:
            self.centre = start.mean(dim=0)
            self.size = (start - self.centre).square().mean().sqrt().clamp(min=1e-30)
            self._regress(problem.examples(_DRAWN_NEIGHBORS, trainer.generator, power=2), imitation, _BLUR)
        if descent.n_epochs:
            lower_kl(self, problem, descent, _EXAGGERATION if start is None else 1.0)

    def learn_rows(
        self, new: Tensor, targets: Tensor, held: Tensor, trainer: Trainer, *, n_groups: int, n_trained: float
    ) -> None:
        """Fine-tune all weights, so the whole map gives a little."""
        stage = self._stage(trainer, len(new) + len(held))
        trainer.log.n_epochs, stage.rate = stage.n_epochs, stage.rate * _FINE_TUNING_RATE
        self._regress(TrainingSet.of_new_rows(new, targets, held, self.predict(held)), stage, 1.0)

    def _stage(self, trainer: Trainer, n_rows: int) -> Stage:
        """As many passes as it takes to show the network enough examples for its number of weights."""
        n_weights = np.clip(
            sum(weight.numel() for weight in self.parameters()), _FEWEST_WEIGHTS, _MOST_WEIGHTS
        )
        n_epochs = int(np.clip(_EXAMPLES_PER_WEIGHT * n_weights // n_rows, _FEWEST_EPOCHS, _MOST_EPOCHS))
        stage = trainer.stage(trainer.overrides.epochs or n_epochs, usual_batch(n_rows), _RATE)
        return replace(stage, divisible=self.divisible)

    def _regress(self, examples: TrainingSet, stage: Stage, blur: float) -> None:
        regress(
            self.body, replace(examples, targets=(examples.targets - self.centre) / self.size), stage, blur
        )


def _descent(usual: Stage, problem: Problem, chosen: Overrides) -> Stage:
    """The stage on the KL divergence: a short polish after imitating a map, or else all of the training."""
    stage = replace(usual, batch_size=chosen.batch_size or LARGEST_BATCH)
    steps = stage.n_batches(len(problem.inputs))
    if problem.start is None:
        n_epochs = chosen.epochs or max(usual.n_epochs, math.ceil(_FEWEST_STEPS_FROM_SCRATCH / steps))
    else:
        n_epochs = max(
            usual.n_epochs // _EPOCHS_PER_POLISHING_EPOCH, math.ceil(_FEWEST_POLISHING_STEPS / steps)
        )
        stage.rate *= _POLISHING_RATE
    n_epochs = n_epochs if chosen.kl_epochs is None else chosen.kl_epochs
    return replace(stage, n_epochs=0 if problem.keep_frame else n_epochs)


class CustomNetwork(SmoothNetwork):
    """A copy of the user's module. Its rows may interact, and it may draw random numbers."""

    takes_all_columns = True
    divisible = False

    def _new_body(self, architecture: Architecture, n_inputs: int, device: torch.device) -> nn.Module:
        assert architecture.module is not None
        return copy.deepcopy(architecture.module).to(device=device, dtype=torch.float32)

    def initialize(self, inputs: Tensor, generator: torch.Generator) -> None:
        """Keep the module's own weights, and check that it fits the data."""
        inputs, n_components = inputs[:2], len(self.centre)
        wanted = f"module must map (rows, {inputs.shape[1]}) features to (rows, {n_components}) coordinates"
        try:
            outputs = self.body(inputs)
        except RuntimeError as error:
            raise ValueError(f"{wanted}, but it failed: {error}") from error
        if getattr(outputs, "shape", None) != (len(inputs), n_components):
            found = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise ValueError(f"{wanted}; for {len(inputs)} rows it gave {found}.")
        if not outputs.requires_grad:
            raise ValueError("module has no parameters to train.")

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        try:
            self.load_state_dict(weights)
        except RuntimeError as error:
            raise MissingArgumentError(f"`module` differs from the one that was saved. {error}") from error
