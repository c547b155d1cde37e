"""A timeline of states on Matplotlib axes: a row for each unit, and a bar for each stay in a state."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from embedkit.plot.columns import label, name_of, natural_order
from embedkit.plot.figures.legends import LITERAL, printable
from embedkit.plot.figures.marks import MOST_VECTOR_MARKS
from embedkit.plot.scene import Scene
from embedkit.plot.times import Clock

_MOST_NAMED_UNITS = 16
_MOST_BARS = 200_000
_INCHES_PER_UNIT = 0.16


def timeline_inches(scene: Scene) -> float:
    """The height of the scene's timeline; 0 if it has none."""
    if scene.states is None or scene.timeline is None:
        return 0.0
    return 0.3 + _INCHES_PER_UNIT * min(len(scene.timeline.unit_ids), _MOST_NAMED_UNITS)


def draw_timeline(ax: Axes, scene: Scene) -> None:
    timeline, clock, states = scene.timeline, scene.clock, scene.state_coloring
    assert timeline is not None and clock is not None and states is not None
    ids = [label(unit) for unit in timeline.unit_ids.tolist()]
    order = sorted(range(len(ids)), key=lambda unit: natural_order(ids[unit]))
    path = timeline.path_order
    unit, state = timeline.unit[path], scene.per_point(states.codes)[path]
    begins, ends = clock.spans(timeline)

    first = np.flatnonzero((np.diff(unit, prepend=-1) != 0) | (np.diff(state, prepend=-1) != 0))
    left, right = begins[path[first]], ends[path[np.append(first[1:], len(path)) - 1]]
    kept = np.sort(np.argsort(left - right, kind="stable")[:_MOST_BARS])  # the rest are thinner than a pixel
    first, left, right = first[kept], left[kept], right[kept]
    middle, half = np.argsort(order)[unit[first]], 0.4 if len(ids) <= 2 * _MOST_NAMED_UNITS else 0.5
    corners = np.array(
        [(left, middle - half), (right, middle - half), (right, middle + half), (left, middle + half)]
    )
    faces = to_rgba_array(states.palette.colors)[state[first]]
    bars = PolyCollection(list(corners.transpose(2, 0, 1)), facecolors=faces, linewidths=0, antialiased=False)
    bars.set_rasterized(len(first) > MOST_VECTOR_MARKS)
    ax.add_collection(bars)

    ax.set(xlim=(0, ends.max()), ylim=(len(ids) - 0.5, -0.5))
    named = range(0, len(ids), -(-len(ids) // _MOST_NAMED_UNITS))
    ax.set_yticks(named, [printable(ids[order[row]][:24], 24) for row in named], **LITERAL)
    _set_time_ticks(ax, clock)
    ax.set_xlabel(printable(name_of(scene.view.times) or "time", 40), fontsize=9, **LITERAL)
    ax.set_ylabel(printable(name_of(scene.view.ids) or "unit", 20), fontsize=9, **LITERAL)
    ax.tick_params(labelsize=8)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)


def _set_time_ticks(ax: Axes, clock: Clock) -> None:
    """Round numbers; or for dates, the frames nearest to even steps, as the user wrote them."""
    if clock.values.dtype.kind not in "mM":
        start, end = float(clock.values[0]), float(clock.values[-1])
        ticks = [
            tick for tick in MaxNLocator(6, integer=True).tick_values(start, end) if start <= tick <= end
        ]
        ax.set_xticks(np.subtract(ticks, start), [f"{tick:.12g}" for tick in ticks])
        return
    elapsed = clock.elapsed
    frames = np.unique([abs(elapsed - share * elapsed[-1]).argmin() for share in (0, 1 / 3, 2 / 3, 1)])
    ax.set_xticks(elapsed[frames], [text.replace(" ", "\n", 1) for text in clock.labels(frames)])
