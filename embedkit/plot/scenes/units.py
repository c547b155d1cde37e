"""A view's units: their names, and their order in a timeline."""

import numpy as np

from embedkit.data.time.timeline import Timeline
from embedkit.plot.columns import label, natural_order
from embedkit.plot.scenes.scene import Scene

MOST_UNITS_BY_NAME = 20


def unit_names(timeline: Timeline) -> list[str]:
    return [label(unit) for unit in timeline.unit_ids.tolist()]


def unit_order(scene: Scene) -> np.ndarray:
    """By name. Many would then be mere stripes, so they go by first state, and by when they leave it."""
    timeline, states = scene.timeline, scene.state_coloring
    assert timeline is not None
    names = unit_names(timeline)
    by_name = np.array(sorted(range(len(names)), key=lambda unit: natural_order(names[unit])))
    if states is None or len(names) <= MOST_UNITS_BY_NAME:
        return by_name
    state, first = scene.per_point(states.codes), np.zeros(len(names), np.intp)
    starts = timeline.previous < 0
    first[timeline.unit[starts]] = state[starts]
    leaves, elsewhere = np.full(len(names), timeline.n_frames), state != first[timeline.unit]
    np.minimum.at(leaves, timeline.unit[elsewhere], timeline.frame[elsewhere])
    return by_name[np.lexsort((leaves[by_name], first[by_name]))]
