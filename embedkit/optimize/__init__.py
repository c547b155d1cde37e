"""One descent loop, its schedules, and starting layouts."""

from embedkit.optimize.descent import Objective, Slope, descend, step_sizes
from embedkit.optimize.layouts import pca_layout, random_layout
from embedkit.optimize.objectives.divergence import Divergence, both_forces
from embedkit.optimize.schedules import Phase

__all__ = [
    "Divergence",
    "Objective",
    "Phase",
    "Slope",
    "both_forces",
    "descend",
    "pca_layout",
    "random_layout",
    "step_sizes",
]
