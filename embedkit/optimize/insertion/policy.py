"""Where insertion seeks a new row's minimum. The tensor form and the kernel both read it from here.

The cost has a minimum near every island that holds neighbours, and attraction alone decides where those
are. So eight candidates start at the nearest neighbours and descend under attraction, which is cheap. The two
best that end apart are refined under the whole cost. A row with an anchor starts the second of these there.

A row whose neighbours are scattered costs least in empty space, where q is nearly uniform. That place says
nothing, so each round ends with a projection to within a radius of one of the row's neighbours.
"""

from typing import Any

from numba.extending import overload

from embedkit.core.kernels import inlined
from embedkit.core.simd import LANES

CANDIDATES = LANES
REFINED = 2
STEPS, MOMENTUM = 6, 0.6  # of one round; candidates take one, and those that are refined `ROUNDS` more
ROUNDS = 3
SAME_PLACE = 1.0  # squared distance within which two candidates count as one, and gathered sources serve
SQUARED_RADIUS = 4.0  # about 99% of a t-SNE map's own points have another within two kernel widths


def _clamp(values: Any, low: float, high: float) -> Any:
    return values.clamp(low, high)


@overload(_clamp)
def _clamp_number(values, low, high):  # type: ignore[no-untyped-def]
    return lambda values, low, high: min(max(values, low), high)


@inlined
def squared_radius(anchor_gap: Any, stiffness: Any) -> Any:
    """Only a firm anchor widens the radius, and at most to its own squared distance from the neighbours."""
    return _clamp(anchor_gap * _clamp(stiffness * anchor_gap, 0.0, 1.0), SQUARED_RADIUS, 1e38)


@inlined
def starts_at_anchor(number: int, stiffness: Any) -> Any:
    """Whether the `number`-th refinement starts at the row's anchor instead of at a candidate."""
    return (stiffness > 0) & (number == REFINED - 1)


@inlined
def projected(point: Any, neighbor: Any, squared: Any, limit: Any) -> Any:
    """`point`, which is at `squared` distance from `neighbor`, moved to squared distance `limit` from it."""
    return neighbor + (point - neighbor) * (limit / squared) ** 0.5
