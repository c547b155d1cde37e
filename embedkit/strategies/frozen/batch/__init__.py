"""Whole batches on a frozen map: their shift, their new groups, islands for those, and a map that grows."""

from embedkit.strategies.frozen.batch.extension import extended
from embedkit.strategies.frozen.batch.placing import place_batch
from embedkit.strategies.frozen.batch.result import BatchPlacement

__all__ = ["BatchPlacement", "extended", "place_batch"]
