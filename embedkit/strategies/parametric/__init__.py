"""Parametric t-SNE: a network that maps a row in one forward pass."""

from embedkit.strategies.parametric.estimator import ParametricTSNE
from embedkit.strategies.parametric.extension import Shift
from embedkit.strategies.parametric.stream import StreamBatch

__all__ = ["ParametricTSNE", "Shift", "StreamBatch"]
