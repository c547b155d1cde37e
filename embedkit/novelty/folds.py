"""Which rows to hold out together, so that a held-out row lacks whatever a new row will lack.

A new row has no copy in the reference, no neighbour in time, and perhaps nobody of its group. But it does
have its class, so rows that are sorted by class must not be held out class by class.
"""

from typing import NamedTuple

import numpy as np
import scipy
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from embedkit.affinity import build_index

_FOLDS, _FOLDS_IN_TIME = 10, 5
_MOST_REGIMES = 30  # more are taken for samples or units, of which new ones will come
_JUMP = 5.5  # in spreads of the change between two adjacent windows
_ROUNDING = 1e-6  # of the largest deviation
_MOST_COPIES = 16
_COMMON = 0.15  # if fewer rows have copies, they do no harm, and are more likely small clusters
_WIDE_GAP = 10.0  # in usual gaps; wider ones come about by chance for one row in a thousand
_SHARED_GAP = 1.5  # is enough where most rows have it at the same rank, as noisy replicates do


class Folds(NamedTuple):
    """Each row's fold, and its run if the rows of a run depend on their predecessors."""

    fold: np.ndarray
    runs: np.ndarray | None
    independent: bool  # whether one fold is as good as another


def held_out_folds(
    points: np.ndarray, groups: np.ndarray | None = None, units: np.ndarray | None = None
) -> Folds:
    """Split dense points. `groups` are held out whole; `units` are series, each in time order."""
    if groups is not None and np.ptp(groups) > 0:
        return Folds(np.unique(groups, return_inverse=True)[1] % _FOLDS, None, independent=False)
    has_units = units is not None and np.ptp(units) > 0
    runs = np.unique(np.asarray(units), return_inverse=True)[1] if has_units else _regimes(points)
    in_time = _in_time_order(points, runs)
    n_folds = _FOLDS_IN_TIME if in_time else _FOLDS
    # A fold takes another stretch from each run, so that no stage which all pass through is held out whole.
    fold = (stretches(runs, n_folds) + runs) % n_folds
    together = _with_copies(points, fold)
    fold = together if np.ptp(together) else np.arange(len(points)) % n_folds
    return Folds(fold, runs if in_time else None, independent=not in_time)


def stretches(runs: np.ndarray, count: int) -> np.ndarray:
    """For each row, which of `count` equal, consecutive parts of its run it lies in."""
    sizes, position = np.bincount(runs), np.empty(len(runs), np.int64)
    position[np.argsort(runs, kind="stable")] = np.arange(len(runs))
    return (position - (np.cumsum(sizes) - sizes)[runs]) * count // sizes[runs]


def run_means(points: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """The mean of each run; zero for an empty one."""
    shares = 1 / np.bincount(runs)[runs]
    return scipy.sparse.csr_array((shares, (runs, np.arange(len(runs))))) @ points


def _regimes(points: np.ndarray) -> np.ndarray:
    """Number the stretches between abrupt, lasting jumps: sorted classes, or a machine's modes."""
    n = len(points)
    window, starts = int(np.clip(n // 100, 8, 32)), np.zeros(n, np.int64)
    if n < 8 * window:
        return starts
    steady = points.clip(*np.quantile(points, [0.01, 0.99], axis=0))  # a spike is no jump
    sums = np.cumsum(steady, axis=0, dtype=np.float64)
    change = np.linalg.norm(sums[2 * window :] - 2 * sums[window:-window] + sums[: -2 * window], axis=1)
    low, usual = np.quantile(change, [0.15, 0.5])
    jumps = scipy.signal.find_peaks(change, height=usual + _JUMP * (usual - low), distance=2 * window)[0]
    if len(jumps) < _MOST_REGIMES:
        starts[jumps + window + 1] = 1
    return np.cumsum(starts)


def _in_time_order(points: np.ndarray, runs: np.ndarray) -> bool:
    """Whether any coordinate is correlated with its predecessor in the run, beyond chance."""
    order = np.argsort(runs, kind="stable")
    centred = (points - run_means(points, runs)[runs])[order]
    centred = centred[:, centred.std(axis=0) > _ROUNDING * points.std(axis=0, dtype=np.float64).max()]
    products = centred[1:] * centred[:-1]
    return bool((products.sum(axis=0) > 4 * np.linalg.norm(products, axis=0)).any())


def independent_values(points: np.ndarray, runs: np.ndarray) -> float:
    """How many independent numbers would tell as much about distances as these series of points."""
    order = np.argsort(runs, kind="stable")
    centred = (points - points.mean(axis=0, dtype=np.float64))[order]
    variances, axes = np.linalg.eigh(centred.T @ centred / len(points))
    steps = np.diff(centred @ axes, axis=0)[np.diff(runs[order]) == 0]
    step_variances = np.square(steps).mean(axis=0)
    renewal = np.minimum(step_variances / (2 * variances.clip(min=1e-30)), 1)  # 1 - autocorrelation
    shares = variances / variances.sum()
    n_directions = 1 / np.square(shares).sum()
    return max(float(len(points) * n_directions * (shares @ (renewal / (2 - renewal)))), runs.max() + 1)


def copy_counts(distances: np.ndarray, n_rows: int) -> np.ndarray:
    """How many of each row's first neighbours are copies of it: equal, or followed by a wide gap.

    Among independent rows, j log(d[j + 1] / d[j]) has the same exponential distribution for every j.
    """
    distances = distances[:, : min(_MOST_COPIES, _largest_set(n_rows) - 1) + 1].astype(np.float64)
    ranks = np.arange(1, distances.shape[1])
    with np.errstate(divide="ignore", invalid="ignore"):
        gaps = np.where(distances[:, 1:] < np.inf, ranks * np.log(distances[:, 1:] / distances[:, :-1]), 0)
    ordinary = gaps[(gaps > 0) & (gaps < np.inf)]
    usual = np.quantile(ordinary, 0.3) / -np.log(0.7) if len(ordinary) else 0.0
    widest = np.where(np.median(gaps, axis=0) > _SHARED_GAP * usual, _SHARED_GAP, _WIDE_GAP) * usual
    counts = (((gaps > widest) | (distances[:, :-1] == 0)) * ranks).max(axis=1, initial=0)
    return counts * (np.count_nonzero(counts) >= _COMMON * len(counts))


def _largest_set(n_rows: int) -> int:
    """More rows than this are a cluster or a common value, which new rows will share."""
    return max(3, n_rows // 30)


def _with_copies(points: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """The folds, with each set of copies or near copies moved to the fold of one of its rows."""
    n = len(points)
    found = build_index(points).own_neighbors(min(_MOST_COPIES + 1, n - 1))
    neighbors, counts = found.indices.numpy(), copy_counts(found.distances.numpy(), n)
    rows, ranks = np.nonzero(np.arange(neighbors.shape[1]) < counts[:, None])
    links = scipy.sparse.coo_array((np.ones(len(rows)), (rows, neighbors[rows, ranks])), shape=(n, n))
    sets = connected_components(links, directed=False)[1]
    sizes = np.bincount(sets)
    # Always taking a set's first row would overfill the first fold.
    leaders = np.argsort(sets, kind="stable")[np.cumsum(sizes) - 1 - np.arange(len(sizes)) % sizes]
    return np.where(sizes[sets] <= _largest_set(n), fold[leaders[sets]], fold)
