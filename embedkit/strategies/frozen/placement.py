"""The result of placing rows on a map, and what their neighbours say about them."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from embedkit.core.threads import slices
from embedkit.data.labels import label_codes, on_host
from embedkit.data.validation import like_input

_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Placement:
    """Where m new rows lie, and how far to trust that. Fields are arrays, or tensors if the rows were.

    Attributes
    ----------
    embedding : (m, n_components)
        Coordinates in the map's own units.
    novelty : (m,)
        The share of ordinary rows that look less unusual, judged in the input space. Flagging rows above
        0.99 raises about 1% false alarms.
    kl : (m,)
        The conditional KL divergence. It is high where a row's neighbours are far apart on the map.
    neighbors, distances, weights : (m, k)
        The nearest reference rows by position, nearest first; their input distances; and their shares of
        the row's affinity, which sum to one. A neighbour that a sparse distance matrix lacks is -1.
    n_reference : int
        The number of reference rows.
    """

    embedding: Any
    novelty: Any
    kl: Any
    neighbors: Any
    distances: Any
    weights: Any
    n_reference: int

    ROW_FIELDS: ClassVar = ("embedding", "novelty", "kl", "neighbors", "distances", "weights")

    def __len__(self) -> int:
        return len(self.embedding)

    def transfer(self, labels: Any, *, numeric: bool | None = None) -> tuple[Any, Any]:
        """Carry one label per reference row over to the placed rows; returns (labels, confidence).

        Categories go by weighted vote, and the confidence is the winner's share. Numbers are averaged, and
        the confidence is one minus the neighbours' variance over the whole reference's, at least zero.
        Floats count as numbers and everything else as categories, unless `numeric` says otherwise. Missing
        labels (None, NaN) abstain and lower the confidence. It measures agreement only: check `novelty` too.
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


def _are_floats(labels: Any, values: np.ndarray) -> bool:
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
        near, shares = (
            np.where(known, values[neighbors[rows]], 0),
            np.where(known, weights[rows], 0).astype(float),
        )
        labelled = shares.sum(axis=1)
        with np.errstate(invalid="ignore"):
            means[rows] = (shares * near).sum(axis=1) / labelled
        scatter = (shares * (near - means[rows, None]) ** 2).sum(axis=1)
        confidence[rows] = np.clip(np.nan_to_num(labelled - scatter / (overall or np.inf)), 0, 1)
    return means, confidence
