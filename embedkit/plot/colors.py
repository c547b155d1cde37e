"""From a column of values to colours, the same for figures and pages."""

import colorsys
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

PLAIN = "#1f77b4"
REFERENCE = "#d0d0d0"
MISSING = "#8c8c8c"
NOVEL = "#111111"
COLORMAP = "viridis"

_LEVELS = 255
_MOST_INTEGER_CATEGORIES = 40
_LEGEND_ENTRIES = 40
# Matplotlib's tab20, strong colours first, with its greys replaced: grey means reference or missing.
_CATEGORY_COLORS = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#1b2a6b", "#bcbd22"),
    *("#17becf", "#aec7e8", "#ffbb78", "#98df8a", "#ff9896", "#c5b0d5", "#c49c94", "#f7b6d2", "#00695c"),
    *("#dbdb8d", "#9edae5"),
)


@dataclass(frozen=True, eq=False)
class Palette:
    """Colours that points index by code. The last is for missing values."""

    colors: list[str]
    name: str | None = None
    legend: dict[int, str] | None = None  # categories: code -> label
    unlisted: int = 0  # rare categories that the legend leaves out
    limits: tuple[float, float] | None = None  # a scale: the values of its first and last colour
    ends: tuple[str, str] | None = None  # a scale of times: how its limits read


def is_categorical(column: pd.Series) -> bool:
    """Whether a column reads as categories rather than as a scale."""
    if column.dtype.kind not in "iuf":
        return column.dtype.kind != "M"
    distinct = column.dropna().unique()
    return len(distinct) <= _MOST_INTEGER_CATEGORIES and bool(np.all(np.round(distinct) == distinct))


def label(value: object) -> str:
    """A value as text; a whole number has no decimal point, even if a gap made its column float."""
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 1e15:
        return str(int(value))
    return str(value)


def categories(column: pd.Series, name: str | None) -> tuple[Palette, np.ndarray]:
    codes, values = column.factorize(sort=column.dtype == "category" or column.dtype.kind in "biufM")
    labels = [label(value) for value in values]
    codes = np.where(codes < 0, len(labels), codes)
    if column.dtype != "category" and column.dtype.kind == "O":
        order = sorted(range(len(labels)), key=lambda code: _natural(labels[code]))
        labels = [labels[code] for code in order]
        codes = np.argsort([*order, len(labels)])[codes]
    counts = np.bincount(codes, minlength=len(labels) + 1)
    listed = np.sort(np.argsort(-counts[:-1], kind="stable")[:_LEGEND_ENTRIES])
    legend = {int(code): labels[code] for code in listed}
    if counts[-1]:
        legend[len(labels)] = "(missing)"
    colors = [*map(_category_color, range(len(labels))), MISSING]
    return Palette(colors, name, legend, unlisted=len(labels) - len(listed)), codes


def scale(
    column: pd.Series, name: str | None, ends: tuple[str, str] | None = None
) -> tuple[Palette, np.ndarray]:
    if column.dtype.kind == "M":
        ends = (str(column.min()), str(column.max()))
        column = (column - column.min()).dt.total_seconds()
    try:
        values = column.astype("Float64").to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A colour scale needs numbers or dates: {error}") from None
    known = np.isfinite(values)
    low, high = (values[known].min(), values[known].max()) if known.any() else (0.0, 1.0)
    if low == high:
        low, high = low - 0.5 * (abs(low) or 1), high + 0.5 * (abs(high) or 1)
    levels = np.rint((values - low) / (high - low) * (_LEVELS - 1))
    colors = [*map(to_hex, colormaps[COLORMAP](np.linspace(0, 1, _LEVELS))), MISSING]
    codes = np.where(known, levels, _LEVELS).astype(np.intp)
    return Palette(colors, name, limits=(float(low), float(high)), ends=ends), codes


def _natural(text: str) -> list[int | str]:
    """A sort key that puts "c2" before "c10"."""
    parts = re.split(r"([0-9]{1,30})", text.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _category_color(code: int) -> str:
    if code < len(_CATEGORY_COLORS):
        return _CATEGORY_COLORS[code]
    hue = code * 0.618034 % 1  # golden-ratio steps keep successive hues far apart
    return to_hex(colorsys.hsv_to_rgb(hue, (0.9, 0.55)[code % 2], (0.55, 0.9, 0.72)[code % 3]))
