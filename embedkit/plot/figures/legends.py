"""Legends, colour bars and other text on Matplotlib axes."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.lines import Line2D

from embedkit.plot import colors
from embedkit.plot.columns import shortened
from embedkit.plot.scenes.scene import Scene

Style = dict[str, Any]  # Matplotlib's keyword arguments

# Without these, Matplotlib would typeset a label such as "$x$" as mathematics.
LITERAL: Style = {"parse_math": False, "usetex": False}
INK = "#333333"

_DOT: Style = {"marker": "o", "linestyle": ""}
_LINE_LENGTH = 40
_LONGEST_LABEL = 150
_LEGEND_ROWS = 21


def printable(text: object, width: int) -> str:
    """Wrapped text without the control characters that have no glyph and would corrupt an SVG file."""
    lines = ["".join(char if char.isprintable() else " " for char in line) for line in str(text).splitlines()]
    return "\n".join(textwrap.fill(line, width) for line in lines)


def draw_legend(ax: Axes, scene: Scene, with_colors: bool) -> None:
    """The legend or colour bar. A legend without categories goes under the map."""
    palette = scene.coloring.palette
    classes = _class_entries(palette) if with_colors else []
    entries = classes + _mark_entries(scene)
    if classes:
        _legend_beside(ax, entries, palette.name)
    elif entries:
        _legend(
            ax, entries, None, {"loc": "lower center", "bbox_to_anchor": (0.5, -0.05), "ncols": len(entries)}
        )
    if palette.limits and with_colors:
        _color_bar(ax, palette, palette.limits)


def draw_class_legend(ax: Axes, palette: colors.Palette) -> None:
    _legend_beside(ax, _class_entries(palette), palette.name)


def legend_inches(palette: colors.Palette) -> float:
    """Room for the legend or colour bar, so that it does not squeeze the map."""
    if not palette.legend:
        return 1.0 if palette.limits else 0.0
    labels = palette.legend.values()
    return (0.5 + 0.075 * min(_LINE_LENGTH, max(12, *map(len, labels)))) * (1 + len(labels) // _LEGEND_ROWS)


def _class_entries(palette: colors.Palette) -> list[tuple[str, Style]]:
    entries = [(label, {"color": palette.colors[code]}) for code, label in (palette.legend or {}).items()]
    return entries + ([(f"and {palette.unlisted:,} rarer", {"color": "none"})] if palette.unlisted else [])


def _mark_entries(scene: Scene) -> list[tuple[str, Style]]:
    entries: list[tuple[str, Style]] = []
    palette = scene.coloring.palette
    if palette.limits and (scene.coloring.codes == len(palette.colors) - 1).any():
        entries.append(("(missing)", {"color": colors.MISSING}))
    if len(scene.reference_points):
        entries.append(("reference", {"color": colors.REFERENCE}))
    if scene.novelty is not None:
        entries.append((f"novel ({scene.novel.sum():,})", {"color": colors.NOVEL, "markerfacecolor": "none"}))
    if scene.timeline is not None and scene.timeline.n_frames > 1:
        entries.append(("later", {"color": INK, "marker": ">", "markersize": 5}))
        entries.append(("last reading", {"color": INK, "markerfacecolor": colors.MISSING}))
    return entries


def _legend_beside(ax: Axes, entries: list[tuple[str, Style]], title: str | None) -> None:
    place = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "ncols": -(-len(entries) // _LEGEND_ROWS)}
    _legend(ax, entries, title, place)


def _legend(ax: Axes, entries: list[tuple[str, Style]], title: str | None, place: Style) -> None:
    handles = [Line2D([], [], **_DOT | style) for _, style in entries]
    spacing: Style = {"handletextpad": 0.1, "columnspacing": 0.6, "borderaxespad": 0}
    # Labels are set afterwards, because Matplotlib drops those that start with an underscore.
    legend = ax.legend(handles, ["-"] * len(handles), frameon=False, fontsize=9, **spacing, **place)
    for text, (label, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=printable(shortened(label, _LONGEST_LABEL), _LINE_LENGTH), **LITERAL)
    if title:
        legend.set_title(printable(title, _LINE_LENGTH))
        legend.get_title().set(**LITERAL)


def _color_bar(ax: Axes, palette: colors.Palette, limits: tuple[float, float]) -> None:
    ramp = ScalarMappable(Normalize(*limits), ListedColormap(palette.colors[:-1]))
    bar = ax.figure.colorbar(ramp, cax=ax.inset_axes((1.02, 0.2, 0.03, 0.6)))
    bar.outline.set_visible(False)
    bar.ax.tick_params(labelsize=9)
    bar.set_label(printable(palette.name or "", _LINE_LENGTH), **LITERAL)
    if palette.ends:
        bar.set_ticks(limits, labels=palette.ends)
