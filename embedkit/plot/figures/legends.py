"""Legends, colour bars and other text on Matplotlib axes."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D

from embedkit.plot import colors
from embedkit.plot.scene import Scene

Style = dict[str, Any]  # Matplotlib's keyword arguments

# Without these, Matplotlib would typeset a label such as "$x$" as mathematics.
LITERAL: Style = {"parse_math": False, "usetex": False}

_LONGEST_LABEL = 40
_LEGEND_ROWS = 21


def printable(text: object, width: int) -> str:
    """Wrapped text without the control characters that have no glyph and would corrupt an SVG file."""
    lines = ["".join(char if char.isprintable() else " " for char in line) for line in str(text).splitlines()]
    return "\n".join(textwrap.fill(line, width) for line in lines)


def draw_legend(ax: Axes, scene: Scene, with_colors: bool) -> None:
    """The legend or colour bar. A legend without categories goes under the map."""
    palette = scene.palette
    listed = (palette.legend or {}) if with_colors else {}
    entries = [(label, {"color": palette.colors[code]}) for code, label in listed.items()]
    if listed and palette.unlisted:
        entries.append((f"and {palette.unlisted:,} rarer", {"color": "none"}))
    if palette.limits and (scene.codes == len(palette.colors) - 1).any():
        entries.append(("(missing)", {"color": colors.MISSING}))
    if len(scene.reference):
        entries.append(("reference", {"color": colors.REFERENCE}))
    if scene.novelty is not None:
        ring = {"color": colors.NOVEL, "markerfacecolor": "none"}
        entries.append((f"novel ({int(scene.novel.sum()):,})", ring))
    if entries:
        beside = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "ncols": -(-len(entries) // _LEGEND_ROWS)}
        below = {"loc": "lower center", "bbox_to_anchor": (0.5, -0.05), "ncols": len(entries)}
        _legend(ax, entries, palette.name if listed else None, beside if listed else below)
    if palette.limits and with_colors:
        _color_bar(ax, palette, palette.limits)


def _legend(ax: Axes, entries: list[tuple[str, Style]], title: str | None, place: Style) -> None:
    handles = [Line2D([], [], marker="o", linestyle="", **style) for _, style in entries]
    spacing: Style = {"handletextpad": 0.1, "columnspacing": 0.6, "borderaxespad": 0}
    # Labels are set afterwards, because Matplotlib drops those that start with an underscore.
    legend = ax.legend(handles, ["-"] * len(handles), frameon=False, fontsize=9, **spacing, **place)
    for text, (label, _) in zip(legend.get_texts(), entries, strict=True):
        label = label if len(label) <= 2 * _LONGEST_LABEL else label[: 2 * _LONGEST_LABEL - 1] + "…"
        text.set(text=printable(label, _LONGEST_LABEL), **LITERAL)
    if title:
        legend.set_title(printable(title, _LONGEST_LABEL))
        legend.get_title().set(**LITERAL)


def _color_bar(ax: Axes, palette: colors.Palette, limits: tuple[float, float]) -> None:
    ramp = ScalarMappable(Normalize(*limits), colors.COLORMAP)
    bar = ax.figure.colorbar(ramp, cax=ax.inset_axes((1.02, 0.2, 0.03, 0.6)))
    bar.outline.set_visible(False)
    bar.ax.tick_params(labelsize=9)
    bar.set_label(printable(palette.name or "", _LONGEST_LABEL), **LITERAL)
    if palette.ends:
        bar.set_ticks(limits, labels=palette.ends)
