"""Units' paths on Matplotlib axes, with arrows for the direction of time."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection

from embedkit.core.seeds import generator
from embedkit.data.time.timeline import Timeline
from embedkit.plot.figures.legends import INK, Style
from embedkit.plot.figures.marks import ARROWS, MOST_VECTOR_MARKS, TRAILS, colors_of, draw_dots
from embedkit.plot.scenes.scene import Scene

_MOST_TRAILS = 200
_MOST_SEGMENTS = 50_000
_CLEAR_LENGTH = 150  # of all trails together, in widths of the map
_JUMP = 5  # times the median step
_ALPHA = 0.55
_ARROW_CELLS = 14  # across the map; each holds one arrow at most
_ARROW_LENGTH = 0.016  # in widths of the map
_LEAST_AGREEMENT = 0.5
_FEWEST_FADED_STEPS = 10  # fewer would agree by chance


def draw_trails(ax: Axes, scene: Scene, timeline: Timeline) -> np.ndarray:
    """Draw the units' paths and return each unit's last row."""
    path = timeline.path_order[scene.placed[timeline.path_order]]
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
    if not len(starts):
        return last_rows
    segments = np.stack([scene.points[starts], scene.points[ends]], axis=1)
    lengths = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1) / (2 * scene.bounds[1])
    rgba, is_clear = colors_of(scene, ends), np.ones(len(starts), bool)
    rgba[:, 3] = _ALPHA
    # Many long trails would be a solid blot, so all but their few jumps fade and leave it to the readings.
    if lengths.sum() > _CLEAR_LENGTH:
        draw_dots(ax, scene, scene.points[path], colors_of(scene, path), scene.marker_size(len(path)), TRAILS)
        longest = np.argsort(-lengths)
        is_clear[longest[np.cumsum(lengths[longest]) > _CLEAR_LENGTH / 3]] = False
        is_clear &= lengths > _JUMP * np.median(lengths)
        rgba[~is_clear, 3] = max(0.03, _ALPHA * _CLEAR_LENGTH / lengths.sum())
    style: Style = {
        "colors": rgba,
        "linewidths": float(np.clip(40 / np.sqrt(len(starts)), 0.4, 1.5)),
        "zorder": TRAILS,
        "rasterized": len(starts) > MOST_VECTOR_MARKS,
    }
    lines, polygons = (
        (Line3DCollection, Poly3DCollection) if scene.is_3d else (LineCollection, PolyCollection)
    )
    ax.add_collection(lines(list(segments), **style), autolim=False)
    if len(heads := _arrowheads(segments, is_clear, 2 * scene.bounds[1])):
        style = {"facecolors": INK, "edgecolors": "white", "linewidths": 0.3, "zorder": ARROWS}
        ax.add_collection(polygons(list(heads), **style), autolim=False)
    return last_rows


def _arrowheads(segments: np.ndarray, is_clear: np.ndarray, width: float) -> np.ndarray:
    """A triangle on one step in each cell of a grid, where the steps there mostly go one way."""
    middles, steps = segments.mean(axis=1), segments[:, 1] - segments[:, 0]
    lengths, size = np.linalg.norm(steps, axis=1), _ARROW_LENGTH * width
    cell = pd.MultiIndex.from_arrays(np.floor(middles * (_ARROW_CELLS / width)).T).factorize()[0]
    flows = np.column_stack([np.bincount(cell, axis) for axis in steps.T])
    net = np.linalg.norm(flows, axis=1)
    has_flow = (net > _LEAST_AGREEMENT * np.bincount(cell, lengths)) & (net > 2 * size)
    has_flow &= (np.bincount(cell, is_clear) > 0) | (np.bincount(cell) >= _FEWEST_FADED_STEPS)
    chosen = pd.Series((steps * flows[cell]).sum(axis=1)).groupby(cell).idxmax().to_numpy()[has_flow]
    along = steps[chosen] * (size / lengths[chosen, None])
    across = np.zeros_like(along)
    across[:, 0], across[:, 1] = -0.4 * along[:, 1], 0.4 * along[:, 0]
    base = middles[chosen] - along / 2
    return np.stack([base + along, base + across, base - across], axis=1)
