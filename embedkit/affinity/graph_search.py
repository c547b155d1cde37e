"""Approximate neighbours from pynndescent, for large inputs that cells cannot serve."""

import threading
import warnings
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse
import torch

from embedkit.affinity.recall import RECALL_SAMPLE, recall_is_enough
from embedkit.affinity.scan import Neighbors
from embedkit.core.preprocess import sample_rows

if TYPE_CHECKING:
    from embedkit.affinity.pairwise import PairwiseIndex

# The metrics that pynndescent defines as scikit-learn does, with their power of the data's scale.
_DEGREES = {
    **dict.fromkeys(("euclidean", "manhattan", "cityblock", "l1", "chebyshev", "minkowski"), 1),
    **dict.fromkeys(("cosine", "correlation", "canberra", "braycurtis", "hamming", "jaccard", "dice"), 0),
}

_one_at_a_time = threading.Lock()  # Numba's workqueue pool aborts the process on concurrent use


def graph_neighbors(index: "PairwiseIndex", k: int) -> Neighbors | None:
    """Every reference row's neighbours, or None if the search cannot serve the metric or reach the recall."""
    if index.metric not in _DEGREES or set(index.params) - {"p"} or 8 * k > index.n_rows:
        return None
    rows = index.reference / index.unit
    if scipy.sparse.issparse(rows):
        rows = scipy.sparse.csr_matrix(rows)
    elif _DEGREES[index.metric]:
        rows -= np.median(rows[sample_rows(index.n_rows, 512)], axis=0)
    sample = torch.from_numpy(sample_rows(index.n_rows, RECALL_SAMPLE))
    truth = index.own_neighbors(k, sample).distances
    for width in (max(30, k + 1), max(60, 2 * k)):
        found = _without_self(*_descend(rows.astype(np.float32), index, width), k, index.device)
        if recall_is_enough(found.distances[sample], truth):
            if len(short := (found.indices < 0).any(dim=1).nonzero()[:, 0]):
                found.indices[short], found.distances[short] = index.own_neighbors(k, short)
            return found
    return None


def _descend(rows: np.ndarray, index: "PairwiseIndex", width: int) -> tuple[np.ndarray, np.ndarray]:
    with _one_at_a_time, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to correctly find")  # short rows are repaired
        from pynndescent import NNDescent

        # One thread, because its result depends on the thread count.
        search = NNDescent(rows, index.metric, index.params, n_neighbors=width, random_state=0, n_jobs=1)
        indices, distances = search.neighbor_graph
    return indices, distances


def _without_self(indices: np.ndarray, distances: np.ndarray, k: int, device: torch.device) -> Neighbors:
    others = np.argsort(indices == np.arange(len(indices))[:, None], axis=1, kind="stable")[:, :k]
    return Neighbors(
        torch.tensor(np.take_along_axis(indices, others, 1), dtype=torch.int32, device=device),
        torch.tensor(np.take_along_axis(distances, others, 1), dtype=torch.float32, device=device).clamp_(
            min=0
        ),
    )
