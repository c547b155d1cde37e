"""Placing new rows on a map that does not move."""

from embedkit.strategies.frozen.estimator import FrozenMap, ReferenceEstimator
from embedkit.strategies.frozen.placement import Placement
from embedkit.strategies.frozen.reference import ReferenceMap

__all__ = ["FrozenMap", "Placement", "ReferenceEstimator", "ReferenceMap"]
