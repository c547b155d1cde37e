"""What updates go on from, and how they map further readings."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from embedkit.affinity.neighbors.steps import step_lengths
from embedkit.core.modelfile.codec import storable
from embedkit.core.progress import Callback
from embedkit.data.time.points import SAME_TICK
from embedkit.data.time.readings import stack_rows
from embedkit.data.time.timeline import Timeline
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
from embedkit.strategies.dynamic.links import StepProjection, StepStatistics
from embedkit.strategies.dynamic.online.last_readings import LastReadings
from embedkit.strategies.dynamic.online.paths import Links, place_paths
from embedkit.strategies.dynamic.problem import Problem, Solution
from embedkit.strategies.dynamic.settings import DynamicSettings
from embedkit.strategies.frozen.reference import ReferenceMap

_SCHEDULE = [Phase(30, momentum=0.8), Phase(10, momentum=0.5)]
_ORDINARY_STIFFNESS = 0.25
_CLEAR_JUMP = 2  # times the shortest
_JITTER = 0.01  # parts newcomers that start from the same landmark


class Mapped(NamedTuple):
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
    def after(cls, problem: Problem, solution: Solution) -> "UpdateState":
        timeline, settings, reference, landmarks = problem.timeline, problem.settings, None, None
        if problem.index is not None:
            embedding = torch.as_tensor(solution.points, device=problem.device)
            reference = ReferenceMap.build(
                problem.index, embedding, perplexity=settings.perplexity, dof=settings.dof
            )
        else:
            rows = np.flatnonzero(timeline.frame == problem.full_frames[-1])
            landmarks = problem.features[rows], solution.points[rows]
        return cls(
            settings=settings,
            statistics=problem.statistics,
            guide=solution.guide,
            last_time=timeline.frame_times.values[-1:].copy(),
            time_kind=timeline.frame_times.kind,
            n_frames=timeline.n_frames,
            mean_size=problem.mean_size,
            n_counted=len(counted_sizes(timeline.frame_sizes)),
            reference=reference,
            landmarks=landmarks,
        )

    def next_times(self, last_readings: LastReadings, counted: Timeline) -> Times:
        """Times at the usual gap for new frames 0, 1, ...: after the last, or when pooled each unit's own."""
        start = self.last_time
        if self.settings.pooled:
            start = last_readings.recall("times", counted.unit_ids, self.last_time)[counted.unit]
        return Times(later_by(start, (counted.frame + 1) * (self.statistics.gap or 1)), self.time_kind)

    def check_kind(self, times: Times) -> None:
        if times.kind != self.time_kind:
            raise ValueError(f"The map's times are {self.time_kind}, but the update's are {times.kind}.")

    def check_order(self, last_readings: LastReadings, timeline: Timeline) -> None:
        """Frames must follow the last frame; pooled readings only their own unit's last."""
        times, pooled = timeline.times, self.settings.pooled
        if pooled:
            last = last_readings.recall("times", timeline.unit_ids, self.last_time)[timeline.unit]
            late = (times.values <= last) & last_readings.knows(timeline.unit_ids)[timeline.unit]
        else:
            tick = SAME_TICK * self.statistics.gap * self.settings.common_ticks
            last, late = self.last_time, elapsed(times.values[:1], self.last_time) <= tick
        if late.any():
            row = int(late.argmax())
            whose = f"reading of id {timeline.ids[row].item()!r}" if pooled else "frame"
            advice = (
                "To add older rows, fit again." if pooled else "Hand over each frame whole, or fit again."
            )
            raise ValueError(
                f"The update's time {times.describe(row)} is not after the last {whose}, at "
                f"{Times(last, times.kind).describe(row)}. {advice}"
            )

    def gaps(self, last_readings: LastReadings, timeline: Timeline) -> np.ndarray:
        """The time since each reading's one before, which may be of an earlier call; NaN if there is none."""
        gaps, ids, first = timeline.gaps, timeline.unit_ids, timeline.path_order[timeline.path_ends[0]]
        since = elapsed(timeline.times.values[first], last_readings.recall("times", ids, self.last_time))
        gaps[first] = np.where(last_readings.knows(ids), since, np.nan)
        return gaps

    def add(
        self, last_readings: LastReadings, features: Matrix, timeline: Timeline, switched: np.ndarray,
        device: torch.device, callback: Callback | None,
    ) -> Mapped:  # fmt: skip
        """Map readings that are sorted by frame, and remember each unit's last."""
        settings, ids, n = self.settings, timeline.unit_ids, features.shape[0]
        first, last = (timeline.path_order[ends] for ends in timeline.path_ends)
        # The units' readings from before this call follow the new ones, as rows n, n + 1, ...
        previous = np.append(timeline.previous, np.full(len(ids), -1))
        previous[first] = np.where(last_readings.knows(ids), n + np.arange(len(ids)), -1)
        rows = stack_rows([features, last_readings.features(ids, features[first])])
        last_points = last_readings.recall("points", ids, np.zeros((1, settings.n_components), np.float32))
        steps, gaps = settings.steps(rows, previous)[:n], self.gaps(last_readings, timeline)

        statistics = self.statistics.completed(steps, gaps)
        wanted = np.zeros((n, settings.n_components), np.float32)
        if self.guide is not None:
            wanted[:] = self.guide.wanted(features, rows[previous[:n]], steps, statistics)
        # The filter has gone part of the way before a switch is certain, so its last step looks ordinary.
        judged = np.where(switched, np.maximum(steps, _CLEAR_JUMP * statistics.jump), steps)
        links = Links(
            previous[:n], statistics.stiffness(settings.stability, settings.weights, judged, gaps), wanted
        )
        if self.reference is not None:
            points = place_paths(self.reference, features, timeline.path_order, links, last_points, callback)
            # Units may report one by one for the latest frame.
            self.n_frames += timeline.n_frames - int(timeline.frame_times.values[0] == self.last_time[0])
        else:
            steady = (links.previous >= 0) & ~statistics.strayed(judged)
            points = np.concatenate([np.zeros_like(wanted), last_points])
            for frame in np.split(np.arange(n), timeline.frame_sizes.cumsum()[:-1]):
                springs = _Springs(
                    points[links.previous[frame]] + wanted[frame], links.stiffness[frame], steady[frame]
                )
                points[frame] = self._map_frame(features[frame], springs, device, callback)

        points, self.statistics = points[:n], statistics
        self.last_time = np.maximum(self.last_time, timeline.frame_times.values[-1])
        last_readings.remember(ids, features[last], points=points[last], times=timeline.times.values[last])
        return Mapped(points, steps, step_lengths(np.concatenate([points, last_points]), previous)[:n])

    def _map_frame(
        self, features: Matrix, springs: "_Springs", device: torch.device, callback: Callback | None
    ) -> np.ndarray:
        settings, (anchors, stiffness, steady) = self.settings, springs
        n, start = len(anchors), self._start(features, anchors, steady)
        sizes = np.array([n])
        full = is_full(sizes, self.mean_size)[0]
        if not full:
            # Too few neighbours are present to keep a unit without a firm link where it belongs.
            loose = ~steady & (stiffness < _ORDINARY_STIFFNESS)
            anchors = np.where(loose[:, None], start, anchors)
            stiffness = np.where(loose, _ORDINARY_STIFFNESS, stiffness)
        divergence = FrameDivergence(
            frame_graph(features, sizes, settings, device), sizes, self.mean_size, settings.dof
        )
        objective = WithAnchors(
            divergence, *(torch.as_tensor(part, device=device) for part in (anchors, stiffness))
        )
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


class _Springs(NamedTuple):
    """Of one frame's units."""

    anchors: np.ndarray
    stiffness: np.ndarray
    steady: np.ndarray  # known, and not so changed that it may belong elsewhere
