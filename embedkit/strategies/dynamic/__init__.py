"""Dynamic t-SNE: maps of units over time."""

from embedkit.data.time.tables import Changes, Episodes, Transitions
from embedkit.strategies.dynamic.estimator import DynamicTSNE
from embedkit.strategies.dynamic.results import Steps, SweepPoint

__all__ = ["Changes", "DynamicTSNE", "Episodes", "Steps", "SweepPoint", "Transitions"]
