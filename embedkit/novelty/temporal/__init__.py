"""What ordinary readings look like over time: learned with the detector, and used by `Monitor`."""

from embedkit.novelty.temporal.baseline import Series, TemporalBaseline

__all__ = ["Series", "TemporalBaseline"]
