"""Checks of settings, with errors that say what would work."""

from collections.abc import Collection
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_number(
    name: str, value: Any, *, above: float | None = None, low: float | None = None, high: float | None = None
) -> float:
    """A finite number that is greater than `above`, at least `low` and at most `high`."""
    bounds = {"above": above, "at least": low, "at most": high}
    if isinstance(value, Real) and not isinstance(value, bool) and isfinite(number := float(value)):
        too_low = (above is not None and number <= above) or (low is not None and number < low)
        if not too_low and (high is None or number <= high):
            return number
    wanted = " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
    raise ValueError(f"{name} must be a number {wanted}; got {value!r}.")


def check_integer(name: str, value: Any, *, low: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < low:
        raise ValueError(f"{name} must be an integer of at least {low}; got {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    if not (value is None or np.isscalar(value)) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_dof(dof: object) -> float:
    """The degrees of freedom of the map's kernel, within the range that float32 can follow."""
    return check_number("dof", dof, low=0.01, high=1000)


def check_seed(random_state: Any) -> int:
    """An integer seed. None means 0, so that defaults repeat and no global generator is touched."""
    if random_state is None:
        return 0
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return check_integer("random_state", random_state, low=0)
