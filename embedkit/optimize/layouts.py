"""Starting layouts. Each has a standard deviation of one along its first axis."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from embedkit.core.device import require_memory
from embedkit.core.graph import Graph
from embedkit.core.seeds import generator
from embedkit.data.matrices import centred, principal_axes, robust_frame, sample_rows, typical_rows, unit_for
from embedkit.data.types import Matrix

_PCA_ELEMENTS = 500_000
_JITTER = 0.01  # parts equal rows, and fills the axes that the data lacks
_FARTHEST_START = 8.0
_BYTES_PER_COORDINATE = 40  # position, velocity, gain, forces and their temporaries


def require_room(n_rows: int, n_components: int, device: torch.device) -> None:
    job = f"A map of {n_rows:,} rows in {n_components:,} dimensions"
    require_memory(_BYTES_PER_COORDINATE * n_rows * n_components, device, job, "Lower n_components.")


def random_layout(n_rows: int, n_components: int, seed: int) -> Tensor:
    return torch.from_numpy(generator(seed, "layout").standard_normal((n_rows, n_components), np.float32))


def pca_layout(features: Matrix, n_components: int, seed: int) -> Tensor:
    """The first principal components of the typical rows; random where the rows do not vary."""
    n, d = features.shape
    sample = features[sample_rows(n, max(2000, _PCA_ELEMENTS // d))]
    centre, reach = robust_frame(sample)
    sample = sample[typical_rows(sample)]
    axes = principal_axes(centred(sample, centre) / unit_for(reach), n_components) / unit_for(reach)
    scores = np.concatenate([features[start : start + 4096] @ axes for start in range(0, n, 4096)])
    return _standardized(scores, sample @ axes, seed)


def spectral_layout(graph: Graph, n_components: int, seed: int) -> Tensor:
    """The leading non-constant eigenvectors of the random walk on P."""
    from scipy.sparse.linalg import eigsh

    n = graph.n_rows
    if n <= n_components + 2:
        return random_layout(n, n_components, seed)
    matrix = graph.to_scipy().astype(np.float64)
    # A faint link between all rows holds separate components together.
    link = 1e-3 / n
    scale = 1 / np.sqrt(matrix.sum(axis=1) + link * n)

    def walk(vector: np.ndarray) -> np.ndarray:
        vector = scale * vector.ravel()
        return np.asarray(scale * (matrix @ vector + link * vector.sum()))

    operator = scipy.sparse.linalg.LinearOperator((n, n), walk, dtype=np.float64)
    _, vectors = eigsh(
        operator, n_components + 1, which="LA", tol=1e-4, v0=generator(seed, "spectral").random(n)
    )
    scores = scale[:, None] * vectors[:, -2::-1]
    return _standardized(scores, scores, seed)


def _standardized(scores: np.ndarray, typical: np.ndarray, seed: int) -> Tensor:
    noise = random_layout(len(scores), scores.shape[1], seed)
    deviation = typical[:, 0].std()
    if not deviation > 0:
        return noise
    layout = np.clip((scores - typical.mean(axis=0)) / deviation, -_FARTHEST_START, _FARTHEST_START)
    return torch.from_numpy(layout).float().add_(noise, alpha=_JITTER)
