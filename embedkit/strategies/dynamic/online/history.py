"""What units' earlier readings lend to later ones: values for gaps, the filter's level, states, episodes."""

import numpy as np

from embedkit.data.time.gaps import REACH, carried_forward
from embedkit.data.time.tables import Episodes
from embedkit.data.time.timeline import Timeline
from embedkit.data.types import is_sparse
from embedkit.strategies.dynamic.online.last_readings import LastReadings
from embedkit.strategies.dynamic.preparation import Preparation
from embedkit.strategies.dynamic.signal.model import Memory, SignalModel


def after_fit(prepared: Preparation, points: np.ndarray, episodes: Episodes, fills: bool) -> LastReadings:
    timeline, values, last_readings = prepared.points.timeline, prepared.points.values, LastReadings()
    last, fields = timeline.path_order[timeline.path_ends[1]], state_fields(prepared.memory, episodes)
    if fills and not is_sparse(values):
        fields["recent"] = carry_over_gaps(last_readings, timeline, values)[1]
    fields |= {"points": points[last], "times": timeline.times.values[last]}
    last_readings.remember(timeline.unit_ids, prepared.problem.features[last], **fields)
    return last_readings


def carry_over_gaps(
    last_readings: LastReadings, timeline: Timeline, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The values with their gaps filled from each unit's past; and each unit's recent values, to be kept."""
    unknown = np.full((1, REACH, values.shape[1]), np.nan, values.dtype)
    recent = last_readings.recall("recent", timeline.unit_ids, unknown)
    # Every path is preceded by its unit's recent values.
    order, (first, last) = timeline.path_order, timeline.path_ends
    earlier, own = REACH * np.arange(len(first)), np.empty(len(order), np.int64)
    own[order] = np.arange(len(order)) + REACH * (timeline.unit[order] + 1)
    paths = np.empty((len(order) + REACH * len(first), values.shape[1]), values.dtype)
    paths[own], paths[(first + earlier)[:, None] + np.arange(REACH)] = values, recent
    begins = np.isin(np.arange(len(paths)), first + earlier)
    return carried_forward(paths, begins)[own], paths[(last + earlier + 1)[:, None] + np.arange(REACH)]


def recall_memory(last_readings: LastReadings, ids: np.ndarray, signal: SignalModel) -> Memory:
    blank = signal.blank_memory(1)._asdict()
    return Memory(**{name: last_readings.recall(name, ids, default) for name, default in blank.items()})


def open_episodes(last_readings: LastReadings, timeline: Timeline) -> Episodes:
    """The episodes that the timeline's known units are in."""
    ids = timeline.unit_ids[last_readings.knows(timeline.unit_ids)]
    time, count = timeline.frame_times.values[:1], np.zeros(1, np.int64)
    fields = {"state": count, "episode_start": time, "times": time, "episode_readings": count}
    return Episodes(ids, *(last_readings.recall(name, ids, default) for name, default in fields.items()))


def state_fields(memory: Memory, episodes: Episodes) -> dict[str, np.ndarray]:
    """What `recall_memory` and `open_episodes` will ask for."""
    start, readings = episodes.start[episodes.is_open], episodes.readings[episodes.is_open]
    return {**memory._asdict(), "episode_start": start, "episode_readings": readings}
