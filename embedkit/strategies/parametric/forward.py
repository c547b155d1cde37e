"""The forward pass over many rows or one: in blocks, and through kernels where a network has them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from embedkit.core.device import chunk_elements, map_on
from embedkit.core.kernels import as_array, kernel, uses_kernels
from embedkit.strategies.parametric.codebook import Codebook
from embedkit.strategies.parametric.linear import PackedLinear
from embedkit.strategies.parametric.networks import RegionNetwork, dense_layers


def block_rows(device: torch.device) -> int:
    """Rows whose activations, a few thousand at most for each, fit in memory together."""
    return max(1024, chunk_elements(device) // 4096)


def in_blocks(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """`function(inputs)` without gradients, in flat memory."""
    run, blocks = torch.no_grad()(function), inputs.split(block_rows(inputs.device))
    return torch.cat(map_on(inputs.device, run, blocks))


def forward(network: nn.Module, inputs: Tensor) -> Tensor:
    """`network(inputs)` without gradients."""
    if isinstance(network, RegionNetwork) and uses_kernels(inputs):
        packed = PackedRegions(network)
        return in_blocks(lambda block: torch.from_numpy(packed(as_array(block))), inputs)
    return in_blocks(network, inputs)


class PackedRegions:
    """A region network's twin for the CPU. A row on a border picks the same region in any batch."""

    def __init__(self, network: RegionNetwork) -> None:
        layers, regions = dense_layers(network.bend), network.regions
        self._layers = [
            PackedLinear(_plain(layer.weight), _plain(layer.bias), -np.inf if layer is layers[-1] else 0.0)
            for layer in layers
        ]
        self._width, self._codebook = network.width, Codebook(regions.prototypes)
        parts = regions.origins, regions.spreads, regions.slopes, regions.centres, regions.reaches
        self._regions = [_plain(part).copy() for part in parts]
        self._sources = [(tensor, tensor._version) for tensor in (*network.parameters(), *network.buffers())]

    @property
    def is_stale(self) -> bool:
        """Whether the network's weights have been changed since they were packed."""
        return any(tensor._version != version for tensor, version in self._sources)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        bends = inputs
        for layer in self._layers:
            bends = layer(bends)
        codes = inputs[:, : self._width] + bends[:, : self._width]
        return _positions(codes, self._codebook.nearest(codes)[0], *self._regions)


def _plain(tensor: Tensor) -> np.ndarray:
    return as_array(tensor.detach())


@kernel
def _positions(
    codes: Any, chosen: Any, origins: Any, spreads: Any, slopes: Any, centres: Any, reaches: Any
) -> Any:
    points = np.empty((len(codes), centres.shape[1]), np.float32)
    for row, region in enumerate(chosen):
        for axis in range(centres.shape[1]):
            offset = 0.0
            for i in range(codes.shape[1]):
                offset += slopes[region, axis, i] * (codes[row, i] - origins[region, i])
            points[row, axis] = centres[region, axis] + reaches[region] * np.tanh(offset / spreads[region])
    return points
