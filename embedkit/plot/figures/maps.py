"""Maps as Matplotlib figures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d import Axes3D

from embedkit.core.atomic import replacing
from embedkit.data.types import MatrixLike, VectorLike
from embedkit.plot import colors
from embedkit.plot.figures.legends import LITERAL, draw_legend, printable
from embedkit.plot.figures.marks import draw_marks
from embedkit.plot.scene import Scene, coordinates_of, grid_columns, scenes_of
from embedkit.plot.view import View

_DOTS_PER_INCH = 200
_PANEL_INCHES = 5.0


def scatter(
    embedding: MatrixLike, color: VectorLike = None, *, ax: Axes | None = None, **options: Any
) -> Figure:
    """Draw one map.

    Parameters
    ----------
    embedding, color, **options
        As for `View`.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from embedkit import plot
    >>> figure = plot.scatter([[0, 0], [1, 2], [3, 1]], ["a", "b", "a"], title="Three rows")
    """
    view = View(embedding, color, **options)
    if ax is None:
        return figure(view)
    (scene,) = scenes_of([view])
    if isinstance(ax, Axes3D) != scene.is_3d:
        raise ValueError('A 3-D map, and no other, needs axes made with projection="3d".')
    _draw_panel(ax, scene, with_colors=True)
    return cast(Figure, ax.figure)


def trails(embedding: MatrixLike, color: VectorLike = None, **options: Any) -> Figure:
    """Draw each unit's path, and a dot where it ends.

    Parameters
    ----------
    embedding, color, **options
        As for `scatter`. Rows without `ids` or `times` are one unit's, in order.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from embedkit import plot
    >>> figure = plot.trails([[0, 0], [1, 2], [3, 1], [3, 0]], ids=["a", "a", "b", "b"], times=[1, 2, 1, 2])
    """
    if options.get("ids") is None and options.get("times") is None:
        options["times"] = np.arange(len(coordinates_of(embedding)))
    return scatter(embedding, color, **options)


def figure(*views: View | MatrixLike, title: str | None = None, columns: int | None = None) -> Figure:
    """Draw views side by side in a new pyplot figure.

    Parameters
    ----------
    *views, title, columns
        As for `save`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from embedkit import plot
    >>> len(plot.figure([[0, 0], [1, 2]], [[0, 1], [2, 2]]).axes)
    2
    """
    from matplotlib import pyplot

    scenes = scenes_of(views)
    return _draw_panels(pyplot.figure(), scenes, title, columns)


def save_figure(path: Path, views: Sequence[View], title: str | None, columns: int | None) -> None:
    """Without pyplot, which would start a window system and keep the figure alive."""
    canvas = _draw_panels(Figure(), scenes_of(views), title, columns)
    with replacing(path) as scratch:
        canvas.savefig(scratch, format=path.suffix[1:].lower(), dpi=_DOTS_PER_INCH, bbox_inches="tight")


def _draw_panels(canvas: Figure, scenes: list[Scene], title: str | None, columns: int | None) -> Figure:
    columns = grid_columns(len(scenes), columns)
    rows = -(-len(scenes) // columns)
    legend_inches = np.zeros(columns)
    for index, scene in enumerate(scenes):
        # Neighbours in a row that share their colours share one legend, after the last of them.
        continues = (index + 1) % columns and index + 1 < len(scenes)
        with_colors = not continues or scenes[index + 1].palette is not scene.palette
        ax = canvas.add_subplot(rows, columns, index + 1, projection="3d" if scene.is_3d else None)
        _draw_panel(ax, scene, with_colors)
        # Without frames, one map's islands could be taken for the next one's.
        ax.spines[:].set(visible=len(scenes) > 1, color=colors.REFERENCE, linewidth=0.6)
        if with_colors:
            legend_inches[index % columns] = max(legend_inches[index % columns], _legend_inches(scene))
    canvas.set_size_inches(_PANEL_INCHES * columns + legend_inches.sum(), (_PANEL_INCHES + 0.4) * rows)
    canvas.set_layout_engine("compressed", h_pad=0.1)
    if title:
        canvas.suptitle(printable(title, 50 * columns), fontsize=14, **LITERAL)
    return canvas


def _legend_inches(scene: Scene) -> float:
    """Room for the legend or colour bar, so that it does not squeeze the map."""
    if scene.palette.legend:
        labels = scene.palette.legend.values()
        return (0.5 + 0.075 * min(40, max(8, *map(len, labels)))) * (1 + len(labels) // 21)
    return 1.0 if scene.palette.limits else 0.0


def _draw_panel(ax: Axes, scene: Scene, with_colors: bool) -> None:
    if scene.timeline is not None and scene.color is None:
        times = scene.timeline.frame_times
        elapsed = (times.values - times.values[0]).astype(np.float64)[scene.timeline.frame]
        ends = (times.describe(0), times.describe(-1))
        scene.palette, scene.codes = colors.scale(scene.column("times", elapsed), "time", ends)
    if isinstance(ax, Axes3D):
        ax.computed_zorder = False  # keeps the reference under the new points
    draw_marks(ax, scene)
    _set_axes(ax, scene)
    draw_legend(ax, scene, with_colors)
    if scene.view.title:
        ax.set_title(printable(scene.view.title, 50), **LITERAL)
    if scene.caption:
        style = {"ha": "center", "va": "top", "fontsize": 9, "color": "#555555", **LITERAL}
        ax.annotate(printable(scene.caption, 70), (0.5, -0.05), xycoords="axes fraction", **style)


def _set_axes(ax: Axes, scene: Scene) -> None:
    """Equal scales and no ticks: a t-SNE map's units and directions mean nothing."""
    centre, half = scene.bounds()
    for name, middle in zip("xyz", centre, strict=False):
        ax.set(**{f"{name}lim": (middle - half, middle + half), f"{name}ticks": []})
    if isinstance(ax, Axes3D):
        ax.set_box_aspect((1, 1, 1))
        for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
            axis.line.set_color(colors.REFERENCE)
    else:
        ax.set_aspect("equal")
        ax.spines[:].set_visible(False)
