"""Affinities as an object: computed once, reused across fits, extended to new rows."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from embedkit.affinity.bandwidths import (
    Perplexity,
    check_perplexity,
    neighbor_count,
)
from embedkit.affinity.joint import symmetrize
from embedkit.affinity.neighbors.indexes import NeighborIndex, build_index
from embedkit.affinity.probabilities import own_probabilities, query_probabilities
from embedkit.core.arguments import check_integer
from embedkit.core.device import DeviceLike, computing, require_memory, resolve_device
from embedkit.core.graph import Graph, inverse_permutation
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import MatrixLike, Metric, MetricParams
from embedkit.data.validation import as_matrix, device_of

_BYTES_PER_NEIGHBOR = 28  # its index and probability, and up to two edges of the joint graph


class Affinities:
    """The neighbour probabilities P of a data set. Pass it to `TSNE.fit` in place of X to reuse it.

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        An array, data frame, tensor or sparse matrix; (n_samples, n_samples) for precomputed distances.
    perplexity : float or list of float, default=30.0
        The effective number of neighbours. A list gives a multiscale mixture.
    n_neighbors : int or "all", optional
        Neighbours per row; by default three times the perplexity. "all" gives the dense P.
    metric : str or callable, default="euclidean"
        A scikit-learn metric, a function of two rows, or "precomputed".
    metric_params : dict, optional
        Keyword arguments for the metric.
    scale : bool, default=False
        Standardise the columns first.
    pca : int, optional
        Reduce to this many principal components first.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where the work is done, and P is kept.
    n_jobs : int, optional
        Threads. None or -1 uses all cores.

    Attributes
    ----------
    graph : Graph
        n times the joint P, with row `r` standing for row `order[r]` of X.
    order : tensor of shape (n_samples,)
        A row order that keeps neighbours close in memory.
    reciprocity : float
        The cosine between p(j|i) and p(i|j); near 1 on curves, sheets and tight little clusters.
    space : InputSpace or None
        The fitted preprocessing; None for a user's own graph.
    index : NeighborIndex or None
        The neighbour index; None for a user's own graph.

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import TSNE, Affinities
    >>> affinities = Affinities(np.random.default_rng(0).normal(size=(100, 5)), perplexity=10)
    >>> round(float(affinities.joint().sum()), 3)
    1.0
    >>> TSNE(dof=0.7).fit_transform(affinities).shape
    (100, 2)
    """

    graph: Graph
    order: Tensor
    reciprocity = 1.0
    space: InputSpace | None = None
    index: NeighborIndex | None = None

    def __init__(
        self,
        X: MatrixLike,
        perplexity: Perplexity = 30.0,
        *,
        n_neighbors: int | str | None = None,
        metric: Metric = "euclidean",
        metric_params: MetricParams = None,
        scale: bool = False,
        pca: int | None = None,
        device: DeviceLike = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_jobs = n_jobs
        with computing(n_jobs):
            self.space, features = InputSpace.fit(X, scale=scale, pca=pca, metric=metric)
            n = features.shape[0]
            self.perplexity = check_perplexity(perplexity, n)
            if n_neighbors is None:
                k = neighbor_count(self.perplexity, n - 1)
            else:
                k = n - 1 if n_neighbors == "all" else min(n - 1, check_integer("n_neighbors", n_neighbors))
            chosen = resolve_device(device, n, device_of(X))
            remedy = "Use a lower perplexity, or a method other than 'exact'."
            require_memory(
                _BYTES_PER_NEIGHBOR * n * k, chosen, f"P over {n:,} rows × {k:,} neighbours", remedy
            )
            self.n_neighbors = k
            self.index = build_index(features, metric, metric_params, chosen, exact=k == n - 1)
            (indices, distances), p = own_probabilities(self.index, self.perplexity, k)
            del distances  # as large as p
            order = self.index.order
            self.order = torch.arange(n, device=chosen) if order is None else order
            one_way = _sum_of_squares(p)
            self.graph = symmetrize(indices, p, order)
            self.reciprocity = 2 * _sum_of_squares(self.graph.weights) / one_way - 1
            self.values = self.space.check(X, finite=False)
        self.comparison: dict[str, Any] = {"scale": scale, "metric": metric, "metric_params": metric_params}

    @classmethod
    def from_graph(cls, weights: MatrixLike, *, device: DeviceLike = "auto") -> "Affinities":
        """From a square matrix of non-negative similarities, which is symmetrised and normalised.

        Parameters
        ----------
        weights : matrix of shape (n_samples, n_samples)
            Dense or sparse. Its diagonal is ignored.
        device : {"auto", "cpu", "cuda"}, default="auto"
            Where P is kept.

        Returns
        -------
        Affinities
            With a joint P only: a map of it cannot place new rows.
        """
        matrix = scipy.sparse.csr_array(as_matrix(weights, min_rows=2, name="weights"), dtype=np.float64)
        n = matrix.shape[0]
        if matrix.shape[1] != n or matrix.min() < 0:
            raise ValueError(
                f"weights must be a square matrix without negative values; got shape {matrix.shape}."
            )
        matrix = scipy.sparse.triu(matrix + matrix.T, k=1, format="csr")
        if matrix.nnz == 0:
            raise ValueError("weights has no positive value off its diagonal.")
        self = cls.__new__(cls)
        chosen = resolve_device(device, n, device_of(weights))
        self.graph = Graph.from_scipy((matrix + matrix.T) * (n / (2 * matrix.sum())), chosen)
        self.order = torch.arange(n, device=chosen)
        return self

    @property
    def n_rows(self) -> int:
        return self.graph.n_rows

    def joint(self) -> scipy.sparse.csr_array:
        """The joint P.

        Returns
        -------
        csr_array of shape (n_samples, n_samples)
            Symmetric, and summing to 1.
        """
        rank = inverse_permutation(self.order).cpu().numpy()
        return (self.graph.to_scipy()[rank][:, rank] / self.n_rows).sorted_indices()

    def conditional(self, X: MatrixLike = None) -> scipy.sparse.csr_array:
        """The conditional probabilities p(j|i).

        Parameters
        ----------
        X : matrix of shape (n_new, n_features), optional
            New rows. By default the data's own rows, each among the others.

        Returns
        -------
        csr_array of shape (n_new, n_samples)
            Each row sums to 1.
        """
        if self.index is None or self.space is None:
            raise ValueError("Affinities made from a graph have only a joint P.")
        with computing(self.n_jobs):
            if X is None:
                found, p = own_probabilities(self.index, self.perplexity, self.n_neighbors)
            else:
                found, p = query_probabilities(
                    self.index, self.space.transform(X), self.perplexity, self.n_neighbors
                )
        matrix = Graph.from_rows(found.indices.clamp(min=0), p).to_scipy(self.n_rows)
        matrix.eliminate_zeros()
        return matrix.sorted_indices()


def _sum_of_squares(values: Tensor) -> float:
    return float(sum(part @ part for part in values.flatten().split(1 << 22)))
