"""The built-in networks, as plain torch modules."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from embedkit.core.device import require_memory
from embedkit.strategies.parametric.codebook import nearest_index

_WIDEST_CODE = 128
_BYTES_PER_WEIGHT = 24  # itself, its gradients, Adam's moments and the best copy


class Dense(nn.Module):
    """A linear layer that starts at zero, so that building one draws nothing from the global generator."""

    def __init__(self, n_in: int, n_out: int, device: torch.device) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros((n_in, n_out), dtype=torch.float32, device=device))
        self.bias = nn.Parameter(self.weight.new_zeros(n_out))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.addmm(self.bias, rows, self.weight)

    def extra_repr(self) -> str:
        return "{}, {}".format(*self.weight.shape)


def perceptron(widths: Sequence[int], activation: type[nn.Module], device: torch.device) -> nn.Sequential:
    n_weights = sum(n_in * n_out for n_in, n_out in pairwise(widths))
    require_memory(
        _BYTES_PER_WEIGHT * n_weights, device, f"A network of {n_weights:,} weights", "Lower hidden."
    )
    layers = [(Dense(n_in, n_out, device), activation()) for n_in, n_out in pairwise(widths)]
    return nn.Sequential(*[part for layer in layers for part in layer][:-1])


def dense_layers(layers: nn.Sequential) -> list[Dense]:
    return [layer for layer in layers if isinstance(layer, Dense)]


def randomize(layers: nn.Sequential, generator: torch.Generator, last: float) -> None:
    """Draw the weights of a `perceptron`; those of the last layer are multiplied by `last`."""
    with torch.no_grad():
        for layer in dense_layers(layers):
            bound = len(layer.weight) ** -0.5 * (last if layer is layers[-1] else 1)
            for parameter in layer.parameters():
                parameter.uniform_(-bound, bound, generator=generator)


class Rescaled(nn.Module):
    """Lets `body` work with outputs near one, whatever the map's size and origin."""

    centre: Tensor
    size: Tensor

    def __init__(self, body: nn.Module, n_components: int, device: torch.device) -> None:
        super().__init__()
        self.body = body
        self.register_buffer("centre", torch.zeros(n_components, dtype=torch.float32, device=device))
        self.register_buffer("size", self.centre.new_ones(()))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.centre + self.size * self.body(inputs)


class Regions(nn.Module):
    """Small patches of the map. A code belongs to its nearest prototype, and gets a linear offset there."""

    prototypes: Tensor
    origins: Tensor  # the mean code of each region's rows
    spreads: Tensor  # their root mean square distance from it
    reaches: Tensor  # the longest offset along each axis of the map

    def __init__(self, count: int, width: int, n_components: int, device: torch.device) -> None:
        super().__init__()
        ones = torch.ones(count, dtype=torch.float32, device=device)
        self.centres = nn.Parameter(ones.new_zeros((count, n_components)))
        self.slopes = nn.Parameter(ones.new_zeros((count, n_components, width)))
        for name in ("prototypes", "origins"):
            self.register_buffer(name, ones.new_zeros((count, width)))
        for name in ("spreads", "reaches"):
            self.register_buffer(name, ones.clone())

    def __len__(self) -> int:
        return len(self.prototypes)

    def set_prototypes(self, prototypes: Tensor) -> None:
        self.prototypes = prototypes.detach().clone(memory_format=torch.contiguous_format)

    def localize(self, codes: Tensor, chosen: Tensor) -> Tensor:
        """Codes as seen from their regions: about one unit long."""
        return (codes - self.origins[chosen]) / self.spreads[chosen, None]

    def position(self, local: Tensor, chosen: Tensor) -> Tensor:
        # Unlike indexing, `embedding` has a gradient that repeats exactly on a GPU.
        slopes = embedding(chosen, self.slopes.flatten(1)).unflatten(1, self.slopes.shape[1:])
        offsets = (slopes * local[:, None]).sum(dim=2).tanh()
        return embedding(chosen, self.centres) + self.reaches[chosen, None] * offsets

    def forward(self, codes: Tensor) -> Tensor:
        chosen = nearest_index(codes, self.prototypes)
        return self.position(self.localize(codes, chosen), chosen)


class RegionNetwork(nn.Module):
    """An MLP bends the input space so that the nearest prototype is the right region of the map.

    The choice of a region makes the jumps that a t-SNE map has and a smooth function cannot.
    """

    def __init__(
        self, n_inputs: int, hidden: Sequence[int], n_regions: int, n_components: int, device: torch.device
    ) -> None:
        super().__init__()
        self.width = min(n_inputs, _WIDEST_CODE)
        self.bend = perceptron([n_inputs, *hidden, self.width], nn.ReLU, device)
        self.regions = Regions(n_regions, self.width, n_components, device)

    def encode(self, inputs: Tensor) -> Tensor:
        return inputs[:, : self.width] + self.bend(inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.regions(self.encode(inputs))
