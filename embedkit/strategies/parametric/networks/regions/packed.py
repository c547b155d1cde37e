"""The region network's forward pass as CPU kernels."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from embedkit.core.kernels import as_array, kernel
from embedkit.strategies.parametric.networks.codebook import Codebook
from embedkit.strategies.parametric.networks.layers import dense_layers
from embedkit.strategies.parametric.networks.linear import PackedLinear
from embedkit.strategies.parametric.networks.regions.patches import Regions


class PackedRegions:
    """A region network's twin for the CPU. A row on a border picks the same region in any batch."""

    def __init__(self, bend: nn.Sequential, regions: Regions) -> None:
        layers = dense_layers(bend)
        self._layers = [
            PackedLinear(_plain(layer.weight), _plain(layer.bias), -np.inf if layer is layers[-1] else 0.0)
            for layer in layers
        ]
        self._width, self._codebook = regions.prototypes.shape[1], Codebook(regions.prototypes)
        parts = regions.origins, regions.spreads, regions.slopes, regions.centres, regions.reaches
        self._regions = [_plain(part).copy() for part in parts]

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
