"""Gaussian bandwidths that give each row a target perplexity, and the conditional P that follows."""

from collections.abc import Sequence
from math import ceil, log2
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.core.arguments import check_number
from embedkit.core.device import chunk_elements
from embedkit.core.kernels import as_array, kernel, primitive
from embedkit.core.simd import LANES, exp2, keep_first, load, splat, store, total
from embedkit.core.threads import parallel_for, slices

Perplexity = float | Sequence[float]

_LOG_RANGE = 60.0  # precisions are sought within 2 ** ±60 of the one that the farthest neighbour suggests
_TOLERANCE = 1e-5  # bits


def check_perplexity(perplexity: Any, n_rows: int | None = None) -> list[float]:
    """One perplexity or several, as a list; each must be below `n_rows`."""
    several = (
        isinstance(perplexity, list | tuple | np.ndarray) and np.ndim(perplexity) == 1 and len(perplexity)
    )
    values = [
        check_number("perplexity", value, above=0) for value in (perplexity if several else [perplexity])
    ]
    if n_rows is not None and max(values) >= n_rows:
        raise ValueError(
            f"perplexity ({max(values):g}) must be less than n_samples ({n_rows}). "
            f"Try perplexity={max(1, (n_rows - 1) // 3)}."
        )
    return values


def neighbor_count(perplexity: Perplexity, available: int) -> int:
    """How many neighbours carry a row's probability: three times the largest perplexity."""
    return max(1, min(available, ceil(3 * max(check_perplexity(perplexity)))))


def conditional_probabilities(distances: Tensor, perplexity: Perplexity | Tensor) -> Tensor:
    """p(j|i) from (rows, k) sorted distances, of which the infinite ones get 0.

    A list of perplexities gives the mean of their distributions, and a tensor one perplexity per row.
    """
    if isinstance(perplexity, Tensor):
        return calibrate(distances, perplexity.log2().to(distances.dtype))
    first, *others = check_perplexity(perplexity)
    mixture = calibrate(distances, distances.new_full((len(distances),), log2(first)))
    for value in others:
        mixture += calibrate(distances, distances.new_full((len(distances),), log2(value)))
    return mixture.div_(1 + len(others)) if others else mixture


@kernel
def _calibrate_rows(
    start: int, stop: int, distances: Any, entropies: Any, result: Any, gaps: Any, weights: Any
) -> None:
    for i in range(start, stop):
        k = distances.shape[1]
        while k > 0 and distances[i, k - 1] == np.inf:
            k -= 1
            result[i, k] = 0
        if k == 0:
            continue
        nearest, farthest = np.float64(distances[i, 0]), np.float64(distances[i, k - 1])
        scale = 1 / (farthest * farthest - nearest * nearest) if farthest > nearest else 0.0
        for j in range(k):
            gaps[j] = (np.float64(distances[i, j]) ** 2 - nearest * nearest) * scale
        # Newton's method on the logarithm of the precision, inside a shrinking bracket.
        low, high, log_precision, mass = -_LOG_RANGE, _LOG_RANGE, 3.0, np.float32(1)
        for _ in range(60):
            precision = np.exp2(log_precision)
            sum0 = sum1 = sum2 = splat(0.0)
            for j in range(0, k, LANES):
                energy = min(load(gaps, j) * precision, 80.0)
                weight = keep_first(exp2(0.0 - energy), k - j)
                store(weights, j, weight)
                sum0, sum1, sum2 = sum0 + weight, sum1 + weight * energy, sum2 + weight * energy * energy
            mass = total(sum0)
            mean = total(sum1) / mass
            excess = np.log2(mass) + mean - entropies[i]
            if -_TOLERANCE < excess < _TOLERANCE or high - low < 1e-5:
                break
            low, high = (log_precision, high) if excess > 0 else (low, log_precision)
            move = excess / (0.4804530139 * (total(sum2) / mass - mean * mean))  # (ln 2)² times the variance
            log_precision += move
            if not low < log_precision < high:
                log_precision = (low + high) / 2
        for j in range(k):
            result[i, j] = weights[j] / mass


def _calibrate_kernel(distances: Tensor, entropies: Tensor) -> Tensor:
    n, k = distances.shape
    result = np.empty((n, k), np.float32)
    arrays = as_array(distances), as_array(entropies), result

    def run(start: int, stop: int) -> None:
        _calibrate_rows(start, stop, *arrays, *np.zeros((2, k + LANES), np.float32))

    parallel_for(n, 10 * k, run)
    return torch.from_numpy(result)


@primitive(_calibrate_kernel)
def calibrate(distances: Tensor, entropies: Tensor) -> Tensor:
    """Each row's Gaussian over its sorted distances, as wide as gives it its entropy in bits."""
    result = torch.empty_like(distances)
    for rows in slices(len(distances), chunk_elements(distances.device) // distances.shape[1]):
        present = distances[rows].isfinite()
        squares = distances[rows].double().square().where(present, 0)
        gaps = (squares - squares[:, :1]).clamp(min=0)
        gaps = (gaps / gaps.amax(dim=1, keepdim=True).clamp(min=1e-300)).to(distances.dtype)
        log_precision = torch.zeros_like(gaps[:, :1])
        for halving in range(1, 27):
            p = torch.exp2(-gaps * log_precision.exp2()) * present
            p /= p.sum(dim=1, keepdim=True).clamp(min=1)
            excess = torch.special.entr(p).sum(dim=1, keepdim=True) / np.log(2) - entropies[rows, None]
            log_precision += excess.sign() * (_LOG_RANGE / 2**halving)
        result[rows] = p
    return result
