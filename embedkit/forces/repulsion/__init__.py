"""Repulsion within a map. A new method is a subclass of `RepulsionMethod`, listed in `METHODS`."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from embedkit.core.arguments import check_choice
from embedkit.core.device import map_on
from embedkit.core.kernels import uses_kernels
from embedkit.forces.repulsion.barnes_hut import BarnesHut
from embedkit.forces.repulsion.base import Evaluation, RepulsionMethod
from embedkit.forces.repulsion.exact import Exact
from embedkit.forces.repulsion.fft import FFT
from embedkit.forces.student import Forces

METHODS: dict[str, type[RepulsionMethod]] = {"exact": Exact, "barnes_hut": BarnesHut, "fft": FFT}

_ALWAYS_EXACT = 2500  # points, on a CPU
_ALWAYS_EXACT_ON_TENSORS = 4096


def check_method(method: str, n_components: int) -> str:
    check_choice("method", method, ("auto", *METHODS))
    if method != "auto" and n_components > (most := METHODS[method].most_dimensions):
        raise ValueError(
            f"method={method!r} maps into 1 to {most} dimensions, not {n_components}. Use 'auto' or 'exact'."
        )
    return method


@dataclass
class _Choice(RepulsionMethod):
    """The `wanted` method. For "auto", and where that method does not suit the map, the quickest just now."""

    wanted: str

    def __post_init__(self) -> None:
        self.methods = {name: method(self.angle, self.dof) for name, method in METHODS.items()}

    def observe(self, pull: Tensor, exaggeration: float) -> None:
        for method in self.methods.values():
            method.observe(pull, exaggeration)

    def prepare(self, points: Tensor) -> Evaluation | None:
        if self.wanted != "auto" and (evaluation := self.methods[self.wanted].prepare(points)):
            return evaluation
        if len(points) <= (_ALWAYS_EXACT if uses_kernels(points) else _ALWAYS_EXACT_ON_TENSORS):
            return self.methods["exact"].prepare(points)
        able = [method for method in self.methods.values() if points.shape[1] <= method.most_dimensions]
        return min(filter(None, (method.prepare(points) for method in able)), key=lambda one: one.nanoseconds)


class Repulsion:
    """Called with a map, returns Σ w·u·Δ and Σ w over each point's others.

    With `segments`, only points in the same run `segments[s]:segments[s + 1]` repel each other.
    """

    def __init__(
        self, method: str = "auto", angle: float = 0.5, dof: float = 1.0, segments: np.ndarray | None = None
    ) -> None:
        self.method, self.angle, self.dof = method, angle, dof
        self._parts: list[tuple[slice, RepulsionMethod]] = (
            [(slice(None), _Choice(angle, dof, method))] if segments is None else self._split(segments)
        )

    def _split(self, segments: np.ndarray) -> list[tuple[slice, RepulsionMethod]]:
        """Each large segment gets a method of its own, and each run of small ones a single exact call."""
        large = np.flatnonzero(np.diff(segments) > _ALWAYS_EXACT)
        parts: list[tuple[slice, RepulsionMethod]] = []
        settings = self.angle, self.dof
        for first, last in pairwise(np.unique([0, *large, *(large + 1), len(segments) - 1])):
            bounds = segments[first : last + 1]
            method = (
                _Choice(*settings, self.method) if first in large else Exact(*settings, bounds - bounds[0])
            )
            parts.append((slice(bounds[0], bounds[-1]), method))
        return parts

    def observe(self, pull: Tensor, exaggeration: float) -> None:
        """Take note of each point's Σ p·u, which says how accurate the next calls must be."""
        for rows, method in self._parts:
            method.observe(pull[rows], exaggeration)

    def __call__(self, points: Tensor) -> Forces:
        def run(part: tuple[slice, RepulsionMethod]) -> Forces:
            evaluation = part[1].prepare(points[part[0]])
            assert evaluation  # the exact sum suits every map
            return evaluation.run()

        parts = map_on(points.device, run, self._parts)
        vectors, sums = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        return Forces(vectors, sums.sub_(1))
