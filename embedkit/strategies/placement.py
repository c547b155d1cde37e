"""The result of placing rows on a map, and what their neighbours say about them."""

from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import ClassVar

import numpy as np

from embedkit.core.threads import slices
from embedkit.data.labels import label_codes, on_host
from embedkit.data.types import Output, VectorLike
from embedkit.data.validation import like_input

_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Placement:
    """Where m new rows lie, and how far to trust that. Fields are arrays, or tensors if the rows were.

    Attributes
    ----------
    embedding : ndarray of shape (m, n_components)
        Coordinates in the map's own units.
    novelty : ndarray of shape (m,)
        The share of ordinary rows that look less unusual, judged in the input space. Flagging rows above
        0.99 raises about 1% false alarms.
    score : ndarray of shape (m,)
        How far out the row is: 1 where `novelty` is 0.99, and unbounded, so that 10σ and 100σ differ.
    kl : ndarray of shape (m,)
        The conditional KL divergence. It is high where a row's neighbours are far apart on the map.
        A network has none.
    neighbors : ndarray of shape (m, k)
        The positions of the nearest reference rows, nearest first; -1 where sparse distances lack one.
        A network keeps no rows, so it gives the five that are nearest on the map, with -1 and no weight
        for one that `partial_fit` added.
    distances : ndarray of shape (m, k)
        Their distances in the input. A network has none.
    weights : ndarray of shape (m, k)
        Their shares of the row's affinity, which sum to one.
    n_reference : int
        The number of reference rows.

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import FrozenMap
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> placed = FrozenMap().fit(X, X).place([[1.0, 0.0], [-30.0, 0.0]])
    >>> placed.novelty > 0.99
    array([False,  True])
    >>> placed.transfer(np.where(X[:, 0] > 0, "right", "left"))[0].tolist()
    ['right', 'left']
    """

    embedding: Output
    novelty: Output
    kl: Output
    neighbors: Output
    distances: Output
    weights: Output
    n_reference: int
    score: Output = field(default=None, kw_only=True)

    MAP_FIELDS: ClassVar = ("embedding", "kl", "neighbors", "distances", "weights")
    ROW_FIELDS: ClassVar = (*MAP_FIELDS, "novelty", "score")

    def __len__(self) -> int:
        return len(self.embedding)

    def transfer(self, labels: VectorLike, *, numeric: bool | None = None) -> tuple[Output, Output]:
        """Carry labels of the reference rows over to the placed rows.

        Parameters
        ----------
        labels : array-like of shape (n_reference,)
            Missing ones (None, NaN) abstain and lower the confidence.
        numeric : bool, default=None
            Whether to average the labels or to vote on them. By default only floats are averaged.

        Returns
        -------
        labels : ndarray of shape (m,)
            The neighbours' weighted vote or mean.
        confidence : ndarray of shape (m,)
            The winner's share of the vote, or one minus the neighbours' variance over the whole reference's,
            at least zero. It measures agreement only: check `novelty` too.
        """
        values = on_host(labels)
        if values.shape != (self.n_reference,):
            raise ValueError(
                f"transfer needs one label for each of the {self.n_reference} reference rows; "
                f"got shape {values.shape}."
            )
        if numeric is None:
            numeric = _are_floats(labels, values)
        neighbors, weights = on_host(self.neighbors), on_host(self.weights)
        result, confidence = (_average if numeric else _vote)(values, neighbors, weights)
        if result.dtype.kind in "biuf":
            result = like_input(result, self.embedding)
        return result, like_input(confidence, self.embedding)


def _are_floats(labels: VectorLike, values: np.ndarray) -> bool:
    if values.dtype == object:
        kinds = set(map(type, values[label_codes(values) >= 0]))
        return all(issubclass(kind, Real) for kind in kinds) and not all(
            issubclass(kind, Integral) for kind in kinds
        )
    # numpy turns a frame's categories, and its integers with gaps, into floats.
    declared = str(getattr(labels, "dtype", "float")).lower()
    return values.dtype.kind == "f" and ("float" in declared or "double" in declared)


def _vote(values: np.ndarray, neighbors: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    winners, confidence = np.empty(len(neighbors), np.int64), np.empty(len(neighbors), np.float32)
    for rows in slices(len(neighbors), _BLOCK_ROWS):
        near = neighbors[rows]
        codes = label_codes(values[near.ravel()]).reshape(near.shape)
        votes = np.einsum("rij,rj->ri", codes[:, :, None] == codes[:, None], weights[rows] * (codes >= 0))
        winners[rows], confidence[rows] = near[np.arange(len(near)), votes.argmax(axis=1)], votes.max(axis=1)
    return values[winners], np.minimum(confidence, 1)


def _average(values: np.ndarray, neighbors: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if values.dtype == object:
        values = np.where(label_codes(values) < 0, np.nan, values)
    values = values.astype(np.float64, copy=False)
    finite = np.isfinite(values)
    overall = values[finite].var() if finite.any() else 0.0
    means, confidence = np.empty(len(neighbors)), np.empty(len(neighbors), np.float32)
    for rows in slices(len(neighbors), _BLOCK_ROWS):
        known = finite[neighbors[rows]]
        near = np.where(known, values[neighbors[rows]], 0)
        shares = np.where(known, weights[rows], 0).astype(float)
        labelled = shares.sum(axis=1)
        with np.errstate(invalid="ignore"):
            means[rows] = (shares * near).sum(axis=1) / labelled
        scatter = (shares * (near - means[rows, None]) ** 2).sum(axis=1)
        confidence[rows] = np.clip(np.nan_to_num(labelled - scatter / (overall or np.inf)), 0, 1)
    return means, confidence
