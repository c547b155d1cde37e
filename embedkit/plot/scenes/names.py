"""Which names to write on a map, and where."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from embedkit.core.seeds import generator
from embedkit.plot import colors
from embedkit.plot.columns import shortened
from embedkit.plot.scenes.scene import MOST_UNITS_WITH_PATHS, Coloring, Scene, group_name

_SAMPLE = 10_000
_NEIGHBORS = 8
_FEWEST_ROWS = 5
_MOST_MEMBERS = 200
_MOST_GROUPS = 40
_LONGEST_NAME = 30
_SMALL_RADIUS = 0.06  # of the map's half side


class Name(NamedTuple):
    text: str
    at: list[float]
    above: bool  # its cluster is so small that the name would hide it


class Namer:
    """Finds each class's place in a sample of a scene's rows."""

    def __init__(self, scene: Scene, half_side: float) -> None:
        self.scene, self.half_side = scene, half_side
        shown, timeline = scene.placed, scene.timeline
        if timeline is not None and len(timeline.unit_ids) > MOST_UNITS_WITH_PATHS:
            shown &= timeline.frame == timeline.n_frames - 1
        self.rows = np.flatnonzero(shown)
        if len(self.rows) > _SAMPLE:
            self.rows = generator(0, "names").choice(self.rows, _SAMPLE, replace=False)

    def names(self) -> list[Name]:
        """The view's names, in order of importance: new groups, the reference's clusters, its own."""
        if self.scene.view.names is False:
            return []
        names = self._of_groups()
        if self.scene.reference is not None:
            names += Namer(self.scene.reference, self.half_side).names()
        column = self._named_column()
        if column is not None:
            names += self.of_classes(Coloring(*colors.categories(column, column.name, colors.ClassColors())))
        distinct: dict[str, Name] = {}
        for name in names:
            distinct.setdefault(name.text, name)
        return list(distinct.values())

    def of_classes(self, coloring: Coloring) -> list[Name]:
        """Name the classes whose rows keep together, largest first. One that is mixed in gets no name."""
        palette, names = coloring.palette, []
        codes = coloring.codes[self.rows % max(len(coloring.codes), 1)]
        counts = np.bincount(codes, minlength=len(palette.colors))
        # A state is named even where it overlaps another, so that the timeline can be read from the map.
        is_state = palette.name == "state" and self.scene.states is not None
        for code, text in sorted((palette.legend or {}).items(), key=lambda entry: -counts[entry[0]]):
            if code == len(palette.colors) - 1 or not _FEWEST_ROWS <= counts[code] < len(codes):
                continue
            members = np.flatnonzero(codes == code)
            agreement = (codes[self._neighbors[members, : counts[code] - 1]] == code).mean()
            by_chance = counts[code] / len(codes)
            if is_state or agreement > (1 + by_chance) / 2:
                is_numbered = palette.name == "state" and text.isdigit()
                names.append(self._at(self.rows[members], f"state {text}" if is_numbered else text))
        return names

    def _named_column(self) -> pd.Series | None:
        scene, view = self.scene, self.scene.view
        if view.names is not True:
            return scene.column("names", view.names)
        if scene.states is not None:
            return scene.states
        if scene.color is None or view.categorical is False:
            return None
        return scene.color if view.categorical or colors.is_categorical(scene.color) else None

    def _of_groups(self) -> list[Name]:
        if self.scene.group is None:
            return []
        group = np.where(self.scene.placed, self.scene.group, -1)
        numbers = np.unique(group[group >= 0])[:_MOST_GROUPS]
        return [self._at(np.flatnonzero(group == number), group_name(number)) for number in numbers]

    @cached_property
    def _neighbors(self) -> np.ndarray:
        points = self.scene.points[self.rows]
        # Copies of a point would make the tree's search quadratic.
        points = points + generator(0, "names").normal(0, 1e-6 * self.half_side, points.shape)
        return np.asarray(KDTree(points).query(points, range(2, min(_NEIGHBORS, len(points) - 1) + 2))[1])

    def _at(self, rows: np.ndarray, text: str) -> Name:
        """At the row that has the others closest. A mean could fall between two parts of a class."""
        points = self.scene.points[rows[:: -(-len(rows) // _MOST_MEMBERS)]]
        radii = np.quantile(cdist(points, points), 0.45, axis=1)
        text = shortened(text, _LONGEST_NAME)
        if radii.min() >= _SMALL_RADIUS * self.half_side:
            return Name(text, points[radii.argmin()].tolist(), above=False)
        at = points[radii.argmin()].copy()
        near = np.linalg.norm(points - at, axis=1) <= 2.5 * radii.min()
        at[-1] = points[near, -1].max()
        return Name(text, at.tolist(), above=True)
