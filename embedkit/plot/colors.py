"""From a column of values to colours, the same for figures and pages."""

import colorsys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, islice

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap, is_color_like, to_hex

from embedkit.plot.columns import as_dates, coded, has_order, label, natural_order
from embedkit.plot.view import PaletteLike

PLAIN = "#1f77b4"
REFERENCE = "#d0d0d0"
MISSING = "#8c8c8c"
NOVEL = "#111111"
COLORMAP = "viridis"

_RARE = "#5c5c5c"
_LEVELS = 255  # with one more for missing values, a code fits in a byte
_MOST_INTEGER_CATEGORIES = 40
_LEGEND_ENTRIES = 40
_MOST_LISTED_COLORS = 20  # a colormap with more is a ramp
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


@dataclass
class ClassColors:
    """The colours given out in one picture, so that each means one class in all its panels."""

    given: dict[tuple[str | None, str], str] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)

    def choose(self, name: str | None, labels: list[str], palette: PaletteLike) -> list[str]:
        keys = [_class_of(name, text) for text in labels]
        wanted = _asked_for(palette, labels)
        known = [wanted.get(text) or self.given.get(key) for key, text in zip(keys, labels, strict=True)]
        unused = _unused_colors({*self.taken, *filter(None, known)})
        chosen = [color or next(unused) for color in known]
        self.given.update(zip(keys, chosen, strict=True))
        self.taken.update(chosen)
        return chosen


def category_colors(n: int) -> list[str]:
    return list(islice(_unused_colors(()), n))


def is_categorical(column: pd.Series) -> bool:
    """Whether a column reads as categories rather than as a scale."""
    if column.dtype.kind in "Mm":
        return False
    if column.dtype.kind not in "iuf":
        return column.nunique() <= _LEGEND_ENTRIES or as_dates(column) is None
    distinct = column.dropna().unique()
    return len(distinct) <= _MOST_INTEGER_CATEGORIES and bool(np.all(np.round(distinct) == distinct))


def categories(
    column: pd.Series, name: str | None, classes: ClassColors, palette: PaletteLike = None
) -> tuple[Palette, np.ndarray]:
    """A colour for each of the commonest classes, one for all the rest, and one for missing values."""
    codes, labels = coded(column)
    commonest = np.argsort(-np.bincount(codes[codes >= 0], minlength=len(labels)), kind="stable")
    colored = sorted(commonest[: _LEVELS - 1].tolist())
    if not has_order(column):
        colored.sort(key=lambda code: natural_order(labels[code]))
    rare, missing = len(colored), len(colored) + 1
    slots = np.append(np.full(len(labels), rare), missing)
    slots[colored] = np.arange(len(colored))
    listed = set(commonest[:_LEGEND_ENTRIES].tolist())
    legend = {slot: labels[code] for slot, code in enumerate(colored) if code in listed}
    if (codes < 0).any():
        legend[missing] = "(missing)"
    colors = [*classes.choose(name, labels[colored].tolist(), palette), _RARE, MISSING]
    return Palette(colors, name, legend, unlisted=len(labels) - len(listed)), slots[codes]


def scale(
    column: pd.Series, name: str | None, palette: PaletteLike = None, ends: tuple[str, str] | None = None
) -> tuple[Palette, np.ndarray]:
    times = column if column.dtype.kind == "m" else as_dates(column)
    if times is not None:
        if times.notna().any():
            ends = (str(column[times.idxmin()]), str(column[times.idxmax()]))
        column = (times - times.min()).dt.total_seconds() if ends else pd.Series(np.nan, column.index)
    try:
        values = column.astype("Float64").to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A colour scale needs numbers or dates: {error}") from None
    known = np.isfinite(values)
    low, high = (values[known].min(), values[known].max()) if known.any() else (0.0, 1.0)
    if low == high:
        low, high = low - 0.5 * (abs(low) or 1), high + 0.5 * (abs(high) or 1)
    levels = np.rint((values - low) / (high - low) * (_LEVELS - 1))
    codes = np.where(known, levels, _LEVELS).astype(np.intp)
    return Palette(scale_colors(palette), name, limits=(float(low), float(high)), ends=ends), codes


def scale_colors(palette: PaletteLike = None) -> list[str]:
    if isinstance(palette, Mapping):
        raise ValueError("A colour scale takes a colormap's name or a list of colours as its palette.")
    stops = _listed(COLORMAP if palette is None else palette, _LEVELS)
    ramp = LinearSegmentedColormap.from_list("scale", stops * (2 if len(stops) == 1 else 1))
    return [*map(to_hex, ramp(np.linspace(0, 1, _LEVELS))), MISSING]


def _class_of(name: str | None, text: str) -> tuple[str | None, str]:
    """A word is one class in any column, but cluster 3 is not digit 3."""
    is_word = any(map(str.isalpha, text)) and text.casefold() not in ("true", "false", "yes", "no")
    return None if is_word or name is None else name.removeprefix("predicted_"), text


def _asked_for(palette: PaletteLike, labels: list[str]) -> dict[str, str]:
    if palette is None:
        return {}
    if isinstance(palette, Mapping):
        return dict(zip(map(label, palette), _listed(list(palette.values()), 0), strict=True))
    return dict(zip(labels, _listed(palette, len(labels)), strict=False))


def _listed(palette: PaletteLike, n_from_ramp: int) -> list[str]:
    if isinstance(palette, str) and palette in colormaps:
        ramp = colormaps[palette]
        places = np.arange(ramp.N) if ramp.N <= _MOST_LISTED_COLORS else np.linspace(0, 1, n_from_ramp)
        return [to_hex(color) for color in ramp(places)]
    colors = [] if isinstance(palette, str) or palette is None else list(palette)
    if not colors or not all(map(is_color_like, colors)):
        raise ValueError(
            "palette must be the name of a Matplotlib colormap, a list of colours, "
            f"or a dictionary from labels to colours; got {palette!r}."
        )
    return [to_hex(color) for color in colors]


def _unused_colors(taken: Collection[str]) -> Iterator[str]:
    seen = set(taken)
    for code in count():
        color = _CATEGORY_COLORS[code] if code < len(_CATEGORY_COLORS) else _generated_color(code)
        if color not in seen:
            seen.add(color)
            yield color


def _generated_color(code: int) -> str:
    hue = code * 0.618034 % 1  # golden-ratio steps keep successive hues far apart
    saturation = (0.9, 0.55)[code % 2] - 0.1 * (code * 0.01 % 1)
    return to_hex(colorsys.hsv_to_rgb(hue, saturation, (0.55, 0.9, 0.72)[code % 3]))
