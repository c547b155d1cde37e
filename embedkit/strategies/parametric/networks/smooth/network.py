"""The plain MLP, and a user's module in its place."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from embedkit.core.modelfile import MissingArgumentError
from embedkit.optimize import Divergence
from embedkit.strategies.parametric.networks.base import Architecture, Network
from embedkit.strategies.parametric.networks.layers import perceptron, randomize
from embedkit.strategies.parametric.networks.smooth.training import lower_kl, regress
from embedkit.strategies.parametric.networks.training import Stage, Trainer, TrainingSet, epochs_for

_RATE = 0.008
_EXAGGERATION = 12.0
_BLUR = 2.0  # an MLP learns the training rows by heart sooner than prototypes do


class SmoothNetwork(Network):
    """An MLP, whose outputs stay near one whatever the map's size and origin."""

    default_hidden = (256, 256, 256)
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
        randomize(self.body, generator, last=1)

    def fit(
        self,
        inputs: Tensor,
        start: Tensor | None,
        objective: Divergence,
        trainer: Trainer,
        *,
        keep_frame: bool,
    ) -> None:
        n = len(inputs)
        imitation = self._imitation(trainer, n)
        if start is None:
            descent = trainer.descent(trainer.overrides.epochs or epochs_for(n, 30, 4, 300), imitation.rate)
            trainer.log.n_epochs = descent.n_epochs
            self.size.fill_(n**0.25)
        else:
            descent = trainer.descent(epochs_for(n, 10, 2, 100), imitation.rate / 8)
            trainer.log.n_epochs = imitation.n_epochs + descent.n_epochs * (not keep_frame)
            self.centre = start.mean(dim=0)
            self.size = (start - self.centre).square().mean().sqrt().clamp(min=1e-30)
            self._regress(
                TrainingSet.of_map(inputs, start, objective.graph, trainer.generator), imitation, _BLUR
            )
        if not keep_frame:
            descent.divisible = self.divisible
            lower_kl(self, inputs, objective, descent, _EXAGGERATION if start is None else 1.0)

    def learn_rows(
        self, new: Tensor, targets: Tensor, held: Tensor, trainer: Trainer, *, n_groups: int, n_trained: float
    ) -> None:
        """Fine-tune all weights, so the whole map gives a little."""
        stage = self._imitation(trainer, len(new) + len(held))
        trainer.log.n_epochs, stage.rate = stage.n_epochs, stage.rate / 4
        self._regress(TrainingSet.of_new_rows(new, targets, held, self.predict(held)), stage, 1.0)

    def _imitation(self, trainer: Trainer, n_rows: int) -> Stage:
        return replace(
            trainer.imitation(n_rows, epochs_for(n_rows, 25, 3, 100), _RATE), divisible=self.divisible
        )

    def _regress(self, examples: TrainingSet, stage: Stage, blur: float) -> None:
        regress(
            self.body, replace(examples, targets=(examples.targets - self.centre) / self.size), stage, blur
        )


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
