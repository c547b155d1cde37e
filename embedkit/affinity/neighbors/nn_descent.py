"""Approximate neighbours from pynndescent, for large inputs that cells cannot serve."""

import threading
import warnings

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from embedkit.affinity.neighbors.indexes.base import NeighborIndex
from embedkit.affinity.neighbors.kernels.scan import Neighbors
from embedkit.affinity.neighbors.recall import RECALL_SAMPLE, hits, recall_is_enough
from embedkit.core.kernel_cache import best_effort_caching
from embedkit.core.threads import parallel_map, slices
from embedkit.data.matrices import centred, robust_frame, sample_rows, unit_for
from embedkit.data.types import Matrix, Metric, is_sparse

# The metrics that pynndescent defines as scikit-learn does, with their power of the data's scale.
_DEGREES: dict[Metric, int] = {
    **dict.fromkeys(("euclidean", "manhattan", "cityblock", "l1", "chebyshev", "minkowski"), 1),
    **dict.fromkeys(("cosine", "correlation", "canberra", "braycurtis", "hamming", "jaccard", "dice"), 0),
}

_one_at_a_time = threading.Lock()  # Numba's workqueue pool aborts the process on concurrent use


def graph_neighbors(index: NeighborIndex, k: int) -> Neighbors | None:
    """Every reference row's neighbours, or None if the search cannot serve the metric or reach the recall."""
    if index.metric not in _DEGREES or set(index.params) - {"p"} or 8 * k > index.n_rows:
        return None
    rows = _in_float32(index)
    sample = torch.from_numpy(sample_rows(index.n_rows, RECALL_SAMPLE))
    truth = index.own_neighbors(k, sample).distances
    for width in (max(30, k + 1), max(60, 2 * k)):
        found = _without_self(*_descend(rows, index, width), k, truth.device)
        if recall_is_enough(hits(_true_distances(index, sample, found.indices[sample]), truth)):
            if not _DEGREES[index.metric]:
                found.distances.div_(index.unit)
            if len(short := (found.indices < 0).any(dim=1).nonzero()[:, 0]):
                found.indices[short], found.distances[short] = index.own_neighbors(k, short)
            return found
    return None


def _in_float32(index: NeighborIndex) -> Matrix:
    """The rows at a place and scale that float32 can hold, with the same distances in `index.unit`."""
    rows = index.features
    assert rows is not None
    centre, reach = robust_frame(rows)
    if _DEGREES[index.metric]:
        rows = centred(rows, centre) / index.unit
    else:
        rows = rows / unit_for(max(reach, np.abs(centre).max()))
    return (scipy.sparse.csr_matrix(rows) if is_sparse(rows) else rows).astype(np.float32)


def _true_distances(index: NeighborIndex, rows: Tensor, neighbors: Tensor) -> Tensor:
    """Our own distances to the neighbours found: a search must not be judged by the ones that it reports."""
    chosen, columns = rows.numpy(), neighbors.cpu().numpy()
    parts = parallel_map(
        lambda part: np.take_along_axis(index.own_distances(chosen[part]), columns[part], axis=1),
        slices(len(chosen), 16),
    )
    distances = np.where(columns < 0, np.inf, np.concatenate(parts) / index.unit)
    return torch.tensor(distances, dtype=torch.float32, device=neighbors.device)


def _descend(rows: Matrix, index: NeighborIndex, width: int) -> tuple[np.ndarray, np.ndarray]:
    with _one_at_a_time, best_effort_caching(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to correctly find")  # short rows are repaired
        from pynndescent import NNDescent

        # One thread, because its result depends on the thread count.
        search = NNDescent(rows, index.metric, index.params, n_neighbors=width, random_state=0, n_jobs=1)
        indices, distances = search.neighbor_graph
    return indices, distances


def _without_self(indices: np.ndarray, distances: np.ndarray, k: int, device: torch.device) -> Neighbors:
    others = np.argsort(indices == np.arange(len(indices))[:, None], axis=1, kind="stable")[:, :k]
    indices, distances = (np.take_along_axis(part, others, 1) for part in (indices, distances))
    return Neighbors(
        torch.tensor(indices, dtype=torch.int32, device=device),
        torch.tensor(distances.clip(min=0), dtype=torch.float32, device=device),
    )
