"""How many of a row's nearest neighbours stay its nearest on the map."""

import numpy as np

from embedkit.core.device import DeviceLike, computing
from embedkit.data.types import MatrixLike, Metric, MetricParams, Output
from embedkit.data.validation import column_names, like_input, select_columns
from embedkit.metrics.rows import SAMPLE, Space, check_k, paired, scored_rows


def neighbor_recall(
    X: MatrixLike,
    Y: MatrixLike,
    *,
    k: int = 10,
    reference: tuple[MatrixLike, MatrixLike] | None = None,
    metric: Metric = "euclidean",
    metric_params: MetricParams = None,
    sample: int | None = SAMPLE,
    device: DeviceLike = "auto",
    n_jobs: int | None = None,
) -> float:
    """The share of a row's k nearest input neighbours that are among its k nearest on the map, averaged.

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        The input: anything that `TSNE` takes.
    Y : matrix of shape (n_samples, n_components)
        The map.
    k : int, default=10
        Neighbours per row.
    reference : (X_ref, Y_ref), optional
        Then X and Y are new rows, and their neighbours are sought in the reference.
    metric : str or callable, default="euclidean"
        The input's distance, as for `TSNE`.
    metric_params : dict, optional
        Keyword arguments for the metric.
    sample : int or None, default=5000
        The most rows to score. They are a fixed random choice; None scores all.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where neighbours are sought.
    n_jobs : int, optional
        Threads. None or -1 uses all cores.

    Returns
    -------
    float
        From 0 to 1; higher is better.

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import metrics
    >>> X = np.arange(60.0)[:, None] ** 1.5 * [1, 2]
    >>> metrics.neighbor_recall(X, X[:, :1])
    1.0
    """
    with computing(n_jobs):
        shares = _recall(X, Y, k, reference, sample, device, metric, metric_params)
    if not len(shares):
        raise ValueError("There are no rows to score.")
    return float(shares.mean())


def neighbor_recall_per_point(
    X: MatrixLike,
    Y: MatrixLike,
    *,
    k: int = 10,
    reference: tuple[MatrixLike, MatrixLike] | None = None,
    metric: Metric = "euclidean",
    metric_params: MetricParams = None,
    device: DeviceLike = "auto",
    n_jobs: int | None = None,
) -> Output:
    """`neighbor_recall` for every row: (n,). Colour a map by it to see where the map can be trusted.

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        The input: anything that `TSNE` takes.
    Y : matrix of shape (n_samples, n_components)
        The map.
    k : int, default=10
        Neighbours per row.
    reference : (X_ref, Y_ref), optional
        Then X and Y are new rows, and their neighbours are sought in the reference.
    metric : str or callable, default="euclidean"
        The input's distance, as for `TSNE`.
    metric_params : dict, optional
        Keyword arguments for the metric.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where neighbours are sought.
    n_jobs : int, optional
        Threads. None or -1 uses all cores.

    Returns
    -------
    array or tensor of shape (n_samples,)
        From 0 to 1; higher is better.

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import metrics
    >>> X = np.arange(60.0)[:, None] ** 1.5 * [1, 2]
    >>> metrics.neighbor_recall_per_point(X, X[:, :1])[:3]
    array([1., 1., 1.])
    """
    with computing(n_jobs):
        return like_input(_recall(X, Y, k, reference, None, device, metric, metric_params), X)


def _recall(
    X: MatrixLike,
    Y: MatrixLike,
    k: int,
    reference: tuple[MatrixLike, MatrixLike] | None,
    sample: int | None,
    device: DeviceLike,
    metric: Metric,
    params: MetricParams,
) -> np.ndarray:
    if reference is None:
        X, Y = paired(X, Y)
        rows, k = scored_rows(len(Y), sample), check_k(k, len(Y) - 1)
        true, shown = (
            Space(X, device, metric, params).own_neighbors(rows, k),
            Space(Y, device).own_neighbors(rows, k),
        )
    else:
        X, Y = paired(select_columns(X, column_names(reference[0])), Y, min_rows=0)
        X_ref, Y_ref = paired(*reference)
        rows, k = scored_rows(len(Y), sample), check_k(k, len(Y_ref))
        true = Space(X_ref, device, metric, params).neighbors_of(X[rows], k)
        shown = Space(Y_ref, device).neighbors_of(Y[rows], k)
    return shares_kept(true, shown)


def shares_kept(true: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """For each row, the share of its `true` neighbours that are among the `shown` ones."""
    both = np.sort(np.hstack([true, shown]))
    shared = (both[:, 1:] == both[:, :-1]) & (both[:, 1:] >= 0)
    # Sparse precomputed distances may name fewer than k neighbours.
    return np.asarray(shared.sum(axis=1) / (true >= 0).sum(axis=1))
