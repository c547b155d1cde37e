"""What the panels of one picture share: their grid and their colours."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from embedkit.data.types import MatrixLike
from embedkit.plot import colors
from embedkit.plot.scenes.scene import Coloring, Scene, scene_of
from embedkit.plot.view import View


def scenes_of(views: Sequence[View | MatrixLike]) -> tuple[list[Scene], colors.ClassColors]:
    """One coloured scene per view, and the colours that their classes were given."""
    if not views:
        raise ValueError("There is nothing to draw: pass at least one View.")
    scenes = [scene_of(view) for view in views]
    classes = colors.ClassColors()
    if any(scene.color is None and scene.timeline is None for scene in scenes):
        classes.taken.add(colors.PLAIN)
    # The palettes that were asked for go first, so that the others avoid their colours.
    for members in sorted(_sharing_colors(scenes), key=lambda members: _palette(members) is None):
        _color_together(members, classes)
    for scene in scenes:
        if scene.states is not None:
            own = Coloring(*colors.categories(scene.states, "state", classes))
            scene.state_coloring = scene.coloring if scene.color is scene.states else own
    return scenes, classes


def grid_columns(n_panels: int, columns: int | None) -> int:
    if columns is not None and columns < 1:
        raise ValueError(f"columns must be at least 1, not {columns}.")
    return min(n_panels, columns or (2 if n_panels == 4 else 3))


def time_coloring(scene: Scene, name: str = "time") -> Coloring:
    assert scene.timeline is not None and scene.clock is not None
    palette = scene.view.palette if scene.color is None else None
    ramp, codes = colors.scale(pd.Series(scene.clock.elapsed), name, palette, scene.clock.ends)
    return Coloring(ramp, codes[scene.timeline.frame])


def _sharing_colors(scenes: list[Scene]) -> list[list[Scene]]:
    """Columns of one name and kind have one legend or scale."""
    groups = defaultdict(list)
    for position, scene in enumerate(scenes):
        if scene.color is not None:
            is_number = scene.color.dtype.kind in "iuf"
            groups[scene.color.name or position, is_number, scene.view.categorical].append(scene)
    return list(groups.values())


def _palette(members: list[Scene]) -> colors.PaletteLike:
    return next((scene.view.palette for scene in members if scene.view.palette is not None), None)


def _color_together(members: list[Scene], classes: colors.ClassColors) -> None:
    parts = [scene.color for scene in members if scene.color is not None]
    column, asked = pd.concat(parts, ignore_index=True), _palette(members)
    categorical = members[0].view.categorical
    if categorical is None:
        are_states = members[0].color is members[0].states
        categorical = are_states or isinstance(asked, Mapping) or colors.is_categorical(column)
    if categorical:
        palette, codes = colors.categories(column, column.name, classes, asked)
    else:
        palette, codes = colors.scale(column, column.name, asked)
    cuts = np.cumsum([len(part) for part in parts])[:-1]
    for scene, own_codes in zip(members, np.split(codes, cuts), strict=True):
        scene.coloring = Coloring(palette, own_codes)
