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
from embedkit.plot.figures.legends import LITERAL, draw_class_legend, draw_legend, legend_inches, printable
from embedkit.plot.figures.marks import draw_novel, draw_points, draw_reference
from embedkit.plot.figures.names import draw_names
from embedkit.plot.figures.states import draw_timeline, shown_units, timeline_inches
from embedkit.plot.figures.trails import draw_trails
from embedkit.plot.scenes.picture import grid_columns, scenes_of, time_coloring
from embedkit.plot.scenes.scene import Scene, coordinates_of
from embedkit.plot.scenes.units import unit_order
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
    (scene,), _ = scenes_of([view])
    if isinstance(ax, Axes3D) != scene.is_3d:
        raise ValueError('A 3-D map, and no other, needs axes made with projection="3d".')
    _draw_panel(ax, scene, with_colors=True)
    return cast(Figure, ax.figure)


def trails(embedding: MatrixLike, color: VectorLike = None, **options: Any) -> Figure:
    """Draw each unit's path, with arrows along it and a dot where it ends.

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


def timeline(states: VectorLike, *, ax: Axes | None = None, **options: Any) -> Figure:
    """Draw every unit's states along time. A figure of a view with `states` has a timeline under its map.

    Parameters
    ----------
    states : array-like of shape (n,) or (n_frames, n_units)
        Each reading's state, such as `DynamicTSNE.states_`, or any labels.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default in a new figure.
    **options
        `ids`, `times`, `interval` and `palette`, as for `View`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from embedkit import plot
    >>> figure = plot.timeline(["idle", "busy", "idle", "idle"], ids=list("aabb"), times=[1, 2, 1, 2])
    """
    from matplotlib import pyplot

    if len(states) == 0:
        raise ValueError("states is empty: there is nothing to draw.")
    if np.ndim(next(iter(states))) == 1:
        nowhere: MatrixLike = [np.zeros((len(frame), 2)) for frame in states]
    else:
        nowhere = np.zeros((len(states), 2))
        if options.get("ids") is None and options.get("times") is None:
            options["times"] = np.arange(len(states))
    (scene,), _ = scenes_of(
        [View(nowhere, states, color_name="state", categorical=True, states=states, **options)]
    )
    if scene.timeline is None:
        raise ValueError("No unit has a second reading: pass times, or ids that repeat.")
    units = unit_order(scene)
    ax = ax or pyplot.subplots(figsize=(8, 0.9 + timeline_inches(len(units))), layout="constrained")[1]
    draw_timeline(ax, scene, scene.coloring, units)
    draw_class_legend(ax, scene.coloring.palette)
    return cast(Figure, ax.figure)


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

    scenes, _ = scenes_of(views)
    return _draw_panels(pyplot.figure(), scenes, title, columns)


def save_figure(path: Path, views: Sequence[View], title: str | None, columns: int | None) -> None:
    """Without pyplot, which would start a window system and keep the figure alive."""
    canvas = _draw_panels(Figure(), scenes_of(views)[0], title, columns)
    with replacing(path) as scratch:
        canvas.savefig(scratch, format=path.suffix[1:].lower(), dpi=_DOTS_PER_INCH, bbox_inches="tight")


def _draw_panels(canvas: Figure, scenes: list[Scene], title: str | None, columns: int | None) -> Figure:
    columns = grid_columns(len(scenes), columns)
    rows = -(-len(scenes) // columns)
    timelines = [shown_units(scene) if scene.has_timeline else np.empty(0, int) for scene in scenes]
    below = max((timeline_inches(len(units)) for units in timelines if len(units)), default=0)
    heights = [_PANEL_INCHES + 0.4, below] if below else [_PANEL_INCHES + 0.4]
    grid = canvas.add_gridspec(rows * len(heights), columns, height_ratios=heights * rows)
    beside = np.zeros(columns)
    for index, scene in enumerate(scenes):
        row, column = divmod(index, columns)
        # Neighbours in a row that share their colours share one legend, after the last of them.
        continues = column + 1 < columns and index + 1 < len(scenes)
        with_colors = not continues or scenes[index + 1].coloring.palette is not scene.coloring.palette
        ax = canvas.add_subplot(grid[row * len(heights), column], projection="3d" if scene.is_3d else None)
        _draw_panel(ax, scene, with_colors)
        # Without frames, one map's islands could be taken for the next one's.
        ax.spines[:].set(visible=len(scenes) > 1, color=colors.REFERENCE, linewidth=0.6)
        if with_colors:
            beside[column] = max(beside[column], legend_inches(scene.coloring.palette))
        if len(timelines[index]) and scene.state_coloring is not None:
            strip = canvas.add_subplot(grid[2 * row + 1, column])
            draw_timeline(strip, scene, scene.state_coloring, timelines[index])
            if scene.state_coloring is not scene.coloring:
                draw_class_legend(strip, scene.state_coloring.palette)
    axis_room = 0.6 if below else 0.0
    canvas.set_size_inches(
        (_PANEL_INCHES + axis_room) * columns + beside.sum(), (sum(heights) + axis_room) * rows
    )
    canvas.set_layout_engine("constrained" if below else "compressed", h_pad=0.1)
    if title:
        canvas.suptitle(printable(title, 50 * columns), fontsize=14, **LITERAL)
    return canvas


def _draw_panel(ax: Axes, scene: Scene, with_colors: bool) -> None:
    if scene.timeline is not None and scene.color is None:
        scene.coloring = time_coloring(scene)
    if isinstance(ax, Axes3D):
        ax.computed_zorder = False  # keeps the reference under the new points
    draw_reference(ax, scene)
    rows = np.flatnonzero(scene.placed) if scene.timeline is None else draw_trails(ax, scene, scene.timeline)
    size = draw_points(ax, scene, rows)
    draw_novel(ax, scene, size)
    draw_names(ax, scene)
    _set_axes(ax, scene)
    draw_legend(ax, scene, with_colors)
    if scene.view.title:
        ax.set_title(printable(scene.view.title, 50), **LITERAL)
    if scene.caption:
        style = {"ha": "center", "va": "top", "fontsize": 9, "color": "#555555", **LITERAL}
        ax.annotate(printable(scene.caption, 70), (0.5, -0.05), xycoords="axes fraction", **style)


def _set_axes(ax: Axes, scene: Scene) -> None:
    """Equal scales and no ticks: a t-SNE map's units and directions mean nothing."""
    centre, half = scene.bounds
    for name, middle in zip("xyz", centre, strict=False):
        ax.set(**{f"{name}lim": (middle - half, middle + half), f"{name}ticks": []})
    if isinstance(ax, Axes3D):
        ax.set_box_aspect((1, 1, 1))
        for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
            axis.line.set_color(colors.REFERENCE)
    else:
        ax.set_aspect("equal")
        ax.spines[:].set_visible(False)
