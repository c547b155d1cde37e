"""What the measures share: checked inputs, the rows to score, and their neighbours."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from embedkit.affinity import NeighborIndex, build_index
from embedkit.core.arguments import check_integer
from embedkit.core.device import DeviceLike, require_memory, resolve_device
from embedkit.data.matrices import dense, sample_rows
from embedkit.data.types import Matrix, MatrixLike, Metric, MetricParams
from embedkit.data.validation import as_matrix

SAMPLE = 5_000

_MOST_EXACT_WORK = 1e11  # operations: a second or two
_BYTES_PER_NEIGHBOR = 32


def as_map(Y: MatrixLike, min_rows: int = 2) -> np.ndarray:
    return dense(as_matrix(Y, min_rows=min_rows, name="Y"))


def paired(X: MatrixLike, Y: MatrixLike, min_rows: int = 2) -> tuple[Matrix, np.ndarray]:
    """An input and its map, checked."""
    X, Y = as_matrix(X, min_rows=min_rows), as_map(Y, min_rows)
    if X.shape[0] != len(Y):
        raise ValueError(f"X has {X.shape[0]} rows but its map Y has {len(Y)}.")
    return X, Y


def scored_rows(n: int, sample: int | None) -> np.ndarray:
    return sample_rows(n, n if sample is None else check_integer("sample", sample, low=3))


def check_k(k: int, most: int) -> int:
    if check_integer("k", k) > most:
        raise ValueError(f"k={k} is too many neighbours for so few rows: the most is {most}.")
    return int(k)


@dataclass
class Space:
    """Checked rows, and how and where to compare them."""

    values: Matrix
    device: DeviceLike = "cpu"
    metric: Metric = "euclidean"
    params: MetricParams = None

    def index(self, n_queries: int, k: int) -> NeighborIndex:
        """An index that is exact for a sample and wherever else that is quick."""
        n, d = self.values.shape
        device, job = resolve_device(self.device, n), f"Finding {k:,} neighbours of {n_queries:,} rows"
        require_memory(_BYTES_PER_NEIGHBOR * n_queries * k, device, job, "Use fewer neighbours, or a sample.")
        exact = n_queries <= SAMPLE or n_queries * n * (d + 8) <= _MOST_EXACT_WORK
        return build_index(self.values, self.metric, self.params, device, exact=exact)

    def own_neighbors(self, rows: np.ndarray, k: int) -> np.ndarray:
        """The k nearest other rows to each of `rows`."""
        chosen = None if np.array_equal(rows, np.arange(self.values.shape[0])) else torch.from_numpy(rows)
        return self.index(len(rows), k).own_neighbors(k, chosen).indices.cpu().numpy()

    def neighbors_of(self, new: Matrix, k: int) -> np.ndarray:
        """The k nearest rows to each new row."""
        if new.shape[1] != (width := self.values.shape[1]):
            raise ValueError(f"The new rows have {new.shape[1]} columns, but the reference has {width}.")
        return self.index(new.shape[0], k).query(new, k).indices.cpu().numpy()

    def distances_among(self, subset: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A function from positions in `subset` to numbers that rank as their distances to all of it do."""
        if self.metric == "precomputed":
            index = build_index(self.values, self.metric)
            return lambda positions: index.own_distances(subset[positions])[:, subset]
        return build_index(self.values[subset], self.metric, self.params, exact=True).own_distances
