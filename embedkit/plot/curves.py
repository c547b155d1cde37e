"""The loss curve and the stability sweep."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from embedkit.core.extras import require
from embedkit.data.labels import on_host
from embedkit.plot import colors
from embedkit.plot.descent import Descent
from embedkit.plot.legends import LITERAL

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def loss(values: Any, steps: Any = None, *, ax: Any = None) -> Figure:
    """Draw KL divergences against `steps`, a recorded `Descent`, or a network's stages in a panel each."""
    if isinstance(values, Descent):
        values, steps = values.kl, values.steps
    values = getattr(values, "history_", values)
    if not isinstance(values, Mapping):
        values = on_host(values)
        if values.ndim != 1:
            raise ValueError("loss draws a list of losses, a plot.Descent or a trained ParametricTSNE.")
        ax = ax or _new_axes(1)[0]
        return _curve(
            ax, np.arange(1, len(values) + 1) if steps is None else steps, values, "step", "KL divergence"
        )
    stages = {stage: losses for stage, losses in values.items() if len(losses)}
    if not stages:
        raise ValueError("The history is empty: nothing was trained.")
    if ax is not None and len(stages) > 1:
        raise ValueError(f"The stages {list(stages)} have different losses; pass one of them with ax.")
    ends = accumulate(map(len, stages.values()))
    for panel, (stage, losses), end in zip(
        [ax] if ax else _new_axes(len(stages)), stages.items(), ends, strict=True
    ):
        name = "KL divergence" if stage == "kl" else f"{stage} loss"
        canvas = _curve(panel, np.arange(end - len(losses), end) + 1, losses, "epoch", name)
    return canvas


def sweep(points: Sequence[Any], *, ax: Any = None) -> Figure:
    """Draw fidelity against movement for the result of `DynamicTSNE.sweep`, each point marked with its λ."""
    points = sorted(points, key=lambda point: point.stability)
    ax = ax or _new_axes(1)[0]
    movement, fidelity = [point.movement for point in points], [point.preservation for point in points]
    canvas = _curve(ax, movement, fidelity, "movement (mean step / map radius)", "neighbourhoods preserved")
    ax.lines[-1].set(color=colors.REFERENCE, marker="")
    # A legend, because labels beside the points collide where a large λ has stilled the map.
    shades = require("matplotlib", "plot").colormaps[colors.COLORMAP](np.linspace(0, 0.95, len(points)))
    for point, shade in zip(points, shades, strict=True):
        ax.plot(point.movement, point.preservation, "o", color=shade, label=f"λ = {point.stability:.3g}")
    ax.legend(frameon=False, fontsize=9)
    return canvas


def _new_axes(count: int) -> Any:
    pyplot = require("matplotlib.pyplot", "plot")
    return pyplot.subplots(1, count, figsize=(5 * count, 3.6), layout="constrained", squeeze=False)[1][0]


def _curve(ax: Any, x: Any, y: Any, x_name: str, y_name: str) -> Figure:
    ax.plot(x, y, marker="o" if len(y) <= 40 else "", markersize=4)
    ax.set_xlabel(x_name, **LITERAL)
    ax.set_ylabel(y_name, **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)
    if on_host(x).dtype.kind == "i":
        ax.locator_params(axis="x", integer=True)
    return ax.figure
