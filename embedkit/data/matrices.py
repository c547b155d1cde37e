"""Robust statistics and transformations of checked rows, dense or sparse."""

import numpy as np
import scipy.sparse
from sklearn.utils.sparsefuncs import mean_variance_axis, min_max_axis

from embedkit.core.seeds import generator
from embedkit.core.threads import parallel_map, slices
from embedkit.data.types import Matrix, is_sparse

ANGULAR = ("cosine", "correlation")

_FAR = 100  # a row this many times farther out than nearly all others must not set scales or axes
LARGEST_FEATURE = 1e15  # its square, summed over columns, is still a float32
BLOCK_ELEMENTS = 1 << 20
ROUNDING = {4: 6e-7, 8: 1e-13}  # relative range that arithmetic alone leaves, by the bytes of a float


def dense(values: Matrix) -> np.ndarray:
    return values.toarray() if is_sparse(values) else values


def centred(values: Matrix, centre: np.ndarray) -> Matrix:
    """`values - centre` in float64. A sparse matrix only fills in the columns where `centre` is not zero."""
    if not is_sparse(values):
        return values - centre
    if not centre.any():
        return values.astype(np.float64)
    ones = scipy.sparse.csr_array(np.ones((values.shape[0], 1)))
    return values - ones @ scipy.sparse.csr_array(centre[None])


def mostly_filled(values: scipy.sparse.csr_array) -> np.ndarray:
    """The columns that can be centred without making the matrix much larger."""
    return 2 * np.bincount(values.indices, minlength=values.shape[1]) > values.shape[0]


def directions(values: Matrix, metric: str) -> Matrix:
    """Rows of length one in float64, centred first for "correlation". A row without a direction is zero."""
    if is_sparse(values) and metric == "cosine":
        rows = scipy.sparse.csr_array(values, dtype=np.float64, copy=True)
        counts = np.diff(rows.indptr)
        rows.data /= np.repeat(_divisors(abs(rows).max(axis=1).toarray()), counts)
        rows.data /= np.repeat(_divisors(np.sqrt(rows.power(2).sum(axis=1))), counts)
        return rows
    rows = np.array(dense(values), np.float64, order="C")
    rows /= _divisors(np.abs(rows).max(axis=1, keepdims=True))  # or the squares could overflow
    if metric == "correlation":
        rows -= rows.mean(axis=1, keepdims=True)
    rows /= _divisors(np.sqrt(np.square(rows).sum(axis=1, keepdims=True)))
    return rows


def _divisors(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes, 1)


def bounded(values: np.ndarray) -> np.ndarray:
    """Pull in, in place, values so far out that their squared distances would overflow."""
    return np.maximum(np.minimum(values, LARGEST_FEATURE, out=values), -LARGEST_FEATURE, out=values)


def unit_for(magnitude: float) -> float:
    """A power of two that brings an extreme magnitude near one, without rounding; one for ordinary sizes."""
    if not np.isfinite(magnitude) or magnitude == 0 or 2.0**-20 < magnitude < 2.0**20:
        return 1.0
    return float(2.0 ** np.floor(np.log2(magnitude)))


def sample_rows(n: int, size: int) -> np.ndarray:
    """A fixed, sorted random choice of at most `size` of `n` rows."""
    return np.arange(n) if n <= size else np.sort(generator(0, "sample").choice(n, size, replace=False))


def robust_frame(values: Matrix) -> tuple[np.ndarray, float]:
    """The column medians and a usual row's largest deviation from them, from a sample."""
    sample = values[sample_rows(values.shape[0], 512)]
    centre = np.zeros(values.shape[1])
    columns = mostly_filled(sample) if is_sparse(values) else slice(None)
    centre[columns] = np.quantile(dense(sample[:, columns]), 0.5, axis=0, method="lower")
    reach = _reach(sample, centre)
    if not reach.any():
        reach = _reach(values, centre)
    return centre, float(np.quantile(reach[reach > 0], 0.5, method="lower")) if reach.any() else 0.0


def _reach(values: Matrix, centre: np.ndarray) -> np.ndarray:
    if is_sparse(values):
        return abs(centred(values, centre)).max(axis=1).toarray().ravel()
    blocks = slices(len(values), BLOCK_ELEMENTS // values.shape[1])
    return np.concatenate(parallel_map(lambda rows: np.abs(values[rows] - centre).max(axis=1), blocks))


def typical_rows(values: Matrix) -> np.ndarray:
    """A mask of all rows but the few that lie absurdly far from the rest."""
    reach = _reach(values, robust_frame(values)[0])
    limit = _FAR * np.quantile(reach, 0.99, method="lower")
    return reach <= (limit if limit > 0 and len(reach) > 3 else np.inf)


def column_moments(values: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation in float64. The latter is zero if only rounding varies."""
    n = values.shape[0]
    if is_sparse(values):
        mean, variance = mean_variance_axis(values.astype(np.float64), axis=0)
    else:
        blocks = slices(n, BLOCK_ELEMENTS // values.shape[1])
        mean = sum(parallel_map(lambda rows: values[rows].sum(axis=0, dtype=np.float64), blocks)) / n
        variance = sum(parallel_map(lambda rows: np.square(values[rows] - mean).sum(axis=0), blocks)) / n
    return mean, np.sqrt(variance) * varies(*column_ranges(values))


def column_ranges(values: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each column's lowest and highest value, gaps aside."""
    if is_sparse(values):
        return min_max_axis(values, axis=0, ignore_nan=True)
    return np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)


def varies(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """Which of these column ranges are more than rounding."""
    return highest - lowest > ROUNDING[highest.dtype.itemsize] * np.abs(highest)


def nonzero_counts(values: Matrix, axis: int = 0) -> np.ndarray:
    return (values != 0).sum(axis=axis)


def principal_axes(values: Matrix, count: int) -> np.ndarray:
    """(features, count) directions of greatest variance, zero where the data has too few."""
    from sklearn.decomposition import PCA

    axes = np.zeros((values.shape[1], count))
    varying = varies(*column_ranges(values))
    values = values if varying.all() else values[:, varying]
    if min(values.shape) <= count:
        values = dense(values)  # no larger than the features or the axes
    if found := min(count, *values.shape):
        axes[varying, :found] = PCA(found, random_state=0).fit(values).components_.T
    return axes
