"""What every repulsion method offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import ClassVar, NamedTuple

from torch import Tensor

from embedkit.core.simd import WIDE
from embedkit.forces.student import Forces


class Evaluation(NamedTuple):
    """A method, ready to run on one map."""

    nanoseconds: float  # an estimate, not a clock's reading: choices must be the same on every run
    run: Callable[[], Forces]  # Σ w·u·Δ and Σ w over all points, each point itself included


@dataclass
class RepulsionMethod(ABC):
    """One way to sum the repulsion within a map. It serves one descent, and may keep state between steps."""

    angle: float
    dof: float

    most_dimensions: ClassVar[float] = inf

    @abstractmethod
    def prepare(self, points: Tensor) -> Evaluation | None:
        """None if the method does not suit this map."""

    def observe(self, pull: Tensor, exaggeration: float) -> None:  # noqa: B027
        """Told each point's Σ p·u once a step, for a method whose accuracy follows the map's density."""

    @property
    def pair_ns(self) -> float:
        """The time for one pair of points."""
        return (1.2 if self.dof == 1 else 5) / WIDE
