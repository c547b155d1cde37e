"""The types that the layers share. `Any` belongs only in kernels and in the types of users' own input."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from scipy.sparse import csr_array, issparse

Matrix: TypeAlias = np.ndarray | csr_array
"""Checked rows: a float32 or float64 array, or a CSR array. It may be the caller's own memory."""

MatrixLike: TypeAlias = Any
"""A user's rows before they are checked: an array, list, data frame, tensor, sparse matrix or Dask object."""

VectorLike: TypeAlias = Any
"""A user's labels, ids, times or groups: an array, list, series or tensor with an entry for each row."""

Output: TypeAlias = Any
"""A result in the form of the user's input: an array, a tensor or a Dask object."""

Metric: TypeAlias = str | Callable[..., float]
MetricParams: TypeAlias = dict[str, Any] | None
RandomState: TypeAlias = int | np.random.Generator | np.random.RandomState | None


def is_sparse(values: object) -> TypeGuard[csr_array]:
    return type(values) is not np.ndarray and bool(issparse(values))
