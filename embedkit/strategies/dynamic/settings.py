"""A dynamic map's arguments, checked and with "auto" resolved."""

from dataclasses import dataclass

import numpy as np

from embedkit.affinity import build_index
from embedkit.affinity.neighbors.steps import step_lengths
from embedkit.core.modelfile.codec import storable
from embedkit.data.types import Matrix, Metric, MetricParams

_FRAME_STABILITY, _POOLED_STABILITY = 1.0, 0.012
_GUIDED_FACTOR = 4  # guided links let units move, so they can be stiffer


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

    def steps(self, features: Matrix, previous: np.ndarray) -> np.ndarray:
        return step_lengths(features, previous, self.metric, self.metric_params)

    def nearest(self, features: Matrix, among: Matrix) -> np.ndarray:
        """For each row of `features`, the nearest row of `among`."""
        index = build_index(among, self.metric, self.metric_params, exact=True)
        return index.query(features, 1).indices[:, 0].numpy()


def default_stability(pooled: bool, weights: str) -> float:
    usual = _POOLED_STABILITY if pooled else _FRAME_STABILITY
    return usual * _GUIDED_FACTOR if weights == "guided" else usual
