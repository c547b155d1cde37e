"""Streams: reading items of any form, setting bad rows aside, and watching for drift."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse
from torch import Tensor

from embedkit.data.labels import on_host
from embedkit.data.matrices import dense
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, MatrixLike, Output, is_sparse
from embedkit.data.validation import select_columns

_LEAST_DRIFT = 0.05
_TAIL = 0.1  # the share of ordinary rows with a novelty above 0.9
_STANDARD_ERRORS = 4.5  # a stream has many windows, each of which could raise a false alarm
_FEWEST_ROWS = 50


@dataclass(frozen=True, eq=False)
class StreamBatch:
    """The result for one item of a stream. For a single row, the fields lack their first axis.

    Attributes
    ----------
    embedding : array of shape (m, n_components)
        The coordinates; NaN for a bad row.
    novelty, score : array of shape (m,)
        As in `Placement`; NaN for a bad row.
    bad : ndarray of bool, shape (m,)
        Which rows could not be used.
    errors : dict of int to str
        What was wrong with each bad row, by its number in the whole stream, counting from 0.
    drift : float
        A low estimate of the share of recent rows that are unlike the training rows; NaN at first.
    drifted : bool
        Whether `drift` is above 0.05 and more than chance explains.
    """

    embedding: Output
    novelty: Output
    bad: np.ndarray
    errors: dict[int, str]
    drift: float
    drifted: bool
    score: Output = field(default=None, kw_only=True)


class Drift:
    """A tenth of ordinary rows have a novelty above 0.9. Drift is the excess over that in a window."""

    def __init__(self, window: int) -> None:
        self._window, self._recent = window, np.empty(0, np.float32)

    def update(self, novelty: np.ndarray, n_calibration: int) -> tuple[float, bool]:
        judged = novelty[~np.isnan(novelty)]  # a row of nothing but gaps is no sign that all is well
        self._recent = np.concatenate([self._recent, judged[-self._window :]])[-self._window :]
        n = len(self._recent)
        if n < min(self._window, _FEWEST_ROWS):
            return math.nan, False
        drift = max(0.0, (int(np.count_nonzero(self._recent > 1 - _TAIL)) / n - _TAIL) / (1 - _TAIL))
        error = math.sqrt(_TAIL / (1 - _TAIL) * (1 / n + 1 / n_calibration))  # calibration has errors too
        return drift, drift > max(_LEAST_DRIFT, _STANDARD_ERRORS * error)


def is_row(item: MatrixLike) -> bool:
    """Whether an item is a single row, good or bad, rather than a batch."""
    if hasattr(item, "shape"):
        return len(item.shape) < 2
    if isinstance(item, list | tuple):
        return len(item) > 0 and not any(_has_cells(part) for part in item)
    return True


def _has_cells(item: object) -> bool:
    return isinstance(item, list | tuple | Mapping) or len(getattr(item, "shape", ())) > 0


def read_item(item: MatrixLike, space: InputSpace, gaps: bool = False) -> tuple[Matrix, dict[int, str]]:
    """An item's rows, and what is wrong with each bad one by position. A bad row's values mean nothing."""
    rows = [item] if is_row(item) else item
    values, errors = _read_rows(rows, space) if isinstance(rows, list | tuple) else _read_table(rows, space)
    usable = (lambda cells: ~np.isinf(cells)) if gaps else np.isfinite
    finite = usable(values.data if is_sparse(values) else values)
    if finite.all():
        return values, errors
    faulty = scipy.sparse.coo_array(values).row[~finite] if is_sparse(values) else np.nonzero(~finite)[0]
    for row in np.unique(faulty).tolist():
        cells = dense(values[row : row + 1])[0]
        column = int(usable(cells).argmin())
        name = repr(space.columns[column]) if space.columns else column
        errors[row] = f"column {name} is {'missing or NaN' if np.isnan(cells[column]) else 'infinite'}"
    return values, dict(sorted(errors.items()))


def _read_table(table: MatrixLike, space: InputSpace) -> tuple[Matrix, dict[int, str]]:
    """A failing table is halved until the rows at fault stand alone."""
    try:
        return space.check(table, finite=False), {}
    except (ValueError, TypeError) as error:
        n = table.shape[0]
        rows: MatrixLike = table.iloc if hasattr(table, "iloc") else table
        if n <= 1 or is_sparse(table) or _has_wrong_columns(table, space):
            return np.zeros((n, space.n_features)), dict.fromkeys(range(n), str(error))
        if isinstance(table, np.ndarray):
            return _read_rows(table, space)
    (first, errors), (second, later) = (_read_table(half, space) for half in (rows[: n // 2], rows[n // 2 :]))
    return np.concatenate([first, second]), errors | {n // 2 + row: why for row, why in later.items()}


def _has_wrong_columns(table: MatrixLike, space: InputSpace) -> bool:
    try:
        return bool(select_columns(table, space.columns).shape[1] != space.n_features)
    except ValueError:
        return True


def _read_rows(rows: MatrixLike, space: InputSpace) -> tuple[np.ndarray, dict[int, str]]:
    values, errors = np.zeros((len(rows), space.n_features)), {}
    for position, row in enumerate(rows):
        try:
            values[position] = _cells(row, space)
        except (ValueError, TypeError, OverflowError) as error:
            errors[position] = str(error)
    return values, errors


def _cells(row: MatrixLike, space: InputSpace) -> np.ndarray:
    if space.columns and hasattr(row, "_asdict") and set(space.columns) & set(row._fields):
        row = row._asdict()
    if hasattr(row, "keys"):
        if space.columns and any(isinstance(key, str) for key in row.keys()):  # noqa: SIM118 (a Series)
            if missing := [name for name in space.columns if name not in row]:
                raise ValueError(f"it lacks the columns {', '.join(map(repr, missing[:10]))}")
            row = [row[name] for name in space.columns]
        elif isinstance(row, Mapping):
            raise ValueError("its columns cannot be matched by name: fit the model on a data frame")
    if isinstance(row, Tensor):
        row = on_host(row)
    elif np.ma.isMaskedArray(row):
        row = np.ma.filled(row.astype(np.float64), np.nan)
    if np.iscomplexobj(row):
        raise ValueError("it holds complex numbers")
    cells = np.asarray(dense(row), np.float64)
    if cells.shape != (space.n_features,):
        found = f"{len(cells)} values" if cells.ndim == 1 else f"the shape {cells.shape}"
        raise ValueError(f"it has {found}, but the model expects {space.n_features} features")
    return cells
