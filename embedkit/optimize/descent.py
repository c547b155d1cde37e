"""The descent loop that every strategy runs: momentum, gains and exaggeration, driven by phases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from embedkit.core.kernels import as_array, axes_of, kernel, primitive
from embedkit.core.progress import Callback, Progress
from embedkit.core.threads import parallel_for
from embedkit.optimize.schedules import Phase

_GAIN_RISE, _GAIN_DECAY, _LEAST_GAIN = 0.2, 0.8, 0.01
_STEPS_PER_CHECK = 50
_LEAST_CURVATURE = 0.02


class Slope(NamedTuple):
    """An objective at one layout."""

    gradient: Tensor  # (n, d), of n/4 times the KL divergence and so of order one
    step_sizes: Tensor  # (n,), the inverse of each point's curvature


def step_sizes(pull: Tensor, exaggeration: float) -> Tensor:
    """The inverse of the attraction's curvature, given each point's Σ p·u."""
    return (pull + _LEAST_CURVATURE).mul_(exaggeration).reciprocal_()


class Objective(Protocol):
    def slope(self, points: Tensor, exaggeration: float) -> Slope: ...

    def cost(self, points: Tensor) -> float: ...


@dataclass(frozen=True)
class EarlyStop:
    """Ends a phase whose cost has not fallen for `patience` steps, or whose gradient has all but vanished."""

    patience: int
    min_grad_norm: float


StopReason = Literal["finished", "callback", "no progress", "small gradient"]


class DescentResult(NamedTuple):
    points: Tensor
    n_iter: int
    stop_reason: StopReason


def descend(
    objective: Objective,
    start: Tensor,
    phases: Sequence[Phase],
    *,
    callback: Callback | None = None,
    early_stop: EarlyStop | None = None,
    present: Callable[[Tensor], Tensor] = lambda points: points,
    use_gains: bool = True,
    draft: Objective | None = None,
) -> DescentResult:
    """Move a copy of `start` downhill. `present` turns the points into the map that the callback sees.

    A `draft` is a cheaper stand-in for the objective, which gives the slope in all phases but the last.
    """
    points = start.clone(memory_format=torch.contiguous_format)
    velocity, gains = torch.zeros_like(points), torch.ones_like(points)
    n_steps, done = sum(phase.steps for phase in phases), 0
    reason: StopReason = "finished"
    for number, phase in enumerate(phases, start=1):
        followed = draft if draft and number < len(phases) else objective
        if phase.restart:
            velocity.zero_()
            gains.fill_(1)
        rule, reason = _StoppingRule(objective, early_stop, phase), "finished"
        for step in range(phase.steps):
            gradient, sizes = followed.slope(points, phase.exaggeration_at(step))
            if phase.learning_rate is not None:
                sizes = torch.full_like(sizes, 4 * phase.learning_rate / len(points))
            advance(
                points, velocity, gains, gradient, sizes, phase.momentum, phase.max_step or inf, use_gains
            )
            done += 1
            if callback and callback(
                Progress(done, n_steps, partial(present, points), partial(objective.cost, points))
            ):
                return DescentResult(points, done, "callback")
            if stalled := rule.stalled(step + 1, points, gradient):
                reason = stalled
                break
    return DescentResult(points, done, reason)


class _StoppingRule:
    """Applies an `EarlyStop` to one phase."""

    def __init__(self, objective: Objective, rule: EarlyStop | None, phase: Phase) -> None:
        self.objective, self.phase = objective, phase
        self.rule = rule if phase.final_exaggeration is None else None  # a moving target never settles
        self.best_cost, self.best_step = inf, 0

    def stalled(self, step: int, points: Tensor, gradient: Tensor) -> StopReason | None:
        if self.rule is None or step % _STEPS_PER_CHECK:
            return None
        if 4 * float(gradient.norm()) / len(points) <= self.rule.min_grad_norm:
            return "small gradient"
        # Under exaggeration the KL divergence is not what is being lowered.
        if self.rule.patience < self.phase.steps and self.phase.exaggeration == 1:
            if (cost := self.objective.cost(points)) < self.best_cost:
                self.best_cost, self.best_step = cost, step
            elif step - self.best_step > self.rule.patience:
                return "no progress"
        return None


@kernel
def _advance_rows(
    start: int, stop: int, points: Any, velocity: Any, gains: Any, gradient: Any, sizes: Any,
    momentum: float, max_step: float, use_gains: bool, axes: Any,
) -> None:  # fmt: skip
    d = np.uint64(len(axes))
    for i in range(np.uint64(start), np.uint64(stop)):
        length = np.float32(0)
        for axis in range(d):
            at = i * d + axis
            gain = gains[at]
            rising, falling = gain + np.float32(_GAIN_RISE), gain * np.float32(_GAIN_DECAY)
            adapted = rising if velocity[at] * gradient[at] < 0 else falling
            adapted = adapted if adapted > np.float32(_LEAST_GAIN) else np.float32(_LEAST_GAIN)
            gains[at] = gain = adapted if use_gains else gain
            velocity[at] = move = np.float32(momentum) * velocity[at] - gain * sizes[i] * gradient[at]
            length += move * move
        share = np.float32(max_step) / np.sqrt(length)
        share = share if share < 1 else np.float32(1)
        for axis in range(d):
            velocity[i * d + axis] *= share
            points[i * d + axis] += velocity[i * d + axis]


def _advance_kernel(
    points: Tensor, velocity: Tensor, gains: Tensor, gradient: Tensor, sizes: Tensor,
    momentum: float, max_step: float, use_gains: bool,
) -> None:  # fmt: skip
    arrays = [as_array(tensor).ravel() for tensor in (points, velocity, gains, gradient, sizes)]
    parallel_for(
        len(points), 2, _advance_rows, *arrays, float(momentum), float(max_step), use_gains, axes_of(points)
    )


@primitive(_advance_kernel)
def advance(
    points: Tensor, velocity: Tensor, gains: Tensor, gradient: Tensor, sizes: Tensor,
    momentum: float, max_step: float, use_gains: bool,
) -> None:  # fmt: skip
    """One step, in place. A coordinate's gain grows while it goes downhill, and shrinks on overshooting."""
    if use_gains:
        adapted = torch.where(velocity * gradient < 0, gains + _GAIN_RISE, gains * _GAIN_DECAY)
        gains.copy_(adapted.clamp_(min=_LEAST_GAIN))
    velocity.mul_(momentum).sub_(gains * sizes[:, None] * gradient)
    points.add_(velocity.mul_((max_step / velocity.norm(dim=1, keepdim=True)).clamp_(max=1)))
