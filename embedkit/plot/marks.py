"""Points and trails on Matplotlib axes."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array

from embedkit.core.seeds import generator
from embedkit.data.time.timeline import Timeline
from embedkit.plot import colors
from embedkit.plot.scene import Scene

_MOST_VECTOR_MARKS = 5_000  # more would make a PDF slow to open
_MOST_MARKERS = 100_000  # more are painted as pixels, or sampled in 3-D
_MOST_TRAILS = 200
_MOST_SEGMENTS = 50_000
_CLEAR_LENGTH = 150  # of all trails together, in widths of the map


def draw_marks(ax: Any, scene: Scene) -> None:
    """The reference, the points or trails above it, and rings around novel rows."""
    rgba = to_rgba_array(scene.palette.colors).astype(np.float32)[scene.per_point(scene.codes)]
    grey = np.broadcast_to(to_rgba_array(colors.REFERENCE), (len(scene.reference), 4))
    _dots(ax, scene, scene.reference, grey, scene.marker_size(len(grey)), zorder=1)
    placed = ~np.isnan(scene.points[:, 0])
    shown = np.flatnonzero(placed)
    if scene.timeline is not None:
        shown = _trails(ax, scene, scene.timeline, placed, rgba)
    size = scene.marker_size(len(shown) + len(scene.reference) // 20)
    _dots(ax, scene, scene.points[shown], rgba[shown], size, zorder=3, outlined=scene.timeline is not None)
    novel = scene.points[scene.novel & placed]
    if len(novel):
        ring = min(size + 3, scene.marker_size(len(novel)) + 2)
        style = {"markerfacecolor": "none", "markeredgecolor": colors.NOVEL, "markeredgewidth": ring / 12}
        ax.plot(*novel.T, "o", markersize=ring, zorder=4, rasterized=len(novel) > _MOST_VECTOR_MARKS, **style)


def _dots(
    ax: Any,
    scene: Scene,
    points: np.ndarray,
    rgba: np.ndarray,
    size: float,
    zorder: int,
    outlined: bool = False,
) -> None:
    if not len(points):
        return
    # In row order, the last class of a sorted table would cover the others.
    order = generator(0, "drawing").permutation(len(points))
    style: dict[str, Any] = {"zorder": zorder, "rasterized": len(points) > _MOST_VECTOR_MARKS}
    if points.shape[1] == 3:
        style["depthshade"] = False
        if len(points) > _MOST_MARKERS:
            order = order[:_MOST_MARKERS]
            scene.notes.append(f"A sample of {len(order):,} of {len(points):,} points.")
    elif len(points) > _MOST_MARKERS:
        return _paint(ax, scene, points[order], rgba[order], size, zorder)
    style |= (
        {"linewidths": size / 12, "edgecolors": "#333333"} if outlined and size > 3 else {"linewidths": 0}
    )
    ax.scatter(*points[order].T, c=rgba[order], s=size**2, **style)


def _paint(ax: Any, scene: Scene, points: np.ndarray, rgba: np.ndarray, size: float, zorder: int) -> None:
    """One pixel per point in a single image, which is many times quicker than markers."""
    (x, y), half = scene.bounds()
    side = int(np.clip(max(360 / size, np.sqrt(len(points)) * (scene.view.size is None)), 50, 1500))
    column, row = ((points - (x - half, y - half)) * (side / (2 * half))).astype(np.intp).T
    image = np.zeros((side, side, 4), np.uint8)
    image[row, column] = np.rint(255 * rgba)
    extent = (x - half, x + half, y - half, y + half)
    ax.imshow(image, extent=extent, origin="lower", zorder=zorder, interpolation="antialiased")


def _trails(ax: Any, scene: Scene, timeline: Timeline, placed: np.ndarray, rgba: np.ndarray) -> np.ndarray:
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
        segments: Any = np.stack([scene.points[starts], scene.points[ends]], axis=1)
        # Many long trails would be a solid blot, so they fade and leave the picture to their readings.
        length = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1).sum() / (2 * scene.bounds()[1])
        if length > _CLEAR_LENGTH:
            _dots(ax, scene, scene.points[path], rgba[path], scene.marker_size(len(path)), zorder=2)
        style: dict[str, Any] = {
            "colors": rgba[ends],
            "linewidths": float(np.clip(40 / np.sqrt(len(starts)), 0.4, 1.5)),
            "alpha": max(0.03, 0.55 * _CLEAR_LENGTH / max(length, _CLEAR_LENGTH)),
            "zorder": 2,
            "rasterized": len(starts) > _MOST_VECTOR_MARKS,
        }
        if scene.points.shape[1] == 3:
            from mpl_toolkits.mplot3d.art3d import Line3DCollection

            ax.add_collection3d(Line3DCollection(segments, **style))
        else:
            ax.add_collection(LineCollection(segments, **style))
    return last_rows
