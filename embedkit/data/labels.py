"""Users' labels, of any kind and with gaps, as arrays and as integer codes."""

from typing import Any

import numpy as np

NOVEL_ABOVE = 0.99  # the novelty past which a row is called novel, as 1% of ordinary rows are


def on_host(values: Any) -> np.ndarray:
    """A tensor, series or list as an array."""
    if hasattr(type(values), "detach"):  # a tensor; plots come here too, and must not import torch
        narrow = values.is_floating_point() and values.element_size() < 4  # numpy has no bfloat16
        values = (values.float() if narrow else values).numpy(force=True)
    array = np.asarray(values)
    # numpy would turn the NaN in a list of text into the text "nan".
    typed_as_text = array.dtype.kind == "U" and isinstance(values, list | tuple)
    if typed_as_text and not all(isinstance(value, str) for value in values):
        return np.array(values, dtype=object)
    return array


def _is_missing(label: Any) -> bool:
    # NaN differs from itself, and pandas' NA answers a comparison with NA.
    return label is None or str(label == label) != "True"


def label_codes(values: np.ndarray) -> np.ndarray:
    """An integer per label that is equal where the labels are, and -1 where they are missing."""
    if values.dtype != object:
        return np.where(values == values, np.unique(values, return_inverse=True)[1], -1)
    known = {label: -1 if _is_missing(label) else code for code, label in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(known.__getitem__, values), np.int64, len(values))


def group_codes(groups: Any, n_rows: int) -> np.ndarray | None:
    """A user's `groups` as an integer for each of the rows."""
    if groups is None:
        return None
    labels = on_host(groups)
    if labels.shape != (n_rows,):
        raise ValueError(f"groups needs one label for each of the {n_rows} rows; got shape {labels.shape}.")
    codes = label_codes(labels)
    if codes.min() < 0:
        raise ValueError(f"groups has no label at row {codes.argmin()}, counting from 0.")
    if codes.min() == codes.max():
        raise ValueError("groups needs at least two different labels, since each is held out in turn.")
    return codes.astype(np.int32)
