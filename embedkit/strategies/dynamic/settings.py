"""A dynamic map's arguments, checked and with "auto" resolved."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from embedkit.affinity import build_index
from embedkit.affinity.neighbors.steps import step_lengths
from embedkit.core.modelfile.codec import storable
from embedkit.data.time.points import tick_together
from embedkit.data.time.timeline import Timeline
from embedkit.data.types import Matrix, Metric, MetricParams

_FRAME_STABILITY, _POOLED_STABILITY = 1.0, 0.012
_GUIDED_FACTOR = 4  # guided links let units move, so they can be stiffer
_SMALLEST_FRAME = 10
_MUCH_OF_THE_CHANGE = 0.25
_CHANCE = 1e-6
_MORE_THAN_NOISE = 0.02  # of all variance within units


@storable("resolved_settings")
@dataclass(frozen=True)
class DynamicSettings:
    """The checked arguments of a fit, which its updates go on using."""

    n_components: int
    pooled: bool
    stability: float
    weights: str
    perplexity: list[float]
    metric: Metric
    metric_params: MetricParams
    seed: int
    dof: float = 1.0
    filter_span: float = 1.0  # how many successive readings were blended into each
    common_ticks: bool = False  # whether frames were gathered from clocks that differ a little

    def steps(self, features: Matrix, previous: np.ndarray) -> np.ndarray:
        return step_lengths(features, previous, self.metric, self.metric_params)

    def nearest(self, features: Matrix, among: Matrix) -> np.ndarray:
        """For each row of `features`, the nearest row of `among`."""
        index = build_index(among, self.metric, self.metric_params, exact=True)
        return index.query(features, 1).indices[:, 0].numpy()


def default_stability(pooled: bool, weights: str) -> float:
    usual = _POOLED_STABILITY if pooled else _FRAME_STABILITY
    return usual * _GUIDED_FACTOR if weights == "guided" else usual


def must_pool(scope: str, timeline: Timeline, perplexity: list[float], is_long: bool) -> bool:
    """Whether pooling was asked for, or the frames are too small or too scattered to be maps."""
    scattered = is_long and not tick_together(timeline)
    if scope == "frame" and (scattered or timeline.frame_sizes.max() == 1):
        cause = "The units are not read at the same times" if scattered else "Every frame holds one unit"
        raise ValueError(
            f"{cause}, so they cannot be compared within frames. Use scope='pooled', or an interval that "
            "gathers readings into frames."
        )
    if scope != "auto" or timeline.n_frames == 1:
        return scope == "pooled"
    return scattered or bool(
        np.median(timeline.frame_sizes[timeline.frame]) <= max(_SMALLEST_FRAME, *perplexity)
    )


def hides_change(readings: np.ndarray, timeline: Timeline, noise: float) -> bool:
    """Whether much of the units' change is shared by all of them, which maps of single frames cannot show.

    `readings` come path after path, and `noise` is the variance in each that is no change at all.
    """
    unit, frame = timeline.unit[timeline.path_order], timeline.frame[timeline.path_order]
    within = between = 0.0
    for axis in readings.T:
        change = axis - (np.bincount(unit, axis) / np.bincount(unit))[unit]
        within += change @ change
        between += np.sum(np.bincount(frame, change) ** 2 / timeline.frame_sizes)
    n_links = len(unit) - len(timeline.unit_ids)
    by_chance = within * (timeline.n_frames - 1) / max(n_links, 1)
    freedom = max((timeline.n_frames - 1) * readings.shape[1], 1)
    is_real = between > by_chance * chdtri(freedom, _CHANCE) / freedom
    much = max(_MUCH_OF_THE_CHANGE * (within - noise * n_links), _MORE_THAN_NOISE * within)
    return bool(is_real and between - by_chance > much)
