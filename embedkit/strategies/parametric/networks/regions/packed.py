"""The region network's forward pass as CPU kernels."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from embedkit.core.kernels import as_array, kernel
from embedkit.core.linear import PackedLinear
from embedkit.strategies.parametric.networks.layers import dense_layers
from embedkit.strategies.parametric.networks.regions.patches import PROBES, Regions


class PackedRegions:
    """A region network's twin for the CPU. A row on a border picks the same region in any batch."""

    def __init__(self, bend: nn.Sequential, regions: Regions) -> None:
        layers = dense_layers(bend)
        self._layers = [
            PackedLinear(_plain(layer.weight), _plain(layer.bias), -np.inf if layer is layers[-1] else 0.0)
            for layer in layers
        ]
        self._width, self._prototypes = regions.prototypes.shape[1], regions.cells().packed
        self._groups = regions.group_cells().packed if len(regions.groups) else None
        self._first_copies = _first_copies(_plain(regions.prototypes))
        parts = regions.origins, regions.spreads, regions.slopes, regions.centres, regions.reaches
        self._regions = [_plain(part).copy() for part in parts]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        bends = inputs
        for layer in self._layers:
            bends = layer(bends)
        codes = inputs[:, : self._width] + bends[:, : self._width]
        probes, skip_none = np.zeros((len(codes), 1), np.int32), np.full(len(codes), -1, np.int32)
        if self._groups is not None:
            probes = self._groups.nearest(codes, probes, PROBES, skip_none)[0]
        chosen = self._prototypes.nearest(codes, probes, 1, skip_none)[0][:, 0]
        return _positions(codes, self._first_copies[chosen], *self._regions)


def _first_copies(prototypes: np.ndarray) -> np.ndarray:
    """For each prototype the first that equals it, which is the one that the torch module chooses."""
    rows = prototypes.view(f"V{prototypes[0].nbytes}").ravel()
    _, firsts, kinds = np.unique(rows, return_index=True, return_inverse=True)
    return firsts[kinds]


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
