"""Measures that look beyond the nearest neighbours, at the order of all distances."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from embedkit.affinity import build_index
from embedkit.core.device import CPU, DeviceLike, computing, require_memory
from embedkit.core.threads import parallel_map, slices
from embedkit.data.types import Matrix, MatrixLike, Metric, is_sparse
from embedkit.metrics.rows import SAMPLE, check_k, own_neighbors, paired, scored_rows

_RIVALS_PER_ROW = 4  # ranks are estimated among this many times as many rows as are scored
_BLOCK_ELEMENTS = 1 << 21
_BYTES_PER_DISTANCE = 50


def trustworthiness(
    X: MatrixLike,
    Y: MatrixLike,
    *,
    k: int = 10,
    metric: Metric = "euclidean",
    sample: int | None = SAMPLE,
    device: DeviceLike = "auto",
    n_jobs: int | None = None,
) -> float:
    """1 when a row's k nearest on the map are also near it in the input; about 0.5 for a random map."""
    with computing(n_jobs):
        X, Y = _with_all_distances(X, Y, metric)
        return _rank_agreement(Y, "euclidean", X, metric, k, sample, device)


def continuity(
    X: MatrixLike,
    Y: MatrixLike,
    *,
    k: int = 10,
    metric: Metric = "euclidean",
    sample: int | None = SAMPLE,
    device: DeviceLike = "auto",
    n_jobs: int | None = None,
) -> float:
    """1 when a row's k nearest in the input stay near it on the map; about 0.5 for a random map."""
    with computing(n_jobs):
        X, Y = paired(X, Y, min_rows=3)
        return _rank_agreement(X, metric, Y, "euclidean", k, sample, device)


def distance_correlation(
    X: MatrixLike,
    Y: MatrixLike,
    *,
    metric: Metric = "euclidean",
    sample: int | None = 2_000,
    n_jobs: int | None = None,
) -> float:
    """Spearman's correlation between distances in the input and on the map: how much global order is kept.

    It is 0 if either side has all its distances equal.
    """
    with computing(n_jobs):
        X, Y = _with_all_distances(X, Y, metric)
        rows = scored_rows(len(Y), sample)
        m = len(rows)
        require_memory(_BYTES_PER_DISTANCE * m * m, CPU, f"Ranking all pairs of {m:,} rows", "Use a sample.")
        pairs = np.tri(m, k=-1, dtype=bool)
        true = _distances_among(X, metric, rows)(np.arange(m))[pairs]
        shown = _distances_among(Y, "euclidean", rows)(np.arange(m))[pairs]
    return float(spearmanr(true, shown).statistic) if np.ptp(true) and np.ptp(shown) else 0.0


def _with_all_distances(X: MatrixLike, Y: MatrixLike, metric: Metric) -> tuple[Matrix, np.ndarray]:
    X, Y = paired(X, Y, min_rows=3)
    if metric == "precomputed" and (is_sparse(X) or X.shape[1] != len(Y) or X.min() < 0):
        raise ValueError("This measure needs every distance: a dense, square matrix without negative values.")
    return X, Y


def _distances_among(
    values: Matrix, metric: Metric, subset: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from positions in `subset` to those rows' distances to all of `subset`."""
    if metric == "precomputed":
        return lambda positions: values[np.ix_(subset[positions], subset)]
    return build_index(values[subset], metric, exact=True).own_distances


def _rank_agreement(
    near: Matrix,
    near_metric: Any,
    ranked: Matrix,
    rank_metric: Any,
    k: int,
    sample: int | None,
    device: DeviceLike,
) -> float:
    """Venna and Kaski's measure: how far beyond k a row's neighbours in one space rank in the other."""
    n = near.shape[0]
    rows, k = scored_rows(n, sample), check_k(k, (n - 1) // 2)
    neighbors = own_neighbors(near, rows, k, device, near_metric)
    if (neighbors < 0).any():
        raise ValueError(f"The sparse distances must store at least k={k} neighbours for each row.")
    rivals = scored_rows(n, _RIVALS_PER_ROW * max(len(rows), SAMPLE))
    subset = np.unique(np.concatenate([rows, rivals, neighbors.ravel()]))
    rows, rivals, neighbors = (np.searchsorted(subset, part) for part in (rows, rivals, neighbors))
    distances = _distances_among(ranked, rank_metric, subset)

    def excess(part: slice) -> float:
        block = distances(rows[part])
        block[np.arange(len(block)), rows[part]] = np.inf
        limits = np.take_along_axis(block, neighbors[part], axis=1)
        ordered = np.sort(block.take(rivals, axis=1))
        # Tied rows share the best rank: none of them is farther than another.
        closer = np.array([np.searchsorted(*row) for row in zip(ordered, limits, strict=True)])
        others = len(rivals) - np.isinf(ordered[:, -1:])
        return float(np.maximum(1 + closer * (n - 1) / others - k, 0).sum())

    total = sum(parallel_map(excess, slices(len(rows), _BLOCK_ELEMENTS // len(subset))))
    return 1 - 2 * total / (len(rows) * k * (2 * n - 3 * k - 1))
