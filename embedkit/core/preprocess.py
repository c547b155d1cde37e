"""From a user's rows to features: fitted once, then applied to new rows alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from embedkit.core.codec import storable
from embedkit.core.seeds import generator
from embedkit.core.threads import parallel_map, slices
from embedkit.core.validation import (
    Matrix,
    as_matrix,
    check_choice,
    check_integer,
    column_names,
    select_columns,
)

_FAR = 100  # a row this many times farther out than nearly all others must not set scales or axes
_LARGEST_FEATURE = 1e15  # its square, summed over columns, is still a float32
_BLOCK_ELEMENTS = 1 << 20


@storable("input_space")
@dataclass
class InputSpace:
    """The columns that a model expects, and the map `(x - shift) * factor @ axes` to its features."""

    n_features: int
    columns: tuple[str, ...] | None = None
    shift: np.ndarray | None = None  # (n_features,) float64
    factor: np.ndarray | None = None  # (n_features,) float64; None when rows are used as they are
    axes: np.ndarray | None = None  # (n_features, pca) float64

    @classmethod
    def fit(
        cls, X: Any, *, scale: bool = False, pca: int | None = None, metric: Any = None, min_rows: int = 2
    ) -> tuple["InputSpace", Matrix]:
        """Check `X`, learn the preprocessing, and return it with the features of `X`."""
        values = as_matrix(X, min_rows=min_rows)
        space = cls(values.shape[1], column_names(X))
        check_choice("scale", scale, (False, True))
        if pca is not None:
            pca = check_integer("pca", pca)
        if metric == "precomputed":
            if scale or pca:
                raise ValueError("scale and pca apply to features, not to precomputed distances.")
        elif scale or (pca and pca < space.n_features):
            space._learn(values, scale, pca)
        return space, space.apply(values)

    def _learn(self, values: Matrix, scale: bool, pca: int | None) -> None:
        typical = typical_rows(values)
        values = values if typical.all() else values[typical]
        mean, deviation = column_moments(values)
        if scale:
            self.factor = 1 / np.where(deviation > 0, deviation, np.maximum(np.abs(mean), 1))
        else:
            self.factor = np.full(self.n_features, 1 / unit_for(deviation.max()))
        self.shift = mean * _mostly_filled(values) if scipy.sparse.issparse(values) else mean
        if pca and pca < self.n_features:
            self.axes = principal_axes(self.apply(values), pca)
            self.shift = mean

    def check(self, X: Any, *, owner: str = "the model", finite: bool = True) -> Matrix:
        """New rows as a matrix of the fitted columns, matched by name where both sides have names."""
        if isinstance(X, list | tuple) and len(X) == 0:
            return np.empty((0, self.n_features), np.float32)
        values = as_matrix(select_columns(X, self.columns), finite=finite)
        if values.shape[1] != self.n_features:
            raise ValueError(
                f"X has {values.shape[1]} features, but {owner} is expecting {self.n_features} features "
                "as input."
            )
        return values

    def apply(self, values: Matrix) -> Matrix:
        """The features of checked rows: float32, or the rows themselves when there is no preprocessing."""
        shift, factor = self.shift, self.factor
        if shift is None or factor is None:
            return values
        if scipy.sparse.issparse(values) and self.axes is None:
            return scipy.sparse.csr_array(centred(values, shift).multiply(factor), dtype=np.float32)
        width = self.n_features if self.axes is None else self.axes.shape[1]
        features = np.empty((values.shape[0], width), np.float32)

        # float64 throughout, so that a row rounds to the same features alone and in a batch.
        def fill(rows: slice) -> None:
            if scipy.sparse.issparse(values) and self.axes is not None:
                block = values[rows].multiply(factor) @ self.axes - (shift * factor) @ self.axes
            else:
                block = (dense(values[rows]) - shift) * factor
                block = block if self.axes is None else block @ self.axes
            features[rows] = bounded(block)

        block_width = width if scipy.sparse.issparse(values) else self.n_features
        parallel_map(fill, slices(values.shape[0], _BLOCK_ELEMENTS // block_width))
        return features

    def transform(self, X: Any, *, owner: str = "the model") -> Matrix:
        """The features of a user's new rows."""
        return self.apply(self.check(X, owner=owner))


def dense(values: Matrix) -> np.ndarray:
    return values.toarray() if scipy.sparse.issparse(values) else values


def centred(values: Matrix, centre: np.ndarray) -> Matrix:
    """`values - centre` in float64. A sparse matrix only fills in the columns where `centre` is not zero."""
    if not scipy.sparse.issparse(values):
        return values - centre
    ones = scipy.sparse.csr_array(np.ones((values.shape[0], 1)))
    return values - ones @ scipy.sparse.csr_array(centre[None])


def _mostly_filled(values: scipy.sparse.csr_array) -> np.ndarray:
    """The columns that can be centred without making the matrix much larger."""
    return 2 * np.bincount(values.indices, minlength=values.shape[1]) > values.shape[0]


def bounded(values: np.ndarray) -> np.ndarray:
    """Pull in, in place, values so far out that their squared distances would overflow."""
    return np.maximum(np.minimum(values, _LARGEST_FEATURE, out=values), -_LARGEST_FEATURE, out=values)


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
    columns = _mostly_filled(sample) if scipy.sparse.issparse(values) else slice(None)
    centre[columns] = np.quantile(dense(sample[:, columns]), 0.5, axis=0, method="lower")
    reach = _reach(sample, centre)
    if not reach.any():
        reach = _reach(values, centre)
    return centre, float(np.quantile(reach[reach > 0], 0.5, method="lower")) if reach.any() else 0.0


def _reach(values: Matrix, centre: np.ndarray) -> np.ndarray:
    if scipy.sparse.issparse(values):
        return np.asarray(abs(centred(values, centre)).max(axis=1).toarray().ravel(), dtype=np.float64)
    blocks = slices(len(values), _BLOCK_ELEMENTS // values.shape[1])
    return np.concatenate(parallel_map(lambda rows: np.abs(values[rows] - centre).max(axis=1), blocks))


def typical_rows(values: Matrix) -> np.ndarray:
    """A mask of all rows but the few that lie absurdly far from the rest."""
    reach = _reach(values, robust_frame(values)[0])
    limit = _FAR * np.quantile(reach, 0.99, method="lower")
    return reach <= (limit if limit > 0 and len(reach) > 3 else np.inf)


def column_moments(values: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation in float64. A constant column's deviation is exactly zero."""
    n = values.shape[0]
    if scipy.sparse.issparse(values):
        from sklearn.utils.sparsefuncs import mean_variance_axis

        mean, variance = mean_variance_axis(values.astype(np.float64), axis=0)
    else:
        blocks = slices(n, _BLOCK_ELEMENTS // values.shape[1])
        mean = sum(parallel_map(lambda rows: values[rows].sum(axis=0, dtype=np.float64), blocks)) / n
        variance = sum(parallel_map(lambda rows: np.square(values[rows] - mean).sum(axis=0), blocks)) / n
    return mean, np.sqrt(variance) * _varies(values)


def _varies(values: Matrix) -> np.ndarray:
    return dense(values.max(axis=0)).ravel() > dense(values.min(axis=0)).ravel()


def principal_axes(values: Matrix, count: int) -> np.ndarray:
    """(features, count) directions of greatest variance, zero where the data has too few."""
    from sklearn.decomposition import PCA

    axes = np.zeros((values.shape[1], count))
    varies = _varies(values)
    values = values if varies.all() else values[:, varies]
    if min(values.shape) <= count:
        values = dense(values)  # no larger than the features or the axes
    if found := min(count, *values.shape):
        axes[varies, :found] = PCA(found, random_state=0).fit(values).components_.T
    return axes
