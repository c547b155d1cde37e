"""What the descent does when: phases, and the named schedules made of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from embedkit.core.codec import storable
from embedkit.core.validation import check_choice, check_integer, check_number

_MAX_STEP = 5.0


@storable("phase")
@dataclass(frozen=True)
class Phase:
    """A run of descent steps with one set of settings.

    Parameters
    ----------
    steps : how many
    exaggeration : factor on the attraction
    momentum : share of the last step that is kept
    final_exaggeration : if given, the exaggeration moves geometrically to this value
    learning_rate : in scikit-learn's units. None gives each point the step that its curvature allows.
    max_step : the longest move of a point in one step; None for no limit
    restart : begin at rest and with fresh gains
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


def fast_schedule(n_rows: int, early_exaggeration: float = 12.0, exaggeration: float = 1.0) -> list[Phase]:
    """Arrange the clusters, inflate the map at high momentum, then cool so that no point is left in flight."""
    return [
        Phase(100, max(early_exaggeration, exaggeration), 0.9, final_exaggeration=exaggeration),
        Phase(90, exaggeration, 0.96),
        Phase(20, exaggeration, 0.8),
    ]


def classic_schedule(
    learning_rate: float, early_exaggeration: float = 12.0, exaggeration: float = 1.0
) -> list[Phase]:
    """scikit-learn's schedule."""
    return [
        Phase(250, early_exaggeration, 0.5, learning_rate=learning_rate, max_step=None),
        Phase(750, exaggeration, 0.8, learning_rate=learning_rate, max_step=None, restart=True),
    ]


def resolve_schedule(
    schedule: Any,
    n_rows: int,
    learning_rate: Any,
    early_exaggeration: float,
    exaggeration: float,
    max_iter: Any,
) -> list[Phase]:
    """The phases that an estimator's arguments ask for."""
    early = check_number("early_exaggeration", early_exaggeration, low=1)
    lasting = check_number("exaggeration", exaggeration, above=0)
    automatic = isinstance(learning_rate, str) and check_choice("learning_rate", learning_rate, ["auto"])
    rate = None if automatic else check_number("learning_rate", learning_rate, above=0)
    if isinstance(schedule, list | tuple):
        if not schedule or not all(isinstance(phase, Phase) for phase in schedule):
            raise ValueError(
                f"A schedule given as a list must hold embedkit.Phase objects; got {schedule!r}."
            )
        phases = list(schedule)
    elif check_choice("schedule", schedule, ("auto", "fast", "classic")) == "classic" or (
        rate and schedule == "auto"
    ):
        phases = classic_schedule(rate or automatic_learning_rate(n_rows, early), early, lasting)
    else:
        phases = fast_schedule(n_rows, early, lasting)
    phases = [replace(phase, learning_rate=phase.learning_rate or rate) for phase in phases]
    return phases if max_iter is None else _with_length(phases, check_integer("max_iter", max_iter))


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
