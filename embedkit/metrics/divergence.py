"""The cost that t-SNE minimises, for any map."""

from math import log

import numpy as np
import torch

from embedkit.affinity import Perplexity, check_perplexity, neighbor_count, own_probabilities
from embedkit.affinity.probabilities import drawn_edges
from embedkit.core.arguments import check_dof
from embedkit.core.device import DeviceLike, computing, resolve_device
from embedkit.data.matrices import bounded
from embedkit.data.types import MatrixLike, Metric, MetricParams
from embedkit.forces import edge_cost, exact_repulsion
from embedkit.metrics.rows import Space, paired, scored_rows

_FEWEST_ROWS_FOR_Z = 2_000


def kl_divergence(
    X: MatrixLike,
    Y: MatrixLike,
    *,
    perplexity: Perplexity = 30.0,
    dof: float = 1.0,
    metric: Metric = "euclidean",
    metric_params: MetricParams = None,
    sample: int | None = 100_000,
    device: DeviceLike = "auto",
    n_jobs: int | None = None,
) -> float:
    """KL(P || Q) in nats, with P over three times `perplexity` neighbours and Q summed exactly.

    Values compare only between maps of the same rows, at the same `perplexity` and `dof`.

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        The input: anything that `TSNE` takes.
    Y : matrix of shape (n_samples, n_components)
        The map.
    perplexity : float or list of float, default=30.0
        That of P.
    dof : float, default=1.0
        That of the map's kernel.
    metric : str or callable, default="euclidean"
        The input's distance, as for `TSNE`.
    metric_params : dict, optional
        Keyword arguments for the metric.
    sample : int or None, default=100000
        The most rows to score. They are a fixed random choice; None scores all.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where neighbours are sought.
    n_jobs : int, optional
        Threads. None or -1 uses all cores.

    Returns
    -------
    float
        At least 0; lower is better.

    References
    ----------
    van der Maaten and Hinton (2008). Visualizing data using t-SNE. JMLR 9.

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import metrics
    >>> X = np.arange(60.0)[:, None] ** 1.5 * [1, 2]
    >>> order = np.random.default_rng(0).permutation(60)[:, None]
    >>> metrics.kl_divergence(X, X / 50) < metrics.kl_divergence(X, order)
    True
    """
    dof = check_dof(dof)
    with computing(n_jobs):
        X, Y = paired(X, Y)
        n = len(Y)
        rows, k = scored_rows(n, sample), neighbor_count(check_perplexity(perplexity, n), n - 1)
        chosen = resolve_device(device, n)
        points = torch.tensor(bounded(Y - np.median(Y, axis=0)), dtype=torch.float32, device=chosen)
        index = Space(X, chosen, metric, metric_params).index(len(rows), k)
        # Other indexes compare a chosen row with every other, so all rows at once are quicker.
        if len(rows) < n and index.quick_for_samples:
            drawn = torch.as_tensor(rows, device=chosen)
            others, forward, backward = drawn_edges(index, perplexity, k, drawn)
            squared = (points[drawn] - points[others]).square().sum(dim=1)
            edges = ((forward + backward) / 2).log() + dof * torch.log1p(squared / dof)
        else:
            edges = edge_cost(points, own_probabilities(index, perplexity).joint(), dof=dof)
        queries = points[scored_rows(n, max(len(rows) ** 2 // n, _FEWEST_ROWS_FOR_Z))]
        mean_kernel_sum = float(exact_repulsion(queries, points, dof).sums.mean(dtype=torch.float64)) - 1
        if mean_kernel_sum < 1e-4:
            raise ValueError(
                "Y's points lie too far apart for t-SNE's kernel, whose unit of length is 1. Scale Y down."
            )
        return float(edges.mean(dtype=torch.float64)) + log(mean_kernel_sum)
