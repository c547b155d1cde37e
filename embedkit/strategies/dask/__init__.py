"""Run a fitted model over a Dask array or frame, block by block and only when asked.

Dask is imported only by callers who already hold one of its collections.
"""

from embedkit.strategies.dask.blocks import is_lazy, transform
from embedkit.strategies.dask.placement import LazyPlacement, place

__all__ = ["LazyPlacement", "is_lazy", "place", "transform"]
