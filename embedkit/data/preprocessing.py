"""From a user's rows to features: fitted once, then applied to new rows alike."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from embedkit.core.arguments import check_choice, check_integer
from embedkit.core.modelfile.codec import storable
from embedkit.core.threads import parallel_map, slices
from embedkit.data.matrices import (
    BLOCK_ELEMENTS,
    bounded,
    centred,
    column_moments,
    dense,
    mostly_filled,
    principal_axes,
    typical_rows,
    unit_for,
)
from embedkit.data.types import Matrix, MatrixLike, Metric, is_sparse
from embedkit.data.validation import as_matrix, column_names, select_columns


@storable("preprocessing")
@dataclass
class InputSpace:
    """The columns that a model expects, and the map `(x - shift) * factor @ axes` to its features."""

    n_features: int
    columns: tuple[str, ...] | None = None
    shift: np.ndarray | None = None  # (n_features,) float64
    factor: np.ndarray | None = None  # (n_features,) float64; None when rows are used as they are
    axes: np.ndarray | None = None  # (n_features, pca) float64

    def check_stored(self) -> None:
        d, shapes = self.n_features, [getattr(part, "shape", None) for part in (self.shift, self.factor)]
        if shapes not in ([None, None], [(d,), (d,)]) or (self.axes is not None and len(self.axes) != d):
            raise ValueError("the preprocessing does not match its columns")

    @classmethod
    def fit(
        cls,
        X: MatrixLike,
        *,
        scale: bool = False,
        pca: int | None = None,
        metric: Metric = "euclidean",
        min_rows: int = 2,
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
        self.shift = mean * mostly_filled(values) if is_sparse(values) else mean
        if pca and pca < self.n_features:
            self.axes = principal_axes(self.apply(values), pca)
            self.shift = mean

    @property
    def width(self) -> int:
        """The number of features that a row becomes."""
        return self.n_features if self.axes is None else self.axes.shape[1]

    def matrix(self) -> np.ndarray:
        """(n_features, width): `factor` and `axes` in one."""
        assert self.factor is not None
        return np.diag(self.factor) if self.axes is None else self.factor[:, None] * self.axes

    def check(
        self, X: MatrixLike, *, owner: str = "the model", finite: bool = True, gaps: bool = False
    ) -> Matrix:
        """New rows as a matrix of the fitted columns, matched by name where both sides have names."""
        if isinstance(X, list | tuple) and len(X) == 0:
            return np.empty((0, self.n_features), np.float32)
        values = as_matrix(select_columns(X, self.columns), finite=finite, gaps=gaps)
        if values.shape[1] != self.n_features:
            expected = f"{owner} is expecting {self.n_features} features as input"
            raise ValueError(f"X has {values.shape[1]} features, but {expected}.")
        return values

    def apply(self, values: Matrix) -> Matrix:
        """The features of checked rows: float32, or the rows themselves when there is no preprocessing."""
        shift, factor = self.shift, self.factor
        if shift is None or factor is None:
            return values
        if is_sparse(values) and self.axes is None:
            return scipy.sparse.csr_array(centred(values, shift) * factor, dtype=np.float32)
        features = np.empty((values.shape[0], self.width), np.float32)

        # float64 throughout, so that a row rounds to the same features alone and in a batch.
        def fill(rows: slice) -> None:
            part = values[rows]
            if is_sparse(part) and self.axes is not None:
                block = part.multiply(factor) @ self.axes - (shift * factor) @ self.axes
            else:
                block = (dense(part) - shift) * factor
                block = block if self.axes is None else block @ self.axes
            features[rows] = bounded(block)

        block_width = self.width if is_sparse(values) else self.n_features
        parallel_map(fill, slices(values.shape[0], BLOCK_ELEMENTS // block_width))
        return features

    def left_out(self, values: Matrix, features: np.ndarray) -> np.ndarray:
        """The squared length that `axes` take from each row, given its features."""
        assert self.shift is not None and self.factor is not None
        if is_sparse(values):
            centre = self.shift * mostly_filled(values)  # a large offset must go before it is squared
            rows = scipy.sparse.csr_array(centred(values, centre)).multiply(self.factor)
            offset = (self.shift - centre) * self.factor
            lengths = rows.power(2).sum(axis=1) - 2 * (rows @ offset) + offset @ offset
        else:
            rows = (values - self.shift) * self.factor
            lengths = np.einsum("ij,ij->i", rows, rows)
        return np.asarray(lengths - np.square(features, dtype=np.float64).sum(axis=1))

    def points(self, values: Matrix) -> np.ndarray:
        """The dense features of checked rows, then the length that any `axes` leave out."""
        if self.axes is None:
            return dense(self.apply(dense(values)))
        features = dense(self.apply(values))
        left_out = np.sqrt(self.left_out(values, features).clip(0, 1e30))
        return np.column_stack([features, left_out.astype(np.float32)])

    def transform(self, X: MatrixLike) -> Matrix:
        """The features of a user's new rows."""
        return self.apply(self.check(X))
