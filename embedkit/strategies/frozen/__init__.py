"""Placing new rows on a map that does not move."""

from embedkit.strategies.frozen.atlas import Atlas
from embedkit.strategies.frozen.estimator import AtlasEstimator, FrozenMap
from embedkit.strategies.frozen.placement import Placement

__all__ = ["Atlas", "AtlasEstimator", "FrozenMap", "Placement"]
