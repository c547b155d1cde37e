"""Score maps with NumPy, SciPy and scikit-learn alone, so that embedkit is not its own judge."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist, squareform
from scipy.stats import rankdata
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors

from .datasets import cached

# Above this, exact neighbours of every row cost too much: recall is sampled and KL left out.
EXACT_ROWS = 200_000
SAMPLE_ROWS = 5_000


@dataclass(frozen=True)
class Score:
    kl: float
    recall: float
    accuracy: float
    wholeness: float
    distance_correlation: float

    def __str__(self) -> str:
        return (
            f"KL {self.kl:.4f}  recall@10 {self.recall:.4f}  "
            f"accuracy {self.accuracy:.4f}  wholeness {self.wholeness:.3f}  "
            f"distance correlation {self.distance_correlation:.3f}"
        )

    def equals(self, peers: list["Score"], opentsne: "Score | None" = None) -> bool:
        """Equal quality: KL at most 1% above the best peer's, and recall at most 0.005 below.

        Where openTSNE has run, distance correlation must also be at most 0.02 below its.
        """
        worse_kl = self.kl > 1.01 * min(peer.kl for peer in peers)
        worse_layout = opentsne and self.distance_correlation < opentsne.distance_correlation - 0.02
        return not (worse_kl or worse_layout) and self.recall >= max(peer.recall for peer in peers) - 0.005


def _without_self(found: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Drop each row from its own neighbours; among many copies it may be absent, and the last one goes."""
    order = np.argsort(found == rows[:, None], axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(found, order, axis=1)


def input_neighbors(X: Any, k: int, queries: Any = None, metric: str = "euclidean") -> np.ndarray:
    """Exact neighbours among X, nearest first: of `queries`, or of X's own rows without themselves."""
    index = NearestNeighbors(n_neighbors=k, algorithm="brute", metric=metric).fit(X)
    return index.kneighbors(queries, return_distance=False).astype(np.int32)


def map_neighbors(Y: np.ndarray, k: int, queries: np.ndarray | None = None) -> np.ndarray:
    """As `input_neighbors`, on a map."""
    if queries is not None:
        return KDTree(Y).query(queries, k, workers=-1)[1].reshape(len(queries), k)
    return _without_self(KDTree(Y).query(Y, k + 1, workers=-1)[1], np.arange(len(Y)))


def overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Mean share of indices that two (n, k) neighbour tables have in common: recall@k."""
    return float((first[:, :, None] == second[:, None, :]).any(axis=2).mean())


def accuracy(neighbors: np.ndarray, reference_labels: np.ndarray, labels: np.ndarray) -> float:
    """Share of rows whose neighbours' commonest label is their own."""
    classes = np.unique(reference_labels)
    votes = (reference_labels[neighbors][:, :, None] == classes).sum(axis=1)
    return float(np.mean(classes[votes.argmax(axis=1)] == labels))


def wholeness(Y: np.ndarray, labels: np.ndarray) -> float:
    """For the worst class, the share in the largest strong component of its own 15-neighbour graph."""
    shares = [1.0]
    for label in np.unique(labels):
        members = Y[labels == label]
        if (n := len(members)) > 16:
            edges = np.ones(15 * n), map_neighbors(members, 15).ravel(), 15 * np.arange(n + 1)
            pieces = connected_components(sp.csr_array(edges, shape=(n, n)), connection="strong")[1]
            shares.append(np.bincount(pieces).max() / n)
    return float(min(shares))


@numba.njit(fastmath=True, error_model="numpy", cache=True)
def _kernel_total(columns: np.ndarray, dof: float) -> float:
    """The exact Z of a map given as (dimensions, n)."""
    n = columns.shape[1]
    total = 0.0
    one, inverse_dof = np.float32(1), np.float32(1 / dof)
    base = np.empty(n, np.float32)
    for i in range(1, n):
        base[:i] = one
        for dimension in range(len(columns)):
            axis, own = columns[dimension], columns[dimension, i]
            for j in range(i):
                base[j] += (axis[j] - own) * (axis[j] - own) * inverse_dof
        if dof == 1.0:
            for j in range(i):
                total += one / base[j]
        elif dof == 0.5:
            for j in range(i):
                total += one / np.sqrt(base[j])
        else:
            total += (base[:i] ** -dof).sum()
    return 2.0 * total


def _conditional(squared: np.ndarray, perplexity: float) -> np.ndarray:
    """Rows of Gaussian weights at the given perplexity, by bisection on the log of the precision."""
    squared = squared - squared.min(axis=1, keepdims=True)
    squared /= np.maximum(squared.mean(axis=1, keepdims=True), 1e-300)
    log_precision = np.zeros((len(squared), 1))
    for step in 16.0 * 0.5 ** np.arange(24):
        scaled = squared * np.exp(log_precision)
        weights = np.exp(-scaled)
        total = weights.sum(axis=1, keepdims=True)
        entropy = np.log(total) + (weights * scaled).sum(axis=1, keepdims=True) / total
        log_precision += np.where(entropy > np.log(perplexity), step, -step)
    return weights / total


class Reference:
    """The truth about one input, which all maps of it are scored against. Cached on disk by content."""

    def __init__(
        self, X: Any, labels: np.ndarray | None = None, *, perplexity: float = 30.0, metric: str = "euclidean"
    ) -> None:
        # Continuous labels only colour a picture.
        self.labels = None if labels is None or labels.dtype.kind == "f" else labels
        n = X.shape[0]
        content = X.data.tobytes() + X.indices.tobytes() if sp.issparse(X) else X.tobytes()
        key = f"reference_{hashlib.sha1(content).hexdigest()[:12]}_{n}_{metric}_{perplexity:g}"
        self.rows, self.joint = np.arange(n), None
        self.subsamples = [np.random.default_rng(seed).permutation(n)[:1000] for seed in range(5)]
        self.pair_ranks = [
            rankdata(squareform(pairwise_distances(X[rows], metric=metric), checks=False))
            for rows in self.subsamples
        ]
        if n > EXACT_ROWS:
            self.rows = np.random.default_rng(0).choice(n, SAMPLE_ROWS, replace=False)
            found = cached(key, lambda: input_neighbors(X, 11, X[self.rows], metric))
            self.neighbors = _without_self(found, self.rows)
            return

        def build() -> np.ndarray:
            k = min(n - 1, int(3 * perplexity))
            distances, indices = NearestNeighbors(algorithm="brute", metric=metric).fit(X).kneighbors(None, k)
            squared = distances.astype(np.float64) ** 2
            return np.stack([indices, _conditional(squared, perplexity)]).astype(np.float32)

        indices, weights = cached(key, build)
        self.neighbors = indices.astype(np.int32)
        edges = weights.ravel(), self.neighbors.ravel(), indices.shape[1] * np.arange(n + 1)
        conditional = sp.csr_array(edges, shape=(n, n), dtype=np.float64)
        self.joint = ((conditional + conditional.T) / (2 * n)).tocoo()

    def kl(self, Y: np.ndarray, dof: float = 1.0) -> float:
        """KL divergence with the exact Z, for the kernel (1 + d²/dof)^-dof."""
        if self.joint is None:
            return float("nan")
        columns, p = np.ascontiguousarray(Y.T, dtype=np.float32), self.joint
        squared = sum((axis[p.row] - axis[p.col]) ** 2 for axis in columns)
        log_ratio = np.log(p.data) + dof * np.log1p(squared / dof)
        return float(np.sum(p.data * log_ratio) + np.log(_kernel_total(columns, float(dof))))

    def distance_correlation(self, Y: np.ndarray) -> float:
        """Spearman's, over the pairs of 1,000 rows, averaged over five subsamples."""
        pairs = zip(self.subsamples, self.pair_ranks, strict=True)
        return float(np.mean([np.corrcoef(ranks, rankdata(pdist(Y[rows])))[0, 1] for rows, ranks in pairs]))

    def score(self, Y: np.ndarray, dof: float = 1.0) -> Score:
        Y = np.asarray(Y)
        near = _without_self(map_neighbors(Y, 11, Y[self.rows]), self.rows)
        kl, recall = self.kl(Y, dof), overlap(self.neighbors[:, :10], near)
        right = whole = float("nan")
        if self.labels is not None:
            right, whole = accuracy(near, self.labels, self.labels[self.rows]), wholeness(Y, self.labels)
        return Score(kl, recall, right, whole, self.distance_correlation(Y))
