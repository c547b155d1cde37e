"""How well a map shows known classes. Rows whose label is missing (None, NaN) are left out."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from embedkit.core.arguments import check_integer
from embedkit.core.device import DeviceLike, computing
from embedkit.core.threads import parallel_map
from embedkit.data.labels import label_codes, on_host
from embedkit.data.types import MatrixLike
from embedkit.metrics.rows import SAMPLE, as_map, check_k, own_neighbors, reference_neighbors, scored_rows


def label_accuracy(
    Y: MatrixLike,
    labels: Any,
    *,
    k: int = 10,
    reference: tuple[Any, Any] | None = None,
    sample: int | None = SAMPLE,
    device: DeviceLike = "auto",
    n_jobs: int | None = None,
) -> float:
    """The share of rows whose label is the commonest among their k nearest on the map.

    A tie goes to the nearest. With `reference=(Y_ref, labels_ref)`, Y holds new rows and the reference votes.
    """
    with computing(n_jobs):
        Y, labels = _labelled(Y, labels)
        rows = scored_rows(len(Y), sample)
        if reference is None:
            codes = label_codes(labels)
            votes = codes[own_neighbors(Y, rows, check_k(k, len(Y) - 1), device)]
        else:
            Y_ref, labels_ref = _labelled(*reference)
            codes = label_codes(np.concatenate([labels, labels_ref]))
            votes = codes[len(Y) :][reference_neighbors(Y_ref, Y[rows], check_k(k, len(Y_ref)), device)]
    return float(np.mean(_commonest(votes) == codes[rows]))


def _commonest(votes: np.ndarray) -> np.ndarray:
    """Each row's commonest code. A tie goes to the first, so that the labels' names do not matter."""
    rows = np.arange(len(votes))
    keys = votes * len(votes) + rows[:, None]
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(votes[rows, counts[inverse].reshape(votes.shape).argmax(axis=1)])


def wholeness(
    Y: MatrixLike, labels: Any, *, k: int = 15, device: DeviceLike = "auto", n_jobs: int | None = None
) -> float:
    """For the most torn class, the share of its rows in its largest piece; 0.5 is a class cut in half.

    A piece is a strongly connected part of the graph that joins each row to its k nearest in its own class.
    """
    k = check_integer("k", k)

    def largest_share(members: np.ndarray) -> float:
        n = len(members)
        edges = np.ones(n * k), own_neighbors(members, np.arange(n), k, device).ravel(), k * np.arange(n + 1)
        _, pieces = connected_components(scipy.sparse.csr_array(edges, shape=(n, n)), connection="strong")
        return float(np.bincount(pieces).max() / n)

    with computing(n_jobs):
        Y, labels = _labelled(Y, labels)
        codes = label_codes(labels)
        sizes = np.bincount(codes)
        by_class, ends = Y[codes.argsort(kind="stable")], sizes.cumsum()
        classes = [by_class[ends[code] - sizes[code] : ends[code]] for code in np.flatnonzero(sizes > k + 1)]
        return min(parallel_map(largest_share, classes), default=1.0)


def _labelled(Y: MatrixLike, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    Y, labels = as_map(Y, min_rows=1), on_host(labels)
    if labels.shape != (len(Y),):
        raise ValueError(
            f"labels must hold one label for each of the map's {len(Y)} rows; got shape {labels.shape}."
        )
    known = label_codes(labels) >= 0
    if not known.any():
        raise ValueError("Every label is missing.")
    return Y[known], labels[known]
