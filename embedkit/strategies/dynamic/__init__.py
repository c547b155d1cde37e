"""Dynamic t-SNE: maps of units over time."""

from embedkit.strategies.dynamic.estimator import DynamicTSNE
from embedkit.strategies.dynamic.results import Steps, SweepPoint

__all__ = ["DynamicTSNE", "Steps", "SweepPoint"]
