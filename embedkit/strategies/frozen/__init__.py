"""Placing new rows on a map that does not move."""

from embedkit.strategies.frozen.batch.result import BatchPlacement
from embedkit.strategies.frozen.estimator import FrozenMap, ReferenceEstimator
from embedkit.strategies.frozen.reference import ReferenceMap
from embedkit.strategies.placement import Placement

__all__ = ["BatchPlacement", "FrozenMap", "Placement", "ReferenceEstimator", "ReferenceMap"]
