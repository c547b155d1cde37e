"""Views checked and reduced to flat arrays, ready for either library."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from embedkit.core.seeds import generator
from embedkit.data.labels import on_host
from embedkit.data.time.timeline import Timeline, split_frames
from embedkit.data.types import MatrixLike, VectorLike
from embedkit.plot import colors
from embedkit.plot.columns import as_series, coded, name_of
from embedkit.plot.scenes.times import Clock, timeline_of
from embedkit.plot.view import View

MOST_UNITS_WITH_PATHS = 300  # the paths of more would hide each other


@dataclass(eq=False)
class Coloring:
    """A column as colours: each entry is a code into the palette."""

    palette: colors.Palette = field(default_factory=lambda: colors.Palette([colors.PLAIN]))
    codes: np.ndarray = field(default_factory=lambda: np.zeros(1, np.intp))


@dataclass(eq=False)
class Scene:
    """A view's frames laid end to end.

    A column has one entry per point, or one per unit of a stack: point i reads entry i % len(column).
    """

    view: View
    points: np.ndarray  # (n, 2 or 3); rows without a place are NaN
    dimensions: int  # of the map itself; a line is drawn in two
    timeline: Timeline | None = None
    clock: Clock | None = None
    n_stacked_units: int | None = None
    reference: "Scene | None" = None
    notes: list[str] = field(default_factory=list)
    color: pd.Series | None = None  # named as the legend is
    states: pd.Series | None = None
    novelty: np.ndarray | None = None
    score: np.ndarray | None = None
    group: np.ndarray | None = None
    coloring: Coloring = field(default_factory=Coloring)
    state_coloring: Coloring | None = None

    @property
    def caption(self) -> str:
        return " ".join(str(part) for part in (self.view.caption, *self.notes) if part)

    @property
    def is_3d(self) -> bool:
        return self.points.shape[1] == 3

    @property
    def has_timeline(self) -> bool:
        """Whether states are worth drawing along time: a single one is not."""
        return self.timeline is not None and self.states is not None and self.states.nunique() > 1

    @property
    def placed(self) -> np.ndarray:
        return ~np.isnan(self.points[:, 0])

    @property
    def novel(self) -> np.ndarray:
        if self.novelty is None:
            return np.zeros(len(self.points), bool)
        return self.novelty > self.view.novel_above

    @property
    def reference_points(self) -> np.ndarray:
        return self.points[:0] if self.reference is None else self.reference.points

    @cached_property
    def bounds(self) -> tuple[np.ndarray, float]:
        """The centre and half side of a square or cube that holds every point of every frame."""
        axes = np.concatenate([self.points, self.reference_points]).T
        if np.isnan(axes[0]).all():
            return np.zeros(len(axes)), 1.0
        low, high = np.array([(np.nanmin(axis), np.nanmax(axis)) for axis in axes]).T
        return (low + high) / 2, 0.53 * float((high - low).max()) or max(1.0, 1e-6 * float(abs(high).max()))

    def per_point(self, column: np.ndarray) -> np.ndarray:
        return np.tile(column, len(self.points) // max(len(column), 1))

    def check_length(self, name: str, length: int) -> None:
        if length not in (len(self.points), self.n_stacked_units):
            units = f" ({self.n_stacked_units:,} units)" if self.n_stacked_units else ""
            raise ValueError(f"{name} has {length:,} entries for {len(self.points):,} rows{units}.")

    def column(self, name: str, values: VectorLike) -> pd.Series:
        """`values` as a column that fits this scene, matched by position."""
        column = as_series(name, values, self.n_stacked_units)
        self.check_length(name, len(column))
        return column

    def marker_size(self, count: int) -> float:
        """A diameter in points at which `count` markers cover a like share of the panel."""
        return self.view.size or float(np.clip(190 / np.sqrt(max(count, 1)), 0.6, 6.5))


def scene_of(source: View | MatrixLike, name: str = "embedding") -> Scene:
    """The scene of a view, not yet coloured. Bare coordinates count as a view."""
    view = source if isinstance(source, View) else View(source)
    scene = _laid_out(view, name)
    if view.reference is not None:
        scene.reference = scene_of(view.reference, "reference")
        if (width := scene.reference.points.shape[1]) != scene.points.shape[1]:
            raise ValueError(f"The reference has {width} dimensions and the map {scene.points.shape[1]}.")
    if unplaced := int((~scene.placed).sum()):
        scene.notes.append(f"Rows without coordinates, not drawn: {unplaced:,}.")
    if name == "embedding" and scene.points.shape[1] == 1:
        _spread_vertically(scene)
    scene.novelty, scene.score, scene.group = (_result(scene, key) for key in ("novelty", "score", "group"))
    scene.states = _states(scene)
    scene.color = _color(scene)
    return scene


def is_placement(source: MatrixLike) -> bool:
    return hasattr(type(source), "transfer")  # its class is not imported, since that would import torch


def coordinates_of(source: MatrixLike) -> MatrixLike:
    return source.embedding if is_placement(source) else getattr(source, "embedding_", source)


def group_name(number: float) -> str:
    return f"new group {number:.0f}"


def _laid_out(view: View, name: str) -> Scene:
    embedding = coordinates_of(view.embedding)
    frames = split_frames(embedding)
    sizes = None if frames is None else [len(frame) for frame in frames]
    parts = [_table(embedding, name)] if frames is None else [_table(frame, "each frame") for frame in frames]
    scene = Scene(view, np.concatenate(parts), parts[0].shape[1])
    scene.timeline = timeline = timeline_of(view, len(scene.points), sizes)
    if timeline is None:
        return scene
    scene.clock = Clock.of(view, timeline, sizes)
    if sizes and len(set(sizes)) == 1:
        units = timeline.unit.reshape(len(sizes), sizes[0])
        scene.n_stacked_units = sizes[0] if (units == units[0]).all() else None
    return scene


def _table(values: MatrixLike, name: str) -> np.ndarray:
    try:
        table = on_host(values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be coordinates, a fitted estimator or a Placement: {error}") from None
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or not 1 <= table.shape[1] <= 3:
        raise ValueError(f"{name} has shape {table.shape}, but a picture shows 1 to 3 columns.")
    table[~np.isfinite(table).all(axis=1)] = np.nan
    return table


def _spread_vertically(scene: Scene) -> None:
    """Points on a line hide each other, so give each unit a random height."""
    height, rng = 0.5 * scene.bounds[1], generator(0, "heights")
    for part in filter(None, (scene, scene.reference)):
        heights = rng.uniform(0, height, len(part.points))
        heights = heights[part.timeline.unit] if part.timeline else heights
        part.points = np.c_[part.points, np.where(part.placed, heights, np.nan)]
    del scene.bounds
    scene.notes.append("The map has one dimension; heights are random.")


def _result(scene: Scene, name: str) -> np.ndarray | None:
    """A number per point, from the view or else from its `Placement`."""
    values = getattr(scene.view, name)
    if values is None and is_placement(scene.view.embedding):
        values = getattr(scene.view.embedding, name, None)
    if values is None:
        return None
    column = scene.column(name, values)
    if column.dtype.kind not in "iuf" and column.notna().any():
        raise ValueError(f"{name} must be numbers, not values such as {column.dropna().iloc[0]!r}.")
    return scene.per_point(column.to_numpy(np.float64, na_value=np.nan))


def _states(scene: Scene) -> pd.Series | None:
    values = scene.view.states
    if values is None:
        values = getattr(scene.view.embedding, "embedding_states_", None)
    if values is None:
        return None
    states = scene.column("states", values).rename("state")
    return states.where(states >= 0) if states.dtype.kind in "if" else states  # -1 is no state


def _color(scene: Scene) -> pd.Series | None:
    """What the view asks for, or else the states. New groups have no label, so they stand in for one."""
    view, color = scene.view, scene.states if scene.timeline is None or scene.has_timeline else None
    if view.color is not None:
        color = scene.column("color", view.color).rename(view.color_name or name_of(view.color))
    if scene.group is None or not (scene.group >= 0).any():
        return color
    groups = pd.Series(scene.group).where(scene.group >= 0).map(group_name, na_action="ignore")
    if color is None:
        return groups.fillna("no new group").rename("group")
    if len(color) == len(groups) and view.categorical is not False and colors.is_categorical(color):
        is_unlabelled = (coded(color)[0] < 0) & (scene.group >= 0)
        return color.astype(object).mask(is_unlabelled, groups) if is_unlabelled.any() else color
    return color
