"""The one place where users' arrays are checked, and results take their input's form.

It imports torch only for a tensor, so that plots can use it.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from embedkit.data.types import Matrix, MatrixLike, Output, VectorLike, is_sparse

if TYPE_CHECKING:
    import torch


def is_tensor(X: object) -> TypeGuard[torch.Tensor]:
    return isinstance(X, getattr(sys.modules.get("torch"), "Tensor", ()))


def column_names(X: MatrixLike) -> tuple[str, ...] | None:
    """A data frame's column names, if they are all text."""
    names = getattr(X, "columns", None)
    if names is None or not all(isinstance(name, str) for name in names):
        return None
    return tuple(map(str, names))


def with_column_names(values: Matrix, names: Sequence[str] | None) -> MatrixLike:
    """The rows with a `columns` attribute, from which estimators learn names as from a data frame."""
    if not names:
        return values
    named: MatrixLike = values if is_sparse(values) else values.view(_NamedArray)
    named.columns = names
    return named


class _NamedArray(np.ndarray):
    columns: Sequence[str]


def device_of(X: MatrixLike) -> torch.device | None:
    """Where a tensor lies; None for anything else."""
    return X.device if is_tensor(X) else None


def like_input(result: torch.Tensor | np.ndarray, X: MatrixLike) -> Output:
    """A tensor on the input's device if the input was a tensor, else an array."""
    if is_tensor(X):
        import torch

        tensor = torch.as_tensor(result)
        too_wide = X.device.type == "mps" and tensor.dtype == torch.float64  # Apple's GPUs have no float64
        return (tensor.float() if too_wide else tensor).to(X.device)
    return result.cpu().numpy() if is_tensor(result) else result


def as_matrix(
    X: MatrixLike, *, min_rows: int = 0, name: str = "X", finite: bool = True, gaps: bool = False
) -> Matrix:
    """Any two-dimensional numeric input as a `Matrix`, copied only if its type or layout demands it.

    With `gaps` it may hold NaN, and without `finite` infinity too.
    """
    names = column_names(X)
    if not (type(X) is np.ndarray and X.ndim == 2 and X.shape[1] and X.dtype in (np.float32, np.float64)):
        try:
            X = _convert(X, name)
        except (ValueError, TypeError) as error:
            if others := [column for column in names or () if not _holds_numbers(X[column])]:
                raise ValueError(f"{name} has columns that are not numbers: {_some(others)}.") from error
            raise
    if X.shape[0] < min_rows:
        raise ValueError(f"{name} has {X.shape[0]} sample(s), but at least {min_rows} rows are needed.")
    if finite:
        _require_finite(X, name, names, gaps)
    return X


def _holds_numbers(column: VectorLike) -> bool:
    values = np.asarray(column)
    return values.dtype.kind not in "mMSU" and not any(isinstance(value, str) for value in values.flat)


def _convert(X: MatrixLike, name: str) -> Matrix:
    if hasattr(type(X), "obs_names"):  # NumPy would take it for a sequence, and walk through it for minutes
        raise ValueError(
            f"{name} is an AnnData. Use embed or map_query from embedkit.io.anndata, which choose its genes "
            "and repeat the reference's preprocessing, or pass one of its matrices, such as adata.X."
        )
    if getattr(X, "ndim", None) == 1 and len(X) and np.ndim(next(iter(X))) == 1:  # a series of vectors
        X = list(X)
    if is_tensor(X):
        X = _from_tensor(X.detach().cpu())
    elif isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    X = check_array(
        X,
        accept_sparse="csr",
        dtype="numeric",
        ensure_all_finite=False,
        ensure_min_samples=0,
        input_name=name,
    )
    if X.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations. Convert them to numbers first.")
    # Wide integers keep their digits until they have been centred.
    X = X.astype(np.float32 if np.can_cast(X.dtype, np.float32) else np.float64, copy=False)
    if is_sparse(X):
        X = scipy.sparse.csr_array(X, copy=True)
        X.sum_duplicates()
        return X
    return np.asarray(X)


def _from_tensor(X: torch.Tensor) -> MatrixLike:
    import torch

    if X.is_floating_point() and X.dtype != torch.float64:
        X = X.float()
    if X.layout == torch.strided:
        return X.numpy()
    X = X.to_sparse_coo().coalesce()
    return scipy.sparse.coo_array((X.values().numpy(), tuple(X.indices().numpy())), shape=X.shape)


def _require_finite(X: Matrix, name: str, names: Sequence[str] | None, gaps: bool) -> None:
    cells = X.data if is_sparse(X) else X
    finite = ~np.isinf(cells) if gaps else np.isfinite(cells)
    if finite.all():
        return
    first = int(finite.argmin())
    if is_sparse(X):
        row, column = int(np.searchsorted(X.indptr, first, side="right")) - 1, int(X.indices[first])
    else:
        row, column = divmod(first, X.shape[1])
    kind = "NaN" if np.isnan(X[row, column]) else "infinity"
    label = f"{column} ({names[column]!r})" if names else column
    option = (
        ", or let the estimator fill gaps with missing='fill'" if kind == "NaN" and name[-1] == "X" else ""
    )
    raise ValueError(
        f"{name} contains {kind}, first at row {row}, column {label}, counting from 0. "
        f"Fill in or drop such rows{option}."
    )


def select_columns(X: MatrixLike, wanted: tuple[str, ...] | None) -> MatrixLike:
    """A data frame's columns in the order of `wanted`. Input without names is left as it is."""
    names = column_names(X)
    if wanted is None or names is None or names == wanted:
        return X
    counts = Counter(names)
    if missing := [name for name in wanted if name not in counts]:
        raise ValueError(f"X lacks {len(missing)} of the fitted columns: {_some(missing)}.")
    if repeated := [
        name for name, count in (counts | Counter(wanted)).items() if count > 1 and name in wanted
    ]:
        raise ValueError(f"Columns cannot be matched by name, as these names repeat: {_some(repeated)}.")
    return X[list(wanted)]


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (", ..." if len(names) > 10 else "")
