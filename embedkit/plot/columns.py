"""Users' columns as pandas Series, and their values as text."""

import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd

from embedkit.data.labels import on_host
from embedkit.data.types import MatrixLike, VectorLike

_ISO_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d")


def as_series(name: str, values: VectorLike, n_units: int | None = None) -> pd.Series:
    """One value per row, by position. Frames of `n_units` values are laid end to end."""
    if isinstance(values, list | tuple) and len(values) and np.ndim(values[0]) == 1:
        values = np.concatenate([on_host(part) for part in values])
    if not isinstance(values, pd.Series | pd.Categorical | pd.Index | list | tuple):
        values = on_host(values)
        if values.ndim == 0:
            raise ValueError(f"{name} must have one value per row, not only {values.item()!r}.")
        if values.ndim > 1 and values.shape[1:] not in ((1,), (n_units,)):
            raise ValueError(f"{name} must have one value per row, but has shape {values.shape}.")
        values = values.ravel().astype({"S": str, "e": np.float32}.get(values.dtype.char, values.dtype))
    return pd.Series(values).reset_index(drop=True).infer_objects()


def named_columns(table: MatrixLike) -> dict[str, VectorLike]:
    """The columns of a data frame, a dictionary or a dataclass; anything else is one column."""
    if table is None:
        return {}
    if is_dataclass(table):
        return {field.name: getattr(table, field.name) for field in fields(table)}
    if isinstance(table, Mapping):
        return {str(name): values for name, values in table.items()}
    if hasattr(table, "columns"):
        return {str(name): table[name] for name in table.columns}
    return {name_of(table) or "": table}


def name_of(values: VectorLike) -> str | None:
    name = getattr(values, "name", None)
    return None if name is None or name == "" else str(name)


def label(value: object) -> str:
    """A value as text; a whole number has no decimal point, even if a gap made its column float."""
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 1e15:
        return str(int(value))
    return str(value)


def shortened(text: str, length: int) -> str:
    """Without its middle, since long names often differ only at their ends."""
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def coded(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """A code for each cell, -1 where it is missing or blank, and the text of each code.

    Codes follow the order of numbers, dates and declared categories.
    """
    codes, values = column.factorize(sort=has_order(column))
    texts = [text if text.strip() else None for text in map(label, values)]
    merged, labels = pd.factorize(np.array(texts, object))  # 1 and "1" read alike
    return np.append(merged, -1)[codes], labels


def has_order(column: pd.Series) -> bool:
    return bool(column.dtype == "category" or column.dtype.kind in "biufMm")


def natural_order(text: str) -> list[int | str]:
    """A sort key that puts "c2" before "c10"."""
    parts = re.split(r"([0-9]{1,30})", text.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def as_dates(column: pd.Series) -> pd.Series | None:
    """The dates in a column of dates or of ISO 8601 text; None if it holds anything else."""
    if column.dtype.kind == "M":
        return column
    known = column.dropna()
    if has_order(column) or not any(_ISO_DATE.match(str(cell)) for cell in known.head(100)):
        return None
    texts = known.astype(str).str.strip()
    dates = pd.to_datetime(texts[texts != ""], format="ISO8601", utc=True, errors="coerce")
    return None if dates.hasnans else dates.reindex(column.index)
