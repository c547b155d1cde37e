"""A pooled map that takes in further readings, with an island for each state that it lacks."""

import numpy as np

from embedkit.data.matrices import dense
from embedkit.data.types import Matrix
from embedkit.strategies.dynamic.online.last_readings import LastReadings
from embedkit.strategies.frozen.batch import extended
from embedkit.strategies.frozen.batch.placing import move_to_islands
from embedkit.strategies.frozen.reference import ReferenceMap

_FEWEST_ROWS = 5  # that make an island


def with_readings(
    reference: ReferenceMap, features: Matrix, states: np.ndarray, is_mapped: np.ndarray
) -> tuple[ReferenceMap, np.ndarray]:
    """The larger map, and the readings' points. `is_mapped` says which states the map has already."""
    fields = reference.collect(features, ["embedding", "neighbors"])
    gets_island = ~is_mapped & (np.bincount(states, minlength=len(is_mapped)) >= _FEWEST_ROWS)
    if gets_island.any():
        group = np.where(gets_island, gets_island.cumsum() - 1, -1)[states]
        move_to_islands(reference, fields, dense(features), group, reference.index.n_rows)
    points = fields["embedding"]
    return extended(reference, features, points), points.cpu().numpy()


def move_units(last_readings: LastReadings, reference: ReferenceMap, states: np.ndarray) -> None:
    """Units that are in these states go on from their new islands. A link would hold them on the old map."""
    last = last_readings.to_arrays()
    if (units := np.flatnonzero(np.isin(last["state"], states))).size:
        points = reference.collect(last["features"][units], ["embedding"])["embedding"]
        last_readings.remember(last["ids"][units], points=points.cpu().numpy())
