"""Adding readings to a finished map, whose past stays where it is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from embedkit.core.modelfile.codec import storable
from embedkit.core.progress import Callback
from embedkit.data.time.readings import stack_rows
from embedkit.data.time.timeline import Timeline, count_within
from embedkit.data.time.times import Times, elapsed, later_by
from embedkit.data.types import Matrix
from embedkit.optimize import Phase, descend, random_layout
from embedkit.optimize.objectives.springs import WithAnchors
from embedkit.strategies.dynamic.frames import (
    STRAGGLERS,
    FrameDivergence,
    counted_sizes,
    frame_graph,
    is_full,
)
from embedkit.strategies.dynamic.last_readings import LastReadings, Latest
from embedkit.strategies.dynamic.links import StepProjection, StepStatistics
from embedkit.strategies.dynamic.problem import Problem, Solution
from embedkit.strategies.dynamic.settings import DynamicSettings
from embedkit.strategies.frozen.reference import ReferenceMap

_SCHEDULE = [Phase(30, momentum=0.8), Phase(10, momentum=0.5)]
_ORDINARY_STIFFNESS = 0.25
_JITTER = 0.01  # parts newcomers that start from the same landmark


class Added(NamedTuple):
    """One entry per reading."""

    points: np.ndarray
    input_step: np.ndarray
    map_step: np.ndarray


@storable("update_state")
@dataclass
class UpdateState:
    """What updates go on from, beside the `LastReadings`. None of it grows with the history."""

    settings: DynamicSettings
    statistics: StepStatistics
    guide: StepProjection | None
    last_time: np.ndarray  # (1,)
    time_kind: str
    n_frames: int
    mean_size: float  # N, ...
    n_counted: int  # ... and the number of frames that it is the mean of
    reference: ReferenceMap | None  # when pooled
    landmarks: tuple[Matrix, np.ndarray] | None  # otherwise: the features and points of the last full frame

    @classmethod
    def after(cls, problem: Problem, solution: Solution) -> tuple["UpdateState", LastReadings]:
        timeline, features, points = problem.timeline, problem.features, solution.points
        settings, reference, landmarks = problem.settings, None, None
        if problem.index is not None:
            embedding = torch.as_tensor(points, device=problem.device)
            reference = ReferenceMap.build(
                problem.index, embedding, perplexity=settings.perplexity, dof=settings.dof
            )
        else:
            rows = np.flatnonzero(timeline.frame == problem.full_frames[-1])
            landmarks = features[rows], points[rows]
        times = timeline.frame_times
        online = cls(
            settings, problem.statistics, solution.guide, times.values[-1:], times.kind,
            timeline.n_frames, problem.mean_size, len(counted_sizes(timeline.frame_sizes)),
            reference, landmarks,
        )  # fmt: skip
        last = timeline.path_order[np.cumsum(np.bincount(timeline.unit)) - 1]
        return online, LastReadings(
            timeline.unit_ids, features[last], points[last], timeline.times.values[last]
        )

    def next_times(self, last_readings: LastReadings, ids: np.ndarray, frames: np.ndarray) -> Times:
        """Times at the usual gap for new frames 0, 1, ...: after the last, or when pooled each unit's own."""
        start = last_readings.last_times(ids, self.last_time) if self.settings.pooled else self.last_time
        return Times(later_by(start, (frames + 1) * (self.statistics.gap or 1)), self.time_kind)

    def check_order(self, last_readings: LastReadings, timeline: Timeline) -> None:
        """Frames must follow the last frame; pooled readings only their own unit's last."""
        times, ids = timeline.times, timeline.unit_ids[timeline.unit]
        if times.kind != self.time_kind:
            raise ValueError(f"The map's times are {self.time_kind}, but the update's are {times.kind}.")
        if self.settings.pooled:
            last = last_readings.last_times(ids, self.last_time)
            late = np.flatnonzero((times.values <= last) & last_readings.knows(ids))
        else:
            last, late = self.last_time, np.flatnonzero(times.values[:1] <= self.last_time)
        if late.size:
            row = late[0]
            whose = f"reading of id {ids[row].item()!r}" if self.settings.pooled else "frame"
            raise ValueError(
                f"The update's time {times.describe(row)} is not after the last {whose}, at "
                f"{Times(last, times.kind).describe(row)}. To add older rows, fit again."
            )

    def add(
        self,
        last_readings: LastReadings,
        features: Matrix,
        timeline: Timeline,
        device: torch.device,
        callback: Callback | None,
    ) -> Added:
        """Map rows that are sorted by frame, in rounds in which no unit occurs twice."""
        ids, times = timeline.unit_ids[timeline.unit], timeline.times.values
        rounds = count_within(timeline.unit) if self.settings.pooled else timeline.frame
        order = np.argsort(rounds, kind="stable")
        if self.settings.pooled:  # units may report one by one for the latest frame
            self.n_frames += timeline.n_frames - int(times[0] == self.last_time[0])
        parts = [
            self._add_round(last_readings, features[rows], ids[rows], times[rows], device, callback)
            for rows in np.split(order, np.cumsum(np.bincount(rounds))[:-1])
        ]
        return Added(*(np.concatenate(field)[np.argsort(order)] for field in zip(*parts, strict=True)))

    def _add_round(
        self, last_readings: LastReadings, features: Matrix, ids: np.ndarray, times: np.ndarray,
        device: torch.device, callback: Callback | None,
    ) -> Added:  # fmt: skip
        settings, n = self.settings, len(ids)
        device = device if self.reference is None else self.reference.embedding.device
        known, nowhere = last_readings.knows(ids), np.zeros((n, settings.n_components), np.float32)
        latest = last_readings.recall(ids, Latest(features, nowhere, times))
        previous = np.append(np.where(known, n + np.arange(n), -1), np.full(n, -1))
        steps = settings.steps(stack_rows([features, latest.features]), previous)[:n]
        gaps = np.where(known, elapsed(times, latest.times), np.nan)
        statistics = self.statistics.completed(steps, gaps)
        stiffness = statistics.stiffness(settings.stability, settings.weights, steps, gaps)
        anchors = latest.points
        if self.guide is not None:
            wanted = self.guide.wanted(features, latest.features, steps, statistics)
            anchors = anchors + wanted.astype(np.float32)

        if self.reference is not None:
            placed = self.reference.place(
                features, *(torch.as_tensor(v, device=device) for v in (anchors, stiffness))
            )
            points = placed.embedding.cpu().numpy()
        else:
            steady = known & ~statistics.strayed(steps)
            points = self._map_frame(features, anchors, stiffness, steady, device, callback)

        self.statistics = statistics
        self.last_time = np.maximum(self.last_time, times.max())
        last_readings.remember(ids, Latest(features, points, times))
        map_steps = np.where(known, np.linalg.norm(points - latest.points, axis=1), np.nan)
        return Added(points, steps, map_steps)

    def _map_frame(
        self, features: Matrix, anchors: np.ndarray, stiffness: np.ndarray, steady: np.ndarray,
        device: torch.device, callback: Callback | None,
    ) -> np.ndarray:  # fmt: skip
        settings, n = self.settings, len(anchors)
        sizes = np.array([n])
        start, full = self._start(features, anchors, steady), is_full(sizes, self.mean_size)[0]
        if not full:
            # Too few neighbours are present to keep a unit without a firm link where it belongs.
            loose = ~steady & (stiffness < _ORDINARY_STIFFNESS)
            anchors = np.where(loose[:, None], start, anchors)
            stiffness = np.where(loose, _ORDINARY_STIFFNESS, stiffness)
        graph = frame_graph(features, sizes, settings, device)
        springs = (torch.as_tensor(values, device=device) for values in (anchors, stiffness))
        objective = WithAnchors(FrameDivergence(graph, sizes, self.mean_size, settings.dof), *springs)
        result = descend(objective, torch.as_tensor(start, device=device), _SCHEDULE, callback=callback)
        points = result.points.cpu().numpy()

        self.n_frames += 1
        if STRAGGLERS * n >= self.mean_size:
            self.n_counted += 1
            self.mean_size += (n - self.mean_size) / self.n_counted
        if full:
            self.landmarks = features, points
        return points

    def _start(self, features: Matrix, anchors: np.ndarray, steady: np.ndarray) -> np.ndarray:
        """Steady units start where they were. The others start at the reading most like them, since a
        descent cannot carry a point across the map."""
        start, settings = anchors.copy(), self.settings
        loose, held = np.flatnonzero(~steady), np.flatnonzero(steady)
        if loose.size:
            assert self.landmarks is not None
            nearest = settings.nearest(features[loose], stack_rows([features[held], self.landmarks[0]]))
            places = np.concatenate([anchors[held], self.landmarks[1]])
            jitter = random_layout(len(loose), settings.n_components, settings.seed).numpy()
            start[loose] = places[nearest] + _JITTER * jitter
        return start
