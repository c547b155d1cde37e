"""The forward pass over many rows or one: in blocks, and through kernels where a network has them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from embedkit.core.device import chunk_elements
from embedkit.core.kernels import as_array, kernel, uses_kernels
from embedkit.core.simd import LANES, load_first, splat, store
from embedkit.core.threads import parallel_map
from embedkit.strategies.parametric.codebook import nearest_in_arrays
from embedkit.strategies.parametric.networks import RegionNetwork

_STRIP = 4 * LANES


def block_rows(device: torch.device) -> int:
    """Rows whose activations, a few thousand at most for each, fit in memory together."""
    return max(1024, chunk_elements(device) // 4096)


def in_blocks(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """`function(inputs)` without gradients, in flat memory."""
    run, blocks = torch.no_grad()(function), inputs.split(block_rows(inputs.device))
    return torch.cat(parallel_map(run, blocks) if inputs.is_cpu else list(map(run, blocks)))


def forward(network: nn.Module, inputs: Tensor) -> Tensor:
    """`network(inputs)` without gradients."""
    if not (type(network) is RegionNetwork and uses_kernels(inputs)):
        return in_blocks(network, inputs)
    if len(inputs) <= block_rows(inputs.device):
        return _regions_kernel(network, inputs)
    return in_blocks(lambda block: _regions_kernel(network, block), inputs)


def _regions_kernel(network: RegionNetwork, inputs: Tensor) -> Tensor:
    """Every sum has a fixed order, so a row on the border of two regions picks the same one in any batch."""
    rows = values = as_array(inputs)
    layers, regions = list(network.bend)[::2], network.regions
    for layer in layers:
        floor = -np.inf if layer is layers[-1] else 0.0
        values = _dense(values, _plain(layer.weight), _plain(layer.bias), floor)
    values += rows[:, : network.width]
    chosen, _ = nearest_in_arrays(values, _plain(regions.prototypes), _plain(regions.half_norms))
    parts = regions.origins, regions.spreads, regions.slopes, regions.centres, regions.reaches
    return torch.from_numpy(_positions(values, chosen, *map(_plain, parts)))


def _plain(tensor: Tensor) -> np.ndarray:
    return as_array(tensor.detach())


@kernel
def _dense(rows: Any, weight: Any, bias: Any, floor: float) -> Any:
    n_in, n_out = weight.shape
    outputs, strip = np.empty((len(rows), n_out), np.float32), np.empty(_STRIP, np.float32)
    for start in range(0, n_out, _STRIP):
        left = n_out - start
        for row in range(len(rows)):
            a = b = c = d = splat(0.0)
            for i in range(np.uint64(n_in)):
                value, at = rows[row, i], np.int64(i) * n_out + start
                a = a + load_first(weight, at, left) * value
                b = b + load_first(weight, at + LANES, left - LANES) * value
                c = c + load_first(weight, at + 2 * LANES, left - 2 * LANES) * value
                d = d + load_first(weight, at + 3 * LANES, left - 3 * LANES) * value
            for part, sums in enumerate((a, b, c, d)):
                shifted = sums + load_first(bias, start + part * LANES, left - part * LANES)
                store(strip, part * LANES, max(shifted, floor))
            for column in range(np.uint64(min(_STRIP, left))):
                outputs[row, np.uint64(start) + column] = strip[column]
    return outputs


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
