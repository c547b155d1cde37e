"""Names of clusters on Matplotlib axes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.transforms import ScaledTranslation

from embedkit.plot.figures.legends import LITERAL, Style, printable
from embedkit.plot.figures.marks import NAMES
from embedkit.plot.scenes.names import Namer
from embedkit.plot.scenes.scene import Scene

_LETTER = np.array([0.017, 0.036])  # its width and height, in widths of the map
_LIFT_INCHES = 0.12


def draw_names(ax: Axes, scene: Scene) -> None:
    """Write the names in order of importance, leaving out any that would cover an earlier one."""
    centre, half = scene.bounds
    style: Style = {"va": "center", "fontsize": 9, "fontweight": "bold", "zorder": NAMES, **LITERAL}
    style["path_effects"] = [withStroke(linewidth=2.5, foreground="white")]
    lifted = ax.transData + ScaledTranslation(0, _LIFT_INCHES, ax.figure.dpi_scale_trans)
    boxes: list[tuple[np.ndarray, np.ndarray]] = []
    for name in Namer(scene, half).names():
        place, size = (name.at - centre)[:2] / (2 * half), _LETTER * (len(name.text), 1)
        if any((abs(place - other) < (size + other_size) / 2).all() for other, other_size in boxes):
            continue
        boxes.append((place, size))
        overhangs = abs(place[0]) + size[0] / 2 > 0.5 and not scene.is_3d
        style["ha"] = ("right" if place[0] > 0 else "left") if overhangs else "center"
        style["transform"] = lifted if name.above else ax.transData
        style.update(zip("xyz", name.at, strict=False))
        ax.text(s=printable(name.text, len(name.text)), **style)
