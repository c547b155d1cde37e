"""Which columns set some rows apart from others. Plots use this too, so it imports no torch."""

from collections.abc import Sequence

import numpy as np
import sklearn

from embedkit.data.labels import on_host
from embedkit.data.types import Matrix, MatrixLike, VectorLike, is_sparse
from embedkit.data.validation import as_matrix, column_names, select_columns

_LARGEST_EFFECT = 100.0  # of a column that is constant on both sides
_ROUNDING = 1e-12  # means that differ by a smaller share of their size are equal
_BLOCK_ELEMENTS = 1 << 22
_PRINTED_ROWS = 10


class Explanation(dict[str, np.ndarray]):
    """The table that `explain` returns: a dictionary of equally long arrays, largest effect first.

    `pandas.DataFrame(table)` and `polars.DataFrame(table)` take it as it is. Its keys are:

    - `column`: the column's name, or its position where the columns have no names;
    - `direction`: "higher", "lower" or "same", for the chosen rows;
    - `effect`: the difference of the means over the root of the mean of both variances (Cohen's d);
    - `mean`, `mean_against`: the two means, in the column's own units.
    """

    def summary(self, count: int = 3) -> str:
        """The leading columns in a few words, such as "pressure higher, flow lower"."""
        leading = zip(self["column"][:count], self["direction"][:count], strict=True)
        return ", ".join(
            f"{name if isinstance(name, str) else f'column {name}'} {direction}"
            for name, direction in leading
            if direction != "same"
        )

    def __repr__(self) -> str:
        cells = [
            [
                name,
                *(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in values[:_PRINTED_ROWS]),
            ]
            for name, values in self.items()
        ]
        aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
        lines = ["  ".join(row) for row in zip(*aligned, strict=True)]
        hidden = len(self["column"]) - _PRINTED_ROWS
        return "\n".join([*lines, f"and {hidden:,} more columns"] if hidden > 0 else lines)


def explain(
    X: MatrixLike, rows: VectorLike, against: VectorLike = None, *, names: Sequence[str] | None = None
) -> Explanation:
    """Tell which columns set a group, a cluster or any other selection of rows apart.

    Parameters
    ----------
    X : array, data frame, tensor, sparse matrix or AnnData of shape (n, n_features)
        Missing values are skipped. A sparse matrix stays sparse.
    rows : array of bool of shape (n,), array of int, or slice
        The rows to explain, as a mask or by position.
    against : like `rows`, or a matrix of shape (m, n_features), default=None
        What to compare them with: some rows of X, or another matrix such as a map's reference rows.
        By default, all other rows of X.
    names : list of str, default=None
        The columns' names. By default a data frame's own, or an AnnData's `var_names`.

    Returns
    -------
    Explanation
        A table of `column`, `direction`, `effect`, `mean` and `mean_against`, largest effect first.
        It describes, and is no test: rows that were chosen for lying together always differ from the rest.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> X[:50, 1] -= 4
    >>> explain(X, np.arange(50), names=["speed", "flow", "heat"]).summary(1)
    'flow lower'
    """
    values, own_names = _named_matrix(X, None, "X")
    n, width = values.shape
    if names is not None and len(names) != width:
        raise ValueError(f"names has {len(names)} entries, but X has {width} columns.")
    chosen = _mask(rows, n, "rows")
    if len(getattr(against, "shape", None) or np.shape(against)) == 2:
        others = _named_matrix(against, own_names, "against")[0]
        if others.shape[1] != width:
            raise ValueError(f"against has {others.shape[1]} columns, but X has {width}.")
        compared = np.ones(others.shape[0], bool)
    else:
        others, compared = values, ~chosen if against is None else _mask(against, n, "against") & ~chosen
    if not compared.any():
        raise ValueError("No other rows are left to compare the chosen rows with.")

    mean, variance = _moments(values, chosen)
    other_mean, other_variance = _moments(others, compared)
    gap = mean - other_mean
    gap[~(np.abs(gap) > _ROUNDING * np.abs(mean))] = 0  # also where a side has no value
    spread = np.maximum(np.sqrt((variance + other_variance) / 2), np.abs(gap) / _LARGEST_EFFECT)
    effect = np.divide(gap, spread, out=np.zeros(width), where=gap != 0)
    labels = own_names if names is None else list(names)
    table = {
        "column": np.arange(width) if labels is None else np.array(labels, object),
        "direction": np.select([gap > 0, gap < 0], ["higher", "lower"], "same"),
        "effect": effect,
        "mean": mean,
        "mean_against": other_mean,
    }
    order = np.argsort(-np.abs(effect), kind="stable")
    return Explanation({name: column[order] for name, column in table.items()})


def _named_matrix(
    X: MatrixLike, wanted: tuple[str, ...] | None, name: str
) -> tuple[Matrix, tuple[str, ...] | None]:
    if hasattr(type(X), "var_names"):
        if wanted is not None and not set(wanted) <= set(X.var_names):
            raise ValueError(f"{name} lacks some of the genes of X. Select the shared ones in both.")
        cells = X if wanted in (None, tuple(X.var_names)) else X[:, list(wanted or ())]
        return as_matrix(cells.to_memory().X, name=name, finite=False), tuple(cells.var_names)
    return as_matrix(select_columns(X, wanted), name=name, finite=False), column_names(X)


def _mask(rows: VectorLike, n: int, name: str) -> np.ndarray:
    picked = np.arange(n)[rows] if isinstance(rows, slice) else np.atleast_1d(on_host(rows))
    if picked.dtype == bool:
        if picked.shape != (n,):
            raise ValueError(f"{name} is a mask of shape {picked.shape}, but X has {n:,} rows.")
        picked = np.flatnonzero(picked)
    if picked.size == 0:
        raise ValueError(f"{name} selects no row.")
    is_position = picked.ndim == 1 and picked.dtype.kind in "iu" and picked.min() >= 0 and picked.max() < n
    if not is_position or len(np.unique(picked)) < len(picked):
        raise ValueError(
            f"{name} must be a mask of booleans, or distinct positions from 0 to {n - 1}. "
            "To choose rows by label, compare first: labels == 3."
        )
    return np.bincount(picked.astype(np.intp), minlength=n) > 0


def _moments(values: Matrix, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance over the masked rows; NaN where it has no value there."""
    size = values.nnz if is_sparse(values) else values.size
    rows = np.flatnonzero(mask)
    step = max(1, _BLOCK_ELEMENTS * len(mask) // max(size, 1))
    counts, means, variances = [], [], []
    for start in range(0, len(rows), step):
        with np.errstate(invalid="ignore", divide="ignore"):
            block = sklearn.preprocessing.StandardScaler(with_mean=False).fit(
                values[rows[start : start + step]].astype(np.float64)
            )
        counts.append(np.broadcast_to(block.n_samples_seen_, block.mean_.shape))
        means.append(np.nan_to_num(block.mean_))
        variances.append(np.nan_to_num(block.var_))
    # Blocks are pooled here, since `partial_fit` loses a column for good if one block has no value in it.
    with np.errstate(invalid="ignore"):
        shares = np.array(counts) / np.sum(counts, axis=0)
    mean = (shares * means).sum(axis=0)
    return mean, (shares * (np.array(variances) + np.square(means - mean))).sum(axis=0)
