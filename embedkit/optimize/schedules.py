"""What the descent does when: phases, and the named schedules made of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from embedkit.core.arguments import check_choice, check_integer, check_number
from embedkit.core.modelfile.codec import storable

COARSE_ROWS = 12_000  # the fast schedule arranges larger maps on a coarse graph first
_THIN_ROWS = 4096
_FEW_ROWS = 1000  # so few that care costs nothing
_GENTLE_RECIPROCITY = 0.9  # above it, P is of curves or tight clusters; a user's own graph counts as 1
_TIGHT_RECIPROCITIES = (0.8, 0.86)
_CLASSIC_START = 1e-4  # the size of layout that a fixed learning rate expects
_MAX_STEP = 5.0
_NAMES = ("auto", "fast", "classic")


@storable("phase")
@dataclass(frozen=True)
class Phase:
    """A run of descent steps with one set of settings.

    Parameters
    ----------
    steps : int
        How many.
    exaggeration : float, default=1.0
        Factor on the attraction.
    momentum : float, default=0.8
        Share of the last step that is kept.
    final_exaggeration : float, optional
        If given, the exaggeration moves geometrically to this value.
    learning_rate : float, optional
        In scikit-learn's units. Without one, each point takes the step that its curvature allows.
    max_step : float or None, default=5.0
        The longest move of a point in one step; None for no limit.
    restart : bool, default=False
        Begin at rest and with fresh gains.

    Examples
    --------
    >>> from embedkit import Phase
    >>> schedule = [Phase(100, exaggeration=9, final_exaggeration=1), Phase(200, momentum=0.9)]
    >>> schedule[0].exaggeration_at(50)
    3.0
    """

    steps: int
    exaggeration: float = 1.0
    momentum: float = 0.8
    final_exaggeration: float | None = None
    learning_rate: float | None = None
    max_step: float | None = _MAX_STEP
    restart: bool = False

    def __post_init__(self) -> None:
        check_integer("steps", self.steps, low=0)
        check_number("exaggeration", self.exaggeration, above=0)
        check_number("momentum", self.momentum, low=0, high=0.9999)
        for name in ("final_exaggeration", "learning_rate", "max_step"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), above=0)

    def exaggeration_at(self, step: int) -> float:
        if self.final_exaggeration is None:
            return self.exaggeration
        return float(self.exaggeration * (self.final_exaggeration / self.exaggeration) ** (step / self.steps))


def fast_schedule(
    n_rows: int,
    early_exaggeration: float = 12.0,
    exaggeration: float = 1.0,
    *,
    arranged: bool = False,
    reciprocity: float = 0.0,
) -> list[Phase]:
    """Arrange the clusters, inflate the map at high momentum, then cool so that no point is left in flight.

    A start that is `arranged` needs fewer exaggerated steps. Short steps keep points from being flung.
    Tight little clusters, which a high `reciprocity` marks, need longer to settle.
    """
    early = max(early_exaggeration, exaggeration)
    size = np.log10(n_rows)  # larger maps have farther to go
    momentum, stride = float(np.interp(size, [3, 4, 4.8], [0.97, 0.98, 0.99])), n_rows**0.5 / 120
    early_steps = 50 if arranged else round(float(np.interp(size, [3.3, 4], [70, 110])))
    inflating = Phase(65, exaggeration, momentum, max_step=min(3.0, max(1.0, stride)))
    if arranged:  # a little less attraction inflates a large map sooner, and without hairline cracks
        steps = round(float(np.interp(size, [5, 6], [57, 95])))
        inflating = replace(
            inflating, steps=steps, exaggeration=0.8 * exaggeration, final_exaggeration=0.9 * exaggeration
        )
    cooling = float(np.interp(size, [4.3, 4.8], [40, 20])) if arranged else 25
    tightness = float(np.interp(reciprocity, _TIGHT_RECIPROCITIES, [0, 1]))
    return [
        Phase(early_steps, early, 0.9, final_exaggeration=exaggeration, max_step=1.0),
        inflating,
        Phase(
            round(cooling + 80 * tightness),
            exaggeration,
            0.8 + 0.1 * tightness,
            max_step=2.5,
        ),
    ]


def gentle_schedule(n_rows: int, early_exaggeration: float, exaggeration: float) -> list[Phase]:
    """The fast schedule for curves, sheets and tight little clusters, which tear or jam when hurried.

    A harder squeeze irons out the start's folds, and then the map grows in short steps.
    """
    early = max(early_exaggeration, exaggeration)
    size = min(6.0, max(1.0, (n_rows / 3000) ** 0.5))
    easing, growing = (50, 200) if n_rows <= _FEW_ROWS else (120, 160)  # long curves need a slow release
    return [
        Phase(150, max(early, min(early**2, 100)), 0.96, final_exaggeration=early, max_step=0.1 * size),
        Phase(easing, early, 0.95, final_exaggeration=exaggeration, max_step=0.3 * size),
        Phase(growing, exaggeration, 0.96, max_step=0.5 * size),
        Phase(170, exaggeration, 0.85, max_step=size),
    ]


def coarse_schedule(n_groups: int, exaggeration: float) -> list[Phase]:
    """For groups of points. Many groups have been arranged on a coarser level already."""
    steps = 60 if n_groups > COARSE_ROWS else 200
    return [Phase(steps, exaggeration, 0.9, final_exaggeration=max(1.0, exaggeration / 3), max_step=1.0)]


def classic_schedule(
    learning_rate: float, early_exaggeration: float = 12.0, exaggeration: float = 1.0
) -> list[Phase]:
    """scikit-learn's schedule."""
    return [
        Phase(250, early_exaggeration, 0.5, learning_rate=learning_rate, max_step=None),
        Phase(750, exaggeration, 0.8, learning_rate=learning_rate, max_step=None, restart=True),
    ]


class Plan(NamedTuple):
    """Phases, and the short cuts that the fast schedule takes on large inputs."""

    phases: list[Phase]
    start_size: float = 1.0  # standard deviation of a starting layout that is not the user's own
    thin: bool = False  # until the last phase, descend on a sample of the weak edges
    arrange: bool = False  # start from a descent on a coarse graph
    keep_distances: bool = False  # until the last phase, a little global weight


def resolve_schedule(
    schedule: str | Sequence[Phase],
    n_rows: int,
    *,
    learning_rate: float | str = "auto",
    early_exaggeration: float = 12.0,
    exaggeration: float = 1.0,
    max_iter: int | None = None,
    reciprocity: float = 0.0,
    keep_start: bool = False,
) -> Plan:
    """The plan that an estimator's arguments ask for. `keep_start` says that the start is the user's own."""
    early = check_number("early_exaggeration", early_exaggeration, low=1)
    lasting = check_number("exaggeration", exaggeration, above=0)
    automatic = isinstance(learning_rate, str) and check_choice("learning_rate", learning_rate, ["auto"])
    rate = None if automatic else check_number("learning_rate", learning_rate, above=0)
    if isinstance(schedule, list | tuple):
        if not schedule or not all(isinstance(phase, Phase) for phase in schedule):
            raise ValueError(
                f"A schedule given as a list must hold embedkit.Phase objects; got {schedule!r}."
            )
        plan = Plan(list(schedule))
    elif check_choice("schedule", schedule, _NAMES) == "classic" or (rate and schedule == "auto"):
        plan = Plan(classic_schedule(rate or automatic_learning_rate(n_rows, early), early, lasting))
    else:
        arrange = n_rows > COARSE_ROWS and not keep_start
        phases = fast_schedule(n_rows, early, lasting, arranged=arrange, reciprocity=reciprocity)
        plan = Plan(phases, thin=n_rows > _THIN_ROWS, arrange=arrange, keep_distances=not keep_start)
        if reciprocity > _GENTLE_RECIPROCITY or n_rows <= _FEW_ROWS:
            plan = Plan(gentle_schedule(n_rows, early, lasting), 0.01, arrange=arrange)
    phases = [replace(phase, learning_rate=phase.learning_rate or rate) for phase in plan.phases]
    if max_iter is not None:
        phases = _with_length(phases, check_integer("max_iter", max_iter))
    start_size = plan.start_size if phases[0].learning_rate is None else _CLASSIC_START
    return plan._replace(phases=phases, start_size=start_size)


def automatic_learning_rate(n_rows: int, early_exaggeration: float) -> float:
    """What scikit-learn means by `learning_rate="auto"`."""
    return max(n_rows / early_exaggeration / 4, 50.0)


def _with_length(phases: Sequence[Phase], steps: int) -> list[Phase]:
    """Lengthen or shorten the last phase. If that would leave nothing of it, shorten all phases alike."""
    *opening, last = phases
    if sum(phase.steps for phase in opening) > steps - (0 if last.restart else last.steps):
        share = steps / sum(phase.steps for phase in phases)
        opening = [replace(phase, steps=int(phase.steps * share)) for phase in opening]
    return [*opening, replace(last, steps=steps - sum(phase.steps for phase in opening))]
