"""Measures that look beyond the nearest neighbours, at the order of all distances."""

import numpy as np
from scipy.stats import spearmanr

from embedkit.core.device import CPU, DeviceLike, computing, require_memory
from embedkit.core.threads import parallel_map, slices
from embedkit.data.types import MatrixLike, Metric, MetricParams
from embedkit.metrics.rows import SAMPLE, Space, check_k, paired, scored_rows

_RIVALS_PER_ROW = 4  # ranks are estimated among this many times as many rows as are scored
_BLOCK_ELEMENTS = 1 << 21
_BYTES_PER_DISTANCE = 50


def trustworthiness(
    X: MatrixLike,
    Y: MatrixLike,
    *,
    k: int = 10,
    metric: Metric = "euclidean",
    metric_params: MetricParams = None,
    sample: int | None = SAMPLE,
    device: DeviceLike = "auto",
    n_jobs: int | None = None,
) -> float:
    """1 when a row's k nearest on the map are also near it in the input; about 0.5 for a random map.

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        The input: anything that `TSNE` takes.
    Y : matrix of shape (n_samples, n_components)
        The map.
    k : int, default=10
        Neighbours per row.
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
        From 0 to 1; false neighbours on the map lower it.

    References
    ----------
    Venna and Kaski (2001). Neighborhood preservation in nonlinear projection methods: an experimental
    study. ICANN.

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import metrics
    >>> X = np.arange(60.0)[:, None] ** 1.5 * [1, 2]
    >>> metrics.trustworthiness(X, X[:, :1])
    1.0
    """
    with computing(n_jobs):
        X, Y = paired(X, Y, min_rows=3)
        return _rank_agreement(Space(Y, device), Space(X, device, metric, metric_params), k, sample)


def continuity(
    X: MatrixLike,
    Y: MatrixLike,
    *,
    k: int = 10,
    metric: Metric = "euclidean",
    metric_params: MetricParams = None,
    sample: int | None = SAMPLE,
    device: DeviceLike = "auto",
    n_jobs: int | None = None,
) -> float:
    """1 when a row's k nearest in the input stay near it on the map; about 0.5 for a random map.

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        The input: anything that `TSNE` takes.
    Y : matrix of shape (n_samples, n_components)
        The map.
    k : int, default=10
        Neighbours per row.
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
        From 0 to 1; tears in the map lower it.

    References
    ----------
    Venna and Kaski (2001). Neighborhood preservation in nonlinear projection methods: an experimental
    study. ICANN.

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import metrics
    >>> X = np.arange(60.0)[:, None] ** 1.5 * [1, 2]
    >>> metrics.continuity(X, X[:, :1])
    1.0
    """
    with computing(n_jobs):
        X, Y = paired(X, Y, min_rows=3)
        return _rank_agreement(Space(X, device, metric, metric_params), Space(Y, device), k, sample)


def distance_correlation(
    X: MatrixLike,
    Y: MatrixLike,
    *,
    metric: Metric = "euclidean",
    metric_params: MetricParams = None,
    sample: int | None = 2_000,
    n_jobs: int | None = None,
) -> float:
    """Spearman's correlation between distances in the input and on the map: how much global order is kept.

    It is 0 if either side has all its distances equal.

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        The input: anything that `TSNE` takes.
    Y : matrix of shape (n_samples, n_components)
        The map.
    metric : str or callable, default="euclidean"
        The input's distance, as for `TSNE`.
    metric_params : dict, optional
        Keyword arguments for the metric.
    sample : int or None, default=2000
        The most rows to score. They are a fixed random choice; None scores all.
    n_jobs : int, optional
        Threads. None or -1 uses all cores.

    Returns
    -------
    float
        From -1 to 1; higher is better.

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import metrics
    >>> X = np.arange(60.0)[:, None] ** 1.5 * [1, 2]
    >>> round(metrics.distance_correlation(X, X[:, :1]), 3)
    1.0
    """
    with computing(n_jobs):
        X, Y = paired(X, Y, min_rows=3)
        rows = scored_rows(len(Y), sample)
        m = len(rows)
        require_memory(_BYTES_PER_DISTANCE * m * m, CPU, f"Ranking all pairs of {m:,} rows", "Use a sample.")
        pairs = np.tri(m, k=-1, dtype=bool)
        true = Space(X, CPU, metric, metric_params).distances_among(rows)(np.arange(m))[pairs]
        shown = Space(Y).distances_among(rows)(np.arange(m))[pairs]
    return float(spearmanr(true, shown).statistic) if np.ptp(true) and np.ptp(shown) else 0.0


def _rank_agreement(near: Space, ranked: Space, k: int, sample: int | None) -> float:
    """Venna and Kaski's measure: how far beyond k a row's neighbours in one space rank in the other."""
    n = near.values.shape[0]
    rows, k = scored_rows(n, sample), check_k(k, (n - 1) // 2)
    neighbors = near.own_neighbors(rows, k)
    if (neighbors < 0).any():
        raise ValueError(f"The sparse distances must store at least k={k} neighbours for each row.")
    rivals = scored_rows(n, _RIVALS_PER_ROW * max(len(rows), SAMPLE))
    subset = np.unique(np.concatenate([rows, rivals, neighbors.ravel()]))
    rows, rivals, neighbors = (np.searchsorted(subset, part) for part in (rows, rivals, neighbors))
    distances = ranked.distances_among(subset)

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
