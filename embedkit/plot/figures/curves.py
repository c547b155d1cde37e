"""The loss curve and the stability sweep."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from matplotlib import colormaps, pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from embedkit.data.labels import on_host
from embedkit.data.types import VectorLike
from embedkit.plot import colors
from embedkit.plot.descent import Descent
from embedkit.plot.figures.legends import LITERAL

if TYPE_CHECKING:
    from embedkit.strategies.dynamic import SweepPoint


def loss(values: Descent | VectorLike, steps: VectorLike = None, *, ax: Axes | None = None) -> Figure:
    """Draw a loss curve.

    Parameters
    ----------
    values : Descent, fitted ParametricTSNE or array-like
        A recorded descent, a network, whose stages get a panel each, or KL divergences.
    steps : array-like, default=None
        The step of each KL divergence; by default 1, 2, ...
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from embedkit import plot
    >>> plot.loss([3.0, 2.0, 1.5]).axes[0].get_ylabel()
    'KL divergence'
    """
    if isinstance(values, Descent):
        return loss(values.kl, values.steps, ax=ax)
    values = getattr(values, "history_", values)
    if not isinstance(values, Mapping):
        values = on_host(values)
        if values.ndim != 1:
            raise ValueError("loss draws a list of losses, a plot.Descent or a trained ParametricTSNE.")
        steps = np.arange(len(values)) + 1 if steps is None else steps
        return _curve(ax or _new_axes(1)[0], steps, values, "step", "KL divergence")
    stages = {stage: losses for stage, losses in values.items() if len(losses)}
    if not stages:
        raise ValueError("The history is empty: nothing was trained.")
    if ax is not None and len(stages) > 1:
        raise ValueError(f"The stages {list(stages)} have different losses; pass one of them with ax.")
    done = 0
    for panel, (stage, losses) in zip([ax] if ax else _new_axes(len(stages)), stages.items(), strict=True):
        name = "KL divergence" if stage == "kl" else f"{stage} loss"
        canvas = _curve(panel, done + np.arange(len(losses)) + 1, losses, "epoch", name)
        done += len(losses)
    return canvas


def sweep(points: Sequence["SweepPoint"], *, ax: Axes | None = None) -> Figure:
    """Draw fidelity against movement, with a point for each λ.

    Parameters
    ----------
    points : sequence of SweepPoint
        The result of `DynamicTSNE.sweep`.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    points = sorted(points, key=lambda point: point.stability)
    ax = ax or _new_axes(1)[0]
    movement, fidelity = [point.movement for point in points], [point.preservation for point in points]
    canvas = _curve(ax, movement, fidelity, "movement (mean step / map radius)", "neighbourhoods preserved")
    ax.lines[-1].set(color=colors.REFERENCE, marker="")
    # A legend, because labels beside the points collide where a large λ has stilled the map.
    shades = colormaps[colors.COLORMAP](np.linspace(0, 0.95, len(points)))
    for point, shade in zip(points, shades, strict=True):
        ax.plot(point.movement, point.preservation, "o", color=shade, label=f"λ = {point.stability:.3g}")
    ax.legend(frameon=False, fontsize=9)
    return canvas


def _new_axes(count: int) -> Sequence[Axes]:
    return pyplot.subplots(1, count, figsize=(5 * count, 3.6), layout="constrained", squeeze=False)[1][0]


def _curve(ax: Axes, x: VectorLike, y: VectorLike, x_name: str, y_name: str) -> Figure:
    ax.plot(x, y, marker="o" if len(y) <= 40 else "", markersize=4)
    ax.set_xlabel(x_name, **LITERAL)
    ax.set_ylabel(y_name, **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)
    if on_host(x).dtype.kind == "i":
        ax.locator_params(axis="x", integer=True)
    return cast(Figure, ax.figure)
