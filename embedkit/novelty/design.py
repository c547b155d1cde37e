"""Which views suit a reference, and the frames that they see it in."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from embedkit.core.modelfile.codec import storable
from embedkit.data.matrices import ANGULAR
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, Metric
from embedkit.novelty.profile import Profile
from embedkit.novelty.views.frames import MOST_AXES, FrameChoice, unit_ratio
from embedkit.novelty.views.local import LocalView
from embedkit.novelty.views.projection import Projection
from embedkit.novelty.views.whitening import Whitening

# Columns share a unit if their ranges are all within this factor of their median.
_SAME_UNIT, _SAME_UNIT_IF_WIDE = 10, 3


@storable("row_comparison")
@dataclass(frozen=True)
class Comparison:
    """How a model compares rows, as far as novelty follows it."""

    angular: str | None = None
    scale: bool = False
    pca: int | None = None
    linear: bool = True  # whether differences between rows mean anything to the metric

    @classmethod
    def of(cls, metric: Metric, space: InputSpace | None = None) -> Self:
        scale = space is not None and space.factor is not None and bool(np.ptp(space.factor))
        pca = None if space is None or space.axes is None else space.width
        angular = str(metric) if metric in ANGULAR and not scale else None
        return cls(angular, scale, pca, not callable(metric) and metric != "haversine")


@dataclass(frozen=True)
class Design:
    """The choices that the profiles of all folds share."""

    linear: FrameChoice
    local_views: dict[str, FrameChoice]
    main: FrameChoice  # the frame in which copies and time order are sought

    @classmethod
    def of(cls, rows: Matrix, comparison: Comparison, *, has_index: bool) -> Self:
        needed, pca = FrameChoice.axes_for(*rows.shape), comparison.pca
        wanted = min(pca, MOST_AXES) if pca and pca < rows.shape[1] else None
        n_axes = min(needed, wanted or needed) if needed else wanted
        by_range, as_given = FrameChoice(n_axes, "range"), FrameChoice(n_axes, "none")
        if not comparison.scale and unit_ratio(rows) > (_SAME_UNIT_IF_WIDE if needed else _SAME_UNIT):
            local_views = {"rescaled": by_range, "local": as_given}
        else:
            local_views = {"local": by_range if needed or comparison.scale else as_given}
        linear = by_range if needed else FrameChoice(None, "deviation")
        return cls(linear, {} if has_index else local_views, next(iter(local_views.values())))

    def fit(self, rows: Matrix, runs: np.ndarray | None, main: InputSpace | None = None) -> Profile:
        """The uncalibrated profile of rows without gaps. `main` is their main frame, if that is known."""
        frames = {self.main: main} if main else {}
        frames |= {
            choice: choice.fit(rows) for choice in {self.linear, *self.local_views.values()} - set(frames)
        }
        linear = frames[self.linear]
        whitening = Whitening.of_features(linear, Projection(linear)(rows)[:, : linear.width], runs)
        views = {name: LocalView.fit(frames[choice], rows, runs) for name, choice in self.local_views.items()}
        return Profile(views, whitening)
