"""Views checked and reduced to flat arrays, ready for either library."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from embedkit.core.seeds import generator
from embedkit.data.labels import on_host
from embedkit.data.time.timeline import Timeline, split_frames, timeline_of_frames
from embedkit.data.types import MatrixLike, VectorLike
from embedkit.plot import colors
from embedkit.plot.view import View


@dataclass
class Scene:
    """A view's frames laid end to end.

    A column has one entry per point, or one per unit of a stack: point i reads entry i % len(column).
    """

    view: View
    points: np.ndarray  # (n, 2 or 3); rows without a place are NaN
    reference: np.ndarray
    timeline: Timeline | None
    n_stacked_units: int | None
    notes: list[str] = field(default_factory=list)
    color: pd.Series | None = None
    novelty: np.ndarray | None = None
    palette: colors.Palette = field(default_factory=lambda: colors.Palette([colors.PLAIN]))
    codes: np.ndarray = field(default_factory=lambda: np.zeros(1, np.intp))

    @property
    def caption(self) -> str:
        return " ".join(str(part) for part in (self.view.caption, *self.notes) if part)

    @property
    def is_3d(self) -> bool:
        return self.points.shape[1] == 3

    @property
    def novel(self) -> np.ndarray:
        if self.novelty is None:
            return np.zeros(len(self.points), bool)
        return self.per_point(self.novelty > self.view.novel_above)

    def per_point(self, column: np.ndarray) -> np.ndarray:
        return np.tile(column, len(self.points) // max(len(column), 1))

    def check_length(self, name: str, length: int) -> None:
        if length not in (len(self.points), self.n_stacked_units):
            units = f" ({self.n_stacked_units:,} units)" if self.n_stacked_units else ""
            raise ValueError(f"{name} has {length:,} entries for {len(self.points):,} rows{units}.")

    def column(self, name: str, values: VectorLike) -> pd.Series:
        """`values` as a pandas Series that fits this scene, matched by position."""
        if isinstance(values, list | tuple) and len(values) and np.ndim(values[0]) == 1:
            values = np.concatenate([on_host(part) for part in values])
        if not isinstance(values, pd.Series | pd.Categorical | pd.Index | list | tuple):
            values = on_host(values)
            if values.ndim == 0:
                raise ValueError(f"{name} must have one value per row, not only {values.item()!r}.")
            if values.ndim > 1 and values.shape[1:] not in ((1,), (self.n_stacked_units,)):
                raise ValueError(f"{name} must have one value per row, but has shape {values.shape}.")
            values = values.ravel().astype({"S": str, "e": np.float32}.get(values.dtype.char, values.dtype))
        self.check_length(name, len(values))
        return pd.Series(values).reset_index(drop=True).infer_objects()

    def bounds(self) -> tuple[np.ndarray, float]:
        """The centre and half side of a square or cube that holds every point of every frame."""
        axes = np.concatenate([self.points, self.reference]).T
        if np.isnan(axes[0]).all():
            return np.zeros(len(axes)), 1.0
        low, high = np.array([(np.nanmin(axis), np.nanmax(axis)) for axis in axes]).T
        return (low + high) / 2, 0.52 * float((high - low).max()) or max(1.0, 1e-6 * float(abs(high).max()))

    def marker_size(self, count: int) -> float:
        """A diameter in points at which `count` markers cover a like share of the panel."""
        return self.view.size or float(np.clip(190 / np.sqrt(max(count, 1)), 0.6, 6.5))


def scenes_of(views: Sequence[View | MatrixLike]) -> list[Scene]:
    """One scene per view; bare coordinates count as a view."""
    if not views:
        raise ValueError("There is nothing to draw: pass at least one View.")
    scenes = [_scene(view if isinstance(view, View) else View(view)) for view in views]
    _assign_colors(scenes)
    return scenes


def grid_columns(n_panels: int, columns: int | None) -> int:
    if columns is not None and columns < 1:
        raise ValueError(f"columns must be at least 1, not {columns}.")
    return min(n_panels, columns or (2 if n_panels == 4 else 3))


def _scene(view: View) -> Scene:
    embedding = coordinates_of(view.embedding)
    frames, timeline, n_stacked_units = split_frames(embedding), None, None
    if frames is None:
        points = _table(embedding, "embedding")
        if view.ids is not None or view.times is not None:
            timeline = Timeline.of(len(points), view.ids, view.times)
    else:
        points = np.concatenate([_table(frame, "each frame") for frame in frames])
        timeline = timeline_of_frames([len(frame) for frame in frames], view.ids, view.times)
        if all(len(frame) == len(frames[0]) for frame in frames):
            units = timeline.unit.reshape(len(frames), len(frames[0]))
            n_stacked_units = len(frames[0]) if (units == units[0]).all() else None

    reference = points[:0] if view.reference is None else _table(coordinates_of(view.reference), "reference")
    if reference.shape[1] != points.shape[1]:
        raise ValueError(f"The reference has {reference.shape[1]} dimensions and the map {points.shape[1]}.")
    reference = reference[~np.isnan(reference[:, 0])]
    scene = Scene(view, points, reference, timeline if len(points) else None, n_stacked_units)
    if unplaced := int(np.isnan(points[:, 0]).sum()):
        scene.notes.append(f"Rows without coordinates, not drawn: {unplaced:,}.")
    if points.shape[1] == 1:
        _spread_vertically(scene)
    if view.color is not None:
        scene.color = scene.column("color", view.color)
    novelty = view.novelty
    if novelty is None and hasattr(type(view.embedding), "transfer"):
        novelty = view.embedding.novelty
    if novelty is not None:
        scene.novelty = scene.column("novelty", novelty).to_numpy(np.float64, na_value=np.nan)
    return scene


def coordinates_of(source: MatrixLike) -> MatrixLike:
    if hasattr(type(source), "transfer"):
        return source.embedding
    return getattr(source, "embedding_", source)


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
    height, rng = 0.5 * scene.bounds()[1], generator(0, "heights")
    heights = rng.uniform(0, height, len(scene.points))
    scene.points = np.c_[scene.points, heights[scene.timeline.unit] if scene.timeline else heights]
    scene.reference = np.c_[scene.reference, rng.uniform(0, height, len(scene.reference))]
    scene.notes.append("The map has one dimension; heights are random.")


def _assign_colors(scenes: list[Scene]) -> None:
    """Colour columns of one name together, so that a colour means the same in every panel."""
    groups = defaultdict(list)
    for position, scene in enumerate(scenes):
        if scene.color is None:
            continue
        view = scene.view
        name = view.color_name or scene.color.name or getattr(view.color, "name", None)
        numeric = scene.color.dtype.kind in "iuf"
        key = (str(name) if name else None, None if name else position, numeric, view.categorical)
        groups[key].append((scene, scene.color))
    for (name, _, _, categorical), members in groups.items():
        column = pd.concat([color for _, color in members], ignore_index=True)
        categorical = colors.is_categorical(column) if categorical is None else categorical
        palette, codes = (colors.categories if categorical else colors.scale)(column, name)
        cuts = np.cumsum([len(color) for _, color in members])[:-1]
        for (scene, _), own_codes in zip(members, np.split(codes, cuts), strict=True):
            scene.palette, scene.codes = palette, own_codes
