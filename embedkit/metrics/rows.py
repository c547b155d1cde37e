"""What the measures share: checked inputs, the rows to score, and their neighbours."""

from typing import Any

import numpy as np
import torch

from embedkit.affinity import NeighborIndex, build_index
from embedkit.core.arguments import check_integer
from embedkit.core.device import DeviceLike, require_memory, resolve_device
from embedkit.data.matrices import dense, sample_rows
from embedkit.data.types import Matrix, MatrixLike, Metric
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


def check_k(k: Any, most: int) -> int:
    if check_integer("k", k) > most:
        raise ValueError(f"k={k} is too many neighbours for so few rows: the most is {most}.")
    return int(k)


def index_for(values: Matrix, n_queries: int, k: int, metric: Metric, device: DeviceLike) -> NeighborIndex:
    """An index that is exact for a sample and wherever else that is quick."""
    n, d = values.shape
    chosen = resolve_device(device, n)
    job = f"Finding {k:,} neighbours of {n_queries:,} rows"
    require_memory(_BYTES_PER_NEIGHBOR * n_queries * k, chosen, job, "Use fewer neighbours, or a sample.")
    exact = n_queries <= SAMPLE or n_queries * n * (d + 8) <= _MOST_EXACT_WORK
    return build_index(values, metric, None, chosen, exact=exact)


def own_neighbors(
    values: Matrix, rows: np.ndarray, k: int, device: DeviceLike, metric: Metric = "euclidean"
) -> np.ndarray:
    """The k nearest other rows to each of `rows`."""
    chosen = None if len(rows) == values.shape[0] else torch.from_numpy(rows)
    return index_for(values, len(rows), k, metric, device).own_neighbors(k, chosen).indices.cpu().numpy()


def reference_neighbors(
    reference: Matrix, values: Matrix, k: int, device: DeviceLike, metric: Metric = "euclidean"
) -> np.ndarray:
    """The k nearest reference rows to each new row."""
    if values.shape[1] != reference.shape[1]:
        raise ValueError(
            f"The new rows have {values.shape[1]} columns, but the reference has {reference.shape[1]}."
        )
    if values.shape[0] == 0:
        return np.empty((0, k), np.int32)
    return index_for(reference, values.shape[0], k, metric, device).query(values, k).indices.cpu().numpy()
