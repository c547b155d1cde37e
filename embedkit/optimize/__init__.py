"""One descent loop, its schedules, and starting layouts."""

from embedkit.optimize.descent import DescentResult, EarlyStop, Objective, Slope, descend, step_sizes
from embedkit.optimize.layouts import pca_layout, random_layout, spectral_layout
from embedkit.optimize.objectives.divergence import Divergence, both_forces
from embedkit.optimize.schedules import Phase, fast_schedule, resolve_schedule

__all__ = [
    "DescentResult",
    "Divergence",
    "EarlyStop",
    "Objective",
    "Phase",
    "Slope",
    "both_forces",
    "descend",
    "fast_schedule",
    "pca_layout",
    "random_layout",
    "resolve_schedule",
    "spectral_layout",
    "step_sizes",
]
