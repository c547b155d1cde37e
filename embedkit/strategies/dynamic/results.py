"""What a dynamic map reports beside its coordinates."""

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
    ids, frame : the row's unit, and the number of its frame
    input_step : the distance after preprocessing; NaN at a unit's first reading
    map_step : the distance on the map; NaN at a unit's first reading
    """

    ids: np.ndarray
    frame: np.ndarray
    input_step: np.ndarray
    map_step: np.ndarray

    @classmethod
    def of(
        cls,
        points: Timeline,
        input_step: np.ndarray,
        map_step: np.ndarray,
        rows: np.ndarray,
        first_frame: int = 0,
    ) -> "Steps":
        """From one entry per point, and each row's point."""
        return cls(
            points.unit_ids[points.unit[rows]],
            first_frame + points.frame[rows],
            input_step[rows],
            map_step[rows],
        )


class SweepPoint(NamedTuple):
    """Fidelity and movement at one λ. `movement` is the mean step over the map's root-mean-square radius."""

    stability: float
    kl_divergence: float
    preservation: float
    movement: float
    movement_correlation: float
