"""How well a map shows known classes. Rows whose label is missing (None, NaN) are left out."""

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from embedkit.core.arguments import check_integer
from embedkit.core.device import DeviceLike, computing
from embedkit.core.threads import parallel_map
from embedkit.data.labels import label_codes, on_host
from embedkit.data.types import MatrixLike, VectorLike
from embedkit.metrics.rows import SAMPLE, Space, as_map, check_k, scored_rows


def label_accuracy(
    Y: MatrixLike,
    labels: VectorLike,
    *,
    k: int = 10,
    reference: tuple[MatrixLike, VectorLike] | None = None,
    sample: int | None = SAMPLE,
    device: DeviceLike = "auto",
    n_jobs: int | None = None,
) -> float:
    """The share of rows whose label is the commonest among their k nearest on the map.

    A tie goes to the nearest.

    Parameters
    ----------
    Y : matrix of shape (n_samples, n_components)
        The map.
    labels : array of shape (n_samples,)
        Numbers or text. Rows whose label is missing (None, NaN) are left out.
    k : int, default=10
        Neighbours per row.
    reference : (Y_ref, labels_ref), optional
        Then Y holds new rows, and the reference votes.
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
    >>> Y, labels = np.r_[0:30, 100:130][:, None], np.repeat(["a", "b"], 30)
    >>> metrics.label_accuracy(Y, labels)
    1.0
    """
    with computing(n_jobs):
        Y, labels = _labelled(Y, labels)
        rows = scored_rows(len(Y), sample)
        if reference is None:
            codes = label_codes(labels)
            votes = codes[Space(Y, device).own_neighbors(rows, check_k(k, len(Y) - 1))]
        else:
            Y_ref, labels_ref = _labelled(*reference)
            codes = label_codes(np.concatenate([labels, labels_ref]))
            votes = codes[len(Y) :][Space(Y_ref, device).neighbors_of(Y[rows], check_k(k, len(Y_ref)))]
    return float(np.mean(_commonest(votes) == codes[rows]))


def _commonest(votes: np.ndarray) -> np.ndarray:
    """Each row's commonest code. A tie goes to the first, so that the labels' names do not matter."""
    rows = np.arange(len(votes))
    keys = votes * len(votes) + rows[:, None]
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(votes[rows, counts[inverse].reshape(votes.shape).argmax(axis=1)])


def wholeness(
    Y: MatrixLike, labels: VectorLike, *, k: int = 15, device: DeviceLike = "auto", n_jobs: int | None = None
) -> float:
    """For the most torn class, the share of its rows in its largest piece; 0.5 is a class cut in half.

    A piece is a strongly connected part of the graph that joins each row to its k nearest in its own class.

    Parameters
    ----------
    Y : matrix of shape (n_samples, n_components)
        The map.
    labels : array of shape (n_samples,)
        Numbers or text. Rows whose label is missing (None, NaN) are left out.
    k : int, default=15
        Neighbours per row.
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
    >>> Y = np.r_[0:30, 100:130][:, None]
    >>> metrics.wholeness(Y, np.zeros(60))
    0.5
    """
    k = check_integer("k", k)

    def largest_share(members: np.ndarray) -> float:
        n = len(members)
        edges = (
            np.ones(n * k),
            Space(members, device).own_neighbors(np.arange(n), k).ravel(),
            k * np.arange(n + 1),
        )
        _, pieces = connected_components(scipy.sparse.csr_array(edges, shape=(n, n)), connection="strong")
        return float(np.bincount(pieces).max() / n)

    with computing(n_jobs):
        Y, labels = _labelled(Y, labels)
        codes = label_codes(labels)
        sizes = np.bincount(codes)
        by_class, ends = Y[codes.argsort(kind="stable")], sizes.cumsum()
        classes = [by_class[ends[code] - sizes[code] : ends[code]] for code in np.flatnonzero(sizes > k + 1)]
        return min(parallel_map(largest_share, classes), default=1.0)


def _labelled(Y: MatrixLike, labels: VectorLike) -> tuple[np.ndarray, np.ndarray]:
    Y, labels = as_map(Y, min_rows=1), on_host(labels)
    if labels.shape != (len(Y),):
        raise ValueError(
            f"labels must hold one label for each of the map's {len(Y)} rows; got shape {labels.shape}."
        )
    known = label_codes(labels) >= 0
    if not known.any():
        raise ValueError("Every label is missing.")
    return Y[known], labels[known]
