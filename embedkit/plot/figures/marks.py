"""Points and trails on Matplotlib axes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from mpl_toolkits.mplot3d.art3d import Line3DCollection

from embedkit.core.seeds import generator
from embedkit.data.time.timeline import Timeline
from embedkit.plot import colors
from embedkit.plot.figures.legends import Style
from embedkit.plot.scene import Scene

_MOST_VECTOR_MARKS = 5_000  # more would make a PDF slow to open
_MOST_MARKERS = 100_000  # more are painted as pixels, or sampled in 3-D
_REFERENCE, _TRAILS, _POINTS, _RINGS = 1, 2, 3, 4  # layers, from the bottom
_MOST_TRAILS = 200
_MOST_SEGMENTS = 50_000
_CLEAR_LENGTH = 150  # of all trails together, in widths of the map


def draw_marks(ax: Axes, scene: Scene) -> None:
    """The reference, the points or trails above it, and rings around novel rows."""
    rgba = to_rgba_array(scene.palette.colors).astype(np.float32)[scene.per_point(scene.codes)]
    grey = np.broadcast_to(to_rgba_array(colors.REFERENCE), (len(scene.reference), 4))
    _dots(ax, scene, scene.reference, grey, scene.marker_size(len(grey)), _REFERENCE)
    placed = ~np.isnan(scene.points[:, 0])
    shown = np.flatnonzero(placed)
    if scene.timeline is not None:
        shown = _trails(ax, scene, scene.timeline, placed, rgba)
    size = scene.marker_size(len(shown) + len(scene.reference) // 20)
    _dots(ax, scene, scene.points[shown], rgba[shown], size, _POINTS)
    novel = scene.points[scene.novel & placed]
    if len(novel):
        ring = min(size + 3, scene.marker_size(len(novel)) + 2)
        style: Style = {
            "markerfacecolor": "none",
            "markeredgecolor": colors.NOVEL,
            "markeredgewidth": ring / 12,
        }
        ax.plot(
            *novel.T, "o", markersize=ring, zorder=_RINGS, rasterized=len(novel) > _MOST_VECTOR_MARKS, **style
        )


def _dots(ax: Axes, scene: Scene, points: np.ndarray, rgba: np.ndarray, size: float, zorder: int) -> None:
    if not len(points):
        return
    # In row order, the last class of a sorted table would cover the others.
    order = generator(0, "drawing").permutation(len(points))
    style: Style = {"zorder": zorder, "rasterized": len(points) > _MOST_VECTOR_MARKS}
    if scene.is_3d:
        style["depthshade"] = False
        if len(points) > _MOST_MARKERS:
            order = order[:_MOST_MARKERS]
            scene.notes.append(f"A sample of {len(order):,} of {len(points):,} points.")
    elif len(points) > _MOST_MARKERS:
        return _paint(ax, scene, points[order], rgba[order], size, zorder)
    ends_trails = zorder == _POINTS and scene.timeline is not None and size > 3
    style |= {"linewidths": size / 12, "edgecolors": "#333333"} if ends_trails else {"linewidths": 0}
    style |= {"c": rgba[order], "s": size**2}
    ax.scatter(*points[order].T, **style)


def _paint(ax: Axes, scene: Scene, points: np.ndarray, rgba: np.ndarray, size: float, zorder: int) -> None:
    """One pixel per point in a single image, which is many times quicker than markers."""
    (x, y), half = scene.bounds()
    side = int(np.clip(max(360 / size, np.sqrt(len(points)) * (scene.view.size is None)), 50, 1500))
    column, row = ((points - (x - half, y - half)) * (side / (2 * half))).astype(np.intp).T
    image = np.zeros((side, side, 4), np.uint8)
    image[row, column] = np.rint(255 * rgba)
    extent = (x - half, x + half, y - half, y + half)
    ax.imshow(image, extent=extent, origin="lower", zorder=zorder, interpolation="antialiased")


def _trails(ax: Axes, scene: Scene, timeline: Timeline, placed: np.ndarray, rgba: np.ndarray) -> np.ndarray:
    """Draw the units' paths and return each unit's last row."""
    path = timeline.path_order[placed[timeline.path_order]]
    is_last = np.diff(timeline.unit[path], append=-1) != 0
    last_rows, n_units = path[is_last], len(timeline.unit_ids)
    if n_units > _MOST_TRAILS:
        chosen = np.isin(timeline.unit[path], generator(0, "drawing").permutation(n_units)[:_MOST_TRAILS])
        path, is_last = path[chosen], is_last[chosen]
        scene.notes.append(f"Trails of {_MOST_TRAILS} of {n_units:,} units.")
    if (stride := -(-len(path) // _MOST_SEGMENTS)) > 1:
        path = path[is_last | (np.arange(len(path)) % stride == 0)]
        scene.notes.append(f"Trails join one reading in {stride:,}.")

    joined = timeline.unit[path[:-1]] == timeline.unit[path[1:]]
    starts, ends = path[:-1][joined], path[1:][joined]
    if len(starts):
        segments = np.stack([scene.points[starts], scene.points[ends]], axis=1)
        # Many long trails would be a solid blot, so they fade and leave the picture to their readings.
        length = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1).sum() / (2 * scene.bounds()[1])
        if length > _CLEAR_LENGTH:
            _dots(ax, scene, scene.points[path], rgba[path], scene.marker_size(len(path)), _TRAILS)
        style: Style = {
            "colors": rgba[ends],
            "linewidths": float(np.clip(40 / np.sqrt(len(starts)), 0.4, 1.5)),
            "alpha": max(0.03, 0.55 * _CLEAR_LENGTH / max(length, _CLEAR_LENGTH)),
            "zorder": _TRAILS,
            "rasterized": len(starts) > _MOST_VECTOR_MARKS,
        }
        lines = Line3DCollection if scene.is_3d else LineCollection
        ax.add_collection(lines(list(segments), **style), autolim=False)
    return last_rows
