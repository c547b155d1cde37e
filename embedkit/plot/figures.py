"""Maps as Matplotlib figures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from embedkit.core.extras import require
from embedkit.plot import colors
from embedkit.plot.legends import LITERAL, draw_key, printable
from embedkit.plot.scene import Scene, grid_columns, scenes_of
from embedkit.plot.view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANEL_INCHES = 5.0


def scatter(embedding: Any, color: Any = None, *, ax: Any = None, **options: Any) -> Figure:
    """Draw one map, on `ax` or in a new figure. The options are those of `View`."""
    view = View(embedding, color, **options)
    if ax is None:
        return figure(view)
    (scene,) = scenes_of([view])
    if (ax.name == "3d") != (scene.points.shape[1] == 3):
        raise ValueError('A 3-D map, and no other, needs axes made with projection="3d".')
    _draw_panel(ax, scene, with_colors=True)
    return ax.figure


def trails(
    embedding: Any, color: Any = None, *, ids: Any = None, times: Any = None, **options: Any
) -> Figure:
    """Draw each unit's path and a dot where it ends. Rows without ids or times are one unit's, in order."""
    if ids is None and times is None:
        times = np.arange(len(getattr(embedding, "embedding_", embedding)))
    return scatter(embedding, color, ids=ids, times=times, **options)


def figure(*views: Any, title: str | None = None, columns: int | None = None) -> Figure:
    """Draw views side by side in a new pyplot figure, `columns` to a row."""
    scenes = scenes_of(views)
    return draw_panels(require("matplotlib.pyplot", "plot").figure(), scenes, title, columns)


def draw_panels(canvas: Figure, scenes: Sequence[Scene], title: str | None, columns: int | None) -> Figure:
    columns = grid_columns(len(scenes), columns)
    rows = -(-len(scenes) // columns)
    keys = [
        (index + 1) % columns == 0
        or index + 1 == len(scenes)
        or scenes[index + 1].palette is not scene.palette
        for index, scene in enumerate(scenes)
    ]
    key_inches = [
        max(
            _key_inches(scene) * key
            for scene, key in zip(scenes[column::columns], keys[column::columns], strict=True)
        )
        for column in range(columns)
    ]
    canvas.set_size_inches(_PANEL_INCHES * columns + sum(key_inches), (_PANEL_INCHES + 0.4) * rows)
    canvas.set_layout_engine("compressed", h_pad=0.1)
    for index, (scene, key) in enumerate(zip(scenes, keys, strict=True)):
        projection = "3d" if scene.points.shape[1] == 3 else None
        ax = canvas.add_subplot(rows, columns, index + 1, projection=projection)
        _draw_panel(ax, scene, key)
        # Without frames, one map's islands could be taken for the next one's.
        ax.spines[:].set(visible=len(scenes) > 1, color=colors.REFERENCE, linewidth=0.6)
    if title:
        canvas.suptitle(printable(title, 50 * columns), fontsize=14, **LITERAL)
    return canvas


def _key_inches(scene: Scene) -> float:
    """Room for the legend or colour bar, so that it does not squeeze the map."""
    if scene.palette.legend:
        labels = scene.palette.legend.values()
        return (0.5 + 0.075 * min(40, max(8, *map(len, labels)))) * (1 + len(labels) // 21)
    return 1.0 if scene.palette.limits or scene.timeline else 0.0


def _draw_panel(ax: Any, scene: Scene, with_colors: bool) -> None:
    require("matplotlib", "plot")
    from embedkit.plot.marks import draw_marks

    if scene.timeline is not None and scene.color is None:
        times = scene.timeline.frame_times
        elapsed = (times.values - times.values[0]).astype(np.float64)[scene.timeline.frame]
        ends = (times.describe(0), times.describe(-1))
        scene.palette, scene.codes = colors.scale(scene.column("times", elapsed), "time", ends)
    if ax.name == "3d":
        ax.computed_zorder = False  # keeps the reference under the new points
    draw_marks(ax, scene)
    _set_axes(ax, scene)
    draw_key(ax, scene, with_colors)
    if scene.view.title:
        ax.set_title(printable(scene.view.title, 50), **LITERAL)
    if scene.caption:
        style = {"ha": "center", "va": "top", "fontsize": 9, "color": "#555555", **LITERAL}
        ax.annotate(printable(scene.caption, 70), (0.5, -0.05), xycoords="axes fraction", **style)


def _set_axes(ax: Any, scene: Scene) -> None:
    """Equal scales and no ticks: a t-SNE map's units and directions mean nothing."""
    centre, half = scene.bounds()
    for name, middle in zip("xyz", centre, strict=False):
        ax.set(**{f"{name}lim": (middle - half, middle + half), f"{name}ticks": []})
    if ax.name == "3d":
        ax.set_box_aspect((1, 1, 1))
        for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
            axis.line.set_color(colors.REFERENCE)
    else:
        ax.set_aspect("equal")
        ax.spines[:].set_visible(False)
