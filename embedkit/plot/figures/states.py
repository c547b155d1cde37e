"""A timeline of states on Matplotlib axes: a row for each unit, and a bar for each stay in a state."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from embedkit.plot.columns import name_of, shortened
from embedkit.plot.figures.legends import LITERAL, printable
from embedkit.plot.figures.marks import MOST_VECTOR_MARKS
from embedkit.plot.scenes.scene import Coloring, Scene
from embedkit.plot.scenes.times import Clock
from embedkit.plot.scenes.units import MOST_UNITS_BY_NAME, unit_names, unit_order

_MOST_NAMED_UNITS = 40
_MOST_BARS = 200_000
_INCHES_PER_UNIT = 0.16
_MOST_INCHES = 2.8
_SMALLEST_INCHES_PER_UNIT = 0.1


def shown_units(scene: Scene) -> np.ndarray:
    """From the top. Of many units only those that switch are shown, since the rest would be solid blocks."""
    timeline, order = scene.timeline, unit_order(scene)
    assert timeline is not None and scene.state_coloring is not None
    if len(order) <= _MOST_NAMED_UNITS:
        return order
    state = scene.per_point(scene.state_coloring.codes)
    switches = (timeline.previous >= 0) & (state != state[timeline.previous])
    return order[np.isin(order, timeline.unit[switches])]


def timeline_inches(n_units: int) -> float:
    for_names = _SMALLEST_INCHES_PER_UNIT * n_units if n_units <= _MOST_NAMED_UNITS else 0
    return 0.3 + max(min(_INCHES_PER_UNIT * n_units, _MOST_INCHES), for_names)


def draw_timeline(ax: Axes, scene: Scene, states: Coloring, units: np.ndarray) -> None:
    timeline, clock = scene.timeline, scene.clock
    assert timeline is not None and clock is not None
    line_of_unit = np.full(len(timeline.unit_ids), -1)
    line_of_unit[units] = np.arange(len(units))
    path = timeline.path_order[line_of_unit[timeline.unit[timeline.path_order]] >= 0]
    line, state = line_of_unit[timeline.unit[path]], scene.per_point(states.codes)[path]
    begins, ends = clock.spans(timeline)

    first = np.flatnonzero((np.diff(line, prepend=-1) != 0) | (np.diff(state, prepend=-1) != 0))
    left, right = begins[path[first]], ends[path[np.append(first[1:], len(path)) - 1]]
    kept = np.sort(np.argsort(left - right, kind="stable")[:_MOST_BARS])  # the rest are thinner than a pixel
    first, left, right = first[kept], left[kept], right[kept]
    middle, half = line[first], 0.4 if len(units) <= _MOST_NAMED_UNITS else 0.5
    corners = np.array(
        [(left, middle - half), (right, middle - half), (right, middle + half), (left, middle + half)]
    )
    faces = to_rgba_array(states.palette.colors)[state[first]]
    bars = PolyCollection(list(corners.transpose(2, 0, 1)), facecolors=faces, linewidths=0, antialiased=False)
    bars.set_rasterized(len(first) > MOST_VECTOR_MARKS)
    ax.add_collection(bars)

    ax.set(xlim=(0, ends.max()), ylim=(len(units) - 0.5, -0.5))
    ax.set_xlabel(printable(name_of(scene.view.times) or "time", 40), fontsize=9, **LITERAL)
    ax.tick_params(labelsize=8)
    ax.spines[["top", "right", "left"]].set_visible(False)
    _set_time_ticks(ax, clock)
    if scene.view.ids is None and len(timeline.unit_ids) == 1:
        ax.set_yticks([])
    else:
        _set_unit_ticks(ax, unit_names(timeline), units, name_of(scene.view.ids) or "unit")


def _set_unit_ticks(ax: Axes, names: list[str], units: np.ndarray, title: str) -> None:
    named = units if len(units) <= _MOST_NAMED_UNITS else units[:0]
    ax.set_yticks(range(len(named)), [printable(shortened(names[unit], 24), 24) for unit in named], **LITERAL)
    ax.tick_params(axis="y", length=0, labelsize=8 if len(units) <= MOST_UNITS_BY_NAME else 6)
    ax.set_ylabel(printable(title if len(named) else f"{len(units):,} units", 20), fontsize=9, **LITERAL)
    if len(units) < len(names):
        ax.set_title(f"The {len(units):,} of {len(names):,} units that switch state", fontsize=9, loc="left")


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
