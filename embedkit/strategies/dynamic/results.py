"""What a dynamic map reports beside its coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from embedkit.core.modelfile.codec import storable
from embedkit.data.time.timeline import Timeline


@storable("steps")
@dataclass(frozen=True, eq=False)
class Steps:
    """How far each row's unit has come since its reading before. One entry per row, frame after frame.

    A long `map_step` with a short `input_step` is an artefact of the map.

    Attributes
    ----------
    ids, frame : ndarray of shape (n_rows,)
        The row's unit, and the number of its frame.
    input_step, map_step : ndarray of shape (n_rows,)
        The distance after preprocessing, and on the map. Both are NaN at a unit's first reading.
    """

    ids: np.ndarray
    frame: np.ndarray
    input_step: np.ndarray
    map_step: np.ndarray

    @classmethod
    def of(cls, points: Timeline, steps: Sequence[np.ndarray], rows: np.ndarray, offset: int = 0) -> "Steps":
        """From each point's input and map step, each row's point, and the number of earlier frames."""
        ids, frame = points.unit_ids[points.unit[rows]], offset + points.frame[rows]
        return cls(ids, frame, *(lengths[rows] for lengths in steps))


class SweepPoint(NamedTuple):
    """Fidelity and movement at one λ. `movement` is the mean step over the map's root-mean-square radius."""

    stability: float
    kl_divergence: float
    preservation: float
    movement: float
    movement_correlation: float
