"""Placing new rows on a map that does not move."""

from embedkit.strategies.frozen.estimator import FrozenMap, ReferenceEstimator
from embedkit.strategies.frozen.reference import ReferenceMap
from embedkit.strategies.placement import Placement

__all__ = ["FrozenMap", "Placement", "ReferenceEstimator", "ReferenceMap"]
