"""Points and rings on Matplotlib axes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from embedkit.core.seeds import generator
from embedkit.plot import colors
from embedkit.plot.figures.legends import INK, Style
from embedkit.plot.scenes.scene import Scene

REFERENCE, TRAILS, POINTS, RINGS, NOVEL, ARROWS, LAST_READINGS, NAMES = range(1, 9)  # layers, from the bottom
MOST_VECTOR_MARKS = 5_000  # more would make a PDF slow to open

_MOST_MARKERS = 100_000  # more are painted as pixels, or sampled in 3-D
_OUTLINE_CELLS = 300  # across half the map
_RING_GAP, _RING_LINE, _SMALLEST_NOVEL = 1.3, 0.75, 1.6  # in points


def colors_of(scene: Scene, rows: np.ndarray) -> np.ndarray:
    codes = scene.coloring.codes
    return to_rgba_array(scene.coloring.palette.colors).astype(np.float32)[codes[rows % max(len(codes), 1)]]


def draw_reference(ax: Axes, scene: Scene) -> None:
    if scene.reference is not None:
        points = scene.reference.points[scene.reference.placed]
        grey = np.broadcast_to(to_rgba_array(colors.REFERENCE), (len(points), 4))
        draw_dots(ax, scene, points, grey, scene.marker_size(len(points)), REFERENCE)


def draw_points(ax: Axes, scene: Scene, rows: np.ndarray) -> float:
    """Draw these rows, and return the size of their markers."""
    size = scene.marker_size(len(rows) + len(scene.reference_points) // 20)
    layer = POINTS if scene.timeline is None else LAST_READINGS
    draw_dots(ax, scene, scene.points[rows], colors_of(scene, rows), size, layer)
    return size


def draw_novel(ax: Axes, scene: Scene, size: float) -> None:
    """White discs over slightly larger dark ones: a lone row gets a ring, and a crowd one outline."""
    rows = np.flatnonzero(scene.novel & scene.placed)
    if not len(rows):
        return
    if scene.timeline is not None:
        size = min(size, scene.marker_size(len(scene.points)))
    size = max(size, _SMALLEST_NOVEL)
    points, inner = scene.points[rows], size + 2 * min(_RING_GAP, size / 4)
    # One disc in each cell of a fine grid is enough for the outline.
    cells = pd.DataFrame(np.rint(points * (_OUTLINE_CELLS / scene.bounds[1])))
    discs = points[~cells.duplicated().to_numpy()]
    style: Style = {"markeredgewidth": 0, "zorder": RINGS, "rasterized": len(discs) > MOST_VECTOR_MARKS}
    ax.plot(*discs.T, "o", color=colors.NOVEL, markersize=inner + 2 * _RING_LINE, **style)
    ax.plot(*discs.T, "o", color="white", markersize=inner, **style)
    draw_dots(ax, scene, points, colors_of(scene, rows), size, NOVEL)


def draw_dots(ax: Axes, scene: Scene, points: np.ndarray, rgba: np.ndarray, size: float, zorder: int) -> None:
    if not len(points):
        return
    # In row order, the last class of a sorted table would cover the others.
    order = generator(0, "drawing").permutation(len(points))
    style: Style = {"zorder": zorder, "rasterized": len(points) > MOST_VECTOR_MARKS}
    if scene.is_3d:
        style["depthshade"] = False
        if len(points) > _MOST_MARKERS:
            order = order[:_MOST_MARKERS]
            scene.notes.append(f"A sample of {len(order):,} of {len(points):,} points.")
    elif len(points) > _MOST_MARKERS:
        return _paint(ax, scene, points[order], rgba[order], size, zorder)
    is_outlined = zorder == LAST_READINGS and size > 3
    style |= {"linewidths": size / 12, "edgecolors": INK} if is_outlined else {"linewidths": 0}
    style |= {"c": rgba[order], "s": size**2}
    ax.scatter(*points[order].T, **style)


def _paint(ax: Axes, scene: Scene, points: np.ndarray, rgba: np.ndarray, size: float, zorder: int) -> None:
    """One pixel per point in a single image, which is many times quicker than markers."""
    (x, y), half = scene.bounds
    side = int(np.clip(max(360 / size, np.sqrt(len(points)) * (scene.view.size is None)), 50, 1500))
    column, row = ((points - (x - half, y - half)) * (side / (2 * half))).astype(np.intp).T
    image = np.zeros((side, side, 4), np.uint8)
    image[row, column] = np.rint(255 * rgba)
    extent = (x - half, x + half, y - half, y + half)
    ax.imshow(image, extent=extent, origin="lower", zorder=zorder, interpolation="antialiased")
