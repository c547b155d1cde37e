"""Arrays, columns and matrices as JSON, for shared/unpack.js."""

import base64
from typing import TypeAlias

import numpy as np
import pandas as pd

from embedkit.data.types import Matrix, is_sparse
from embedkit.plot.columns import coded, has_order
from embedkit.plot.scenes.scene import Coloring

Json: TypeAlias = dict[str, object]

_LARGEST_EXACT_INTEGER = 2**53


def packed(values: np.ndarray, dtype: str) -> Json:
    little_endian = values.astype(np.dtype(dtype).newbyteorder("<"))
    return {"dtype": dtype, "base64": base64.b64encode(little_endian.tobytes()).decode()}


def packed_codes(codes: np.ndarray) -> Json:
    return packed(codes, np.min_scalar_type(codes.max(initial=0)).name)


def packed_numbers(values: np.ndarray) -> Json:
    """In the narrowest type that loses nothing."""
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in ("uint8", "float32"):
            if np.array_equal(values.astype(dtype), values, equal_nan=True):
                return packed(values, dtype)
    return packed(values, "float64")


def cells(column: pd.Series) -> Json:
    """Numbers, or codes into a list of texts. Ids too long for JavaScript's numbers are text."""
    kind = column.dtype.kind
    if kind == "f" or (kind in "iu" and not (column.abs() > _LARGEST_EXACT_INTEGER).any()):
        return {"numbers": packed_numbers(column.to_numpy(np.float64, na_value=np.nan))}
    codes, labels = coded(column)
    return text_cells(codes + 1, ["", *labels], has_order(column))


def text_cells(codes: np.ndarray, labels: list[str], in_order: bool) -> Json:
    return {"codes": packed_codes(codes), "labels": labels, "inOrder": in_order}


def coloring(colored: Coloring) -> Json:
    return {**vars(colored.palette), "codes": packed_codes(colored.codes)}


def matrix(values: Matrix) -> Json:
    if not is_sparse(values):
        return {"count": values.shape[0], "values": packed_numbers(np.asarray(values))}
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    structure = {"starts": packed_codes(values.indptr), "columns": packed_codes(values.indices)}
    return {"count": values.shape[0], "values": packed_numbers(values.data), **structure}
