"""How many of a row's nearest neighbours stay its nearest on the map."""

from typing import Any

import numpy as np

from embedkit.core.device import DeviceLike, computing
from embedkit.data.types import MatrixLike, Metric
from embedkit.data.validation import column_names, like_input, select_columns
from embedkit.metrics.rows import SAMPLE, check_k, own_neighbors, paired, reference_neighbors, scored_rows


def neighbor_recall(
    X: MatrixLike,
    Y: MatrixLike,
    *,
    k: int = 10,
    reference: tuple[Any, Any] | None = None,
    metric: Metric = "euclidean",
    sample: int | None = SAMPLE,
    device: DeviceLike = "auto",
    n_jobs: int | None = None,
) -> float:
    """The share of a row's k nearest input neighbours that are among its k nearest on the map, averaged.

    With `reference=(X_ref, Y_ref)`, X and Y are new rows, and their neighbours are sought in the reference.
    """
    with computing(n_jobs):
        shares = _recall(X, Y, k, reference, metric, sample, device)
    if not len(shares):
        raise ValueError("There are no rows to score.")
    return float(shares.mean())


def neighbor_recall_per_point(
    X: MatrixLike,
    Y: MatrixLike,
    *,
    k: int = 10,
    reference: tuple[Any, Any] | None = None,
    metric: Metric = "euclidean",
    device: DeviceLike = "auto",
    n_jobs: int | None = None,
) -> Any:
    """`neighbor_recall` for every row: (n,). Colour a map by it to see where the map can be trusted."""
    with computing(n_jobs):
        return like_input(_recall(X, Y, k, reference, metric, None, device), X)


def _recall(
    X: MatrixLike,
    Y: MatrixLike,
    k: int,
    reference: tuple[Any, Any] | None,
    metric: Metric,
    sample: int | None,
    device: DeviceLike,
) -> np.ndarray:
    if reference is None:
        X, Y = paired(X, Y)
        rows, k = scored_rows(len(Y), sample), check_k(k, len(Y) - 1)
        true, shown = own_neighbors(X, rows, k, device, metric), own_neighbors(Y, rows, k, device)
    else:
        X, Y = paired(select_columns(X, column_names(reference[0])), Y, min_rows=0)
        X_ref, Y_ref = paired(*reference)
        rows, k = scored_rows(len(Y), sample), check_k(k, len(Y_ref))
        true = reference_neighbors(X_ref, X[rows], k, device, metric)
        shown = reference_neighbors(Y_ref, Y[rows], k, device)
    both = np.sort(np.hstack([true, shown]))
    shared = (both[:, 1:] == both[:, :-1]) & (both[:, 1:] >= 0)
    # Sparse precomputed distances may name fewer than k neighbours.
    return np.asarray(shared.sum(axis=1) / (true >= 0).sum(axis=1))
