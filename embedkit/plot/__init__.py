"""Matplotlib figures and self-contained Plotly pages. Both libraries are imported on first use."""

from embedkit.plot.curves import loss, sweep
from embedkit.plot.descent import Descent
from embedkit.plot.figures import figure, scatter, trails
from embedkit.plot.files import check_target, save
from embedkit.plot.pages import Page, page
from embedkit.plot.view import View

__all__ = [
    "Descent",
    "Page",
    "View",
    "check_target",
    "figure",
    "loss",
    "page",
    "save",
    "scatter",
    "sweep",
    "trails",
]
