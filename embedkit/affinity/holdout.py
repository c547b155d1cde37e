"""Novelty for wide data that is compared in its principal components."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from embedkit.affinity.index import NeighborIndex, build_index
from embedkit.affinity.novelty import CALIBRATION_ROWS, NoveltyScale, isolation
from embedkit.core.preprocess import InputSpace
from embedkit.core.validation import Matrix

_NEIGHBORS = 90
_HELD_OUT_SHARE = 0.2
_MOST_FITTED_ROWS = 50_000


@dataclass
class HeldOutNovelty:
    """Novelty calibrated on rows that took no part in finding the components.

    Components follow the noise of the rows they were fitted to. Those rows then lie farther apart than new
    rows ever do, and a scale calibrated on them calls nothing novel.
    """

    space: InputSpace
    index: NeighborIndex
    scale: NoveltyScale

    @classmethod
    def fit(
        cls, values: Matrix, *, pca: int, scale: bool, metric: Any, metric_params: Any
    ) -> "HeldOutNovelty":
        order = np.random.default_rng(0).permutation(values.shape[0])
        n_held = min(CALIBRATION_ROWS, 1 + int(_HELD_OUT_SHARE * len(order)))
        held, fitted = order[:n_held], order[n_held:][:_MOST_FITTED_ROWS]
        space, features = InputSpace.fit(values[fitted], scale=scale, pca=pca, metric=metric)
        index = build_index(features, metric, metric_params)
        return cls(space, index, NoveltyScale.fit(_scores(space, index, values[held])))

    def __call__(self, values: Matrix) -> np.ndarray:
        return self.scale(_scores(self.space, self.index, values))


def _scores(space: InputSpace, index: NeighborIndex, values: Matrix) -> np.ndarray:
    return isolation(index.query(space.transform(values), min(_NEIGHBORS, index.n_rows)).distances).numpy()
