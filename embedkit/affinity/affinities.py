"""Affinities as an object: computed once, reused across fits, extended to new rows."""

from collections.abc import Callable
from copy import copy
from functools import partial, reduce
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from embedkit.affinity.bandwidths import (
    Perplexity,
    check_perplexity,
    conditional_probabilities,
    neighbor_count,
)
from embedkit.affinity.joint import symmetrize
from embedkit.affinity.neighbors.indexes import NeighborIndex, build_index
from embedkit.affinity.neighbors.kernels.scan import Neighbors
from embedkit.affinity.probabilities import drawn_edges, own_probabilities, query_probabilities
from embedkit.core.arguments import check_choice, check_integer
from embedkit.core.device import DeviceLike, chunk_elements, computing, map_on, require_memory, resolve_device
from embedkit.core.graph import Graph, inverse_permutation
from embedkit.core.threads import slices
from embedkit.data.matrices import sample_rows
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, MatrixLike, Metric, MetricParams, VectorLike
from embedkit.data.validation import as_matrix, device_of

_BYTES_PER_NEIGHBOR = 28  # its index and probability, and up to two edges of the joint graph
_COMPACT_ROWS = 200_000
_RUN = 4  # farther neighbours that one stands for, in a compact P
_DRAWN_EDGES = 8192  # they give the whole P's entropy to about 0.005

_Table = tuple[Tensor, Tensor]  # (rows, k) neighbours, and their p(j|i)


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
    keep_neighbors : bool, default=False
        Keep the neighbours, at 8 bytes each, so that `with_perplexity` and `neighbors` need no new search.
    compact : bool or "auto", default=False
        Let every fourth of a row's farther neighbours stand for the next three. P then takes less than half
        the memory, and pulls alike on average. "auto", which `TSNE` uses, does this above 200,000 rows.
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
    cost_offset : float
        What the KL divergence from the whole P exceeds that from `graph` by: zero unless `compact`.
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
    cost_offset = 0.0
    space: InputSpace | None = None
    index: NeighborIndex | None = None
    _kept: Neighbors | None = None
    _subset: tuple[NeighborIndex, np.ndarray] | None = None  # from `without`: an index, and our rows in it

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
        keep_neighbors: bool = False,
        compact: bool | str = False,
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
            check_choice("compact", compact, (False, True, "auto"))
            self.n_neighbors, self.compact = k, n > _COMPACT_ROWS if compact == "auto" else bool(compact)
            row_bytes = _BYTES_PER_NEIGHBOR * self._width + 8 * k * keep_neighbors
            chosen = resolve_device(device, n, device_of(X), row_bytes + 4 * features.size / n)
            remedy = "Use a lower perplexity, or a method other than 'exact'."
            require_memory(row_bytes * n, chosen, f"P over {n:,} rows × {k:,} neighbours", remedy)
            self.index = build_index(features, metric, metric_params, chosen, exact=k == n - 1)
            order = self.index.order
            self.order = torch.arange(n, device=chosen) if order is None else order
            if keep_neighbors:
                self._kept = self.index.own_neighbors(k)
            self._join(self.index)
            self.values = self.space.check(X, finite=False)
        self.comparison: dict[str, Any] = {"scale": scale, "metric": metric, "metric_params": metric_params}

    @property
    def _width(self) -> int:
        """How many of a row's neighbours enter the graph."""
        k = self.n_neighbors
        return k - (_RUN - 1) * (3 * k // 4 // _RUN) * self.compact

    def _join(self, index: NeighborIndex) -> None:
        """Set `graph`, and the figures that describe it."""
        indices, p = self._table(index)
        if self.compact:
            rows = torch.as_tensor(sample_rows(len(p), _DRAWN_EDGES), device=p.device)
            _, forward, backward = drawn_edges(index, self.perplexity, self.n_neighbors, rows)
        index.release()
        one_way = _total(p, torch.square)
        self.graph = symmetrize(indices, p)
        if self.compact:
            self.reciprocity = float(backward.mean() / forward.mean())
            own = _total(self.graph.weights, lambda weights: weights * weights.clamp(min=1e-30).log()) / len(
                p
            )
            self.cost_offset = float(((forward + backward) / 2).log().mean()) - own
        else:
            self.reciprocity = 2 * _total(self.graph.weights, torch.square) / one_way - 1

    def _table(self, index: NeighborIndex) -> _Table:
        """Neighbours and their p(j|i), with rows and neighbours numbered as in `order`.

        It is filled in parts where the index allows, so that the distances are never all held at once.
        """
        n, k, device = index.n_rows, self.n_neighbors, self.order.device
        indices, p = (_room((n, self._width), dtype, device) for dtype in (torch.int32, torch.float32))
        # Shifted by one, so that a missing neighbour stays -1.
        positions = torch.nn.functional.pad(inverse_permutation(self.order).int(), (1, 0), value=-1)
        in_parts = index.order is not None
        for part in slices(n, 4 * chunk_elements(device) // k if in_parts else n):
            found = self._own_neighbors(index, k, self.order[part] if in_parts else None)
            weights = conditional_probabilities(found.distances, self.perplexity)
            fill = partial(self._fill, (found.indices, weights), positions, (indices[part], p[part]))
            map_on(device, fill, slices(len(weights), chunk_elements(device) // 4 // k))
        return indices, p

    def _fill(self, found: _Table, positions: Tensor, table: _Table, rows: slice) -> None:
        columns, weights = (part[rows] for part in found)
        if self.compact:
            columns, weights = _compacted(columns, weights, self._width)
        torch.index_select(positions, 0, (columns + 1).flatten(), out=table[0][rows].view(-1))
        table[1][rows] = weights

    def _own_neighbors(self, index: NeighborIndex, k: int, rows: Tensor | None = None) -> Neighbors:
        if self._kept is None or k > self._kept.indices.shape[1]:
            return index.own_neighbors(k, rows)
        return Neighbors(*(part[slice(None) if rows is None else rows, :k] for part in self._kept))

    def _index(self) -> NeighborIndex:
        if self.index is None:
            raise ValueError("Affinities made from a graph have only a joint P.")
        return self.index

    def with_perplexity(self, perplexity: Perplexity) -> Self:
        """The same rows at another perplexity. Kept neighbours are reused if there are enough of them.

        Parameters
        ----------
        perplexity : float or list of float

        Returns
        -------
        Affinities
            They share the preprocessing and the index with these.
        """
        other, n = copy(self), self.n_rows
        other.perplexity = check_perplexity(perplexity, n)
        other.n_neighbors = n - 1 if self.n_neighbors == n - 1 else neighbor_count(perplexity, n - 1)
        with computing(self.n_jobs):
            other._join(self._index())
        return other

    def without(self, rows: VectorLike) -> "Affinities":
        """The joint P among the other rows, with no new search.

        Parameters
        ----------
        rows : array of int
            Row numbers to leave out. The others keep their order.

        Returns
        -------
        Affinities
            With a joint P only: a map of it cannot place new rows.
        """
        kept = torch.ones(self.n_rows, dtype=torch.bool, device=self.order.device)
        kept[torch.as_tensor(rows, dtype=torch.int64, device=kept.device)] = False
        other = Affinities.__new__(Affinities)
        with computing():
            other.graph = self.graph.subgraph(kept[self.order])
            other.graph.weights *= other.n_rows / _total(other.graph.weights, torch.abs)
            other.order = (kept.cumsum(0) - 1)[self.order[kept[self.order]]]
        other.reciprocity, other.cost_offset = self.reciprocity, self.cost_offset
        if self._subset or self.index:
            index, own = self._subset or (self._index(), np.arange(self.n_rows))
            other._subset = index, own[kept.cpu().numpy()]
        return other

    @property
    def features(self) -> Matrix | None:
        """Coordinates of the rows for a starting layout; None if there are only distances or a graph."""
        if self._subset and (features := self._subset[0].features) is not None:
            return features[self._subset[1]]
        return None if self.index is None else self.index.features

    def distances(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Numbers that rank as the distances between some rows do.

        Parameters
        ----------
        rows, others : arrays of int
            Row numbers. The time grows with the length of `rows`.

        Returns
        -------
        array of shape (len(rows), len(others))
        """
        index, own = self._subset or (self._index(), np.arange(self.n_rows))
        with computing():
            return index.distances_among(own[rows], own[others])

    def neighbors(self, k: int) -> np.ndarray:
        """Each row's nearest other rows.

        Parameters
        ----------
        k : int

        Returns
        -------
        array of shape (n_samples, k)
            Row numbers, nearest first; -1 where a row has too few.
        """
        with computing(self.n_jobs):
            return self._own_neighbors(self._index(), check_integer("k", k)).indices.cpu().numpy().copy()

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
        index = self._index()
        assert self.space is not None
        with computing(self.n_jobs):
            if X is None:
                found, p = own_probabilities(index, self.perplexity, self.n_neighbors)
            else:
                found, p = query_probabilities(
                    index, self.space.transform(X), self.perplexity, self.n_neighbors
                )
        matrix = Graph.from_rows(found.indices.clamp(min=0), p).to_scipy(self.n_rows)
        matrix.eliminate_zeros()
        return matrix.sorted_indices()


def _compacted(indices: Tensor, p: Tensor, width: int) -> _Table:
    """`width` neighbours per row: the nearest as they are, and then the first of each run, with its mass.

    Neighbours of about the same rank weigh about the same and lie in any direction, so this is a fair sample.
    """
    near = width - (p.shape[1] - width) // (_RUN - 1)
    masses = reduce(torch.add, (p[:, near + offset :: _RUN] for offset in range(_RUN)))
    return torch.cat([indices[:, :near], indices[:, near::_RUN]], dim=1), torch.cat(
        [p[:, :near], masses], dim=1
    )


def _room(shape: tuple[int, int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """An empty table. NumPy's memory has huge pages, which are quicker to fill and to jump about in."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape, np.int32)).view(dtype)
    return torch.empty(shape, dtype=dtype, device=device)


def _total(values: Tensor, term: Callable[[Tensor], Tensor]) -> float:
    return float(
        sum(term(part).sum().double() for part in values.flatten().split(chunk_elements(values.device) // 8))
    )
