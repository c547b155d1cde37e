"""What a picture shows, whichever library draws it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from embedkit.data.labels import NOVEL_ABOVE
from embedkit.data.time.times import Interval
from embedkit.data.types import MatrixLike, VectorLike

PaletteLike: TypeAlias = str | Sequence[Any] | Mapping[Any, Any] | None
"""A user's colours: a Matplotlib colormap's name, a list of colours, or a colour for each label."""


@dataclass(frozen=True, eq=False)
class View:
    """One map and how to show it.

    Parameters
    ----------
    embedding : array-like of shape (n, k), fitted estimator or Placement
        Coordinates, with k from 1 to 3. A (T, n, k) stack, a list of frames, or rows with `ids` or `times`
        are a map over time.
    color : array-like of shape (n,), default=None
        One value per row, or per unit of a stack. Text, booleans and up to 40 distinct whole numbers are
        categories, other numbers and dates a scale.
    color_name : str, default=None
        The legend's title; by default the name of the `color` column. Views with one name share colours.
    categorical : bool, default=None
        Force `color` to be categories (True) or a scale (False).
    palette : str, list or dict, default=None
        A Matplotlib colormap's name, a list of colours, or a dictionary from labels to colours.
    names : bool or array-like of shape (n,), default=True
        Write on each cluster the name of its state, or else of its `color`; or take names from this column.
    title, caption : str, default=None
        Plain text above and below the map.
    reference : array-like of shape (m, k), fitted estimator or View, default=None
        A map drawn in grey underneath. A view's `color` names its clusters, and `hover` describes its rows.
    novelty, score, group : array-like of shape (n,), default=None
        As in a `Placement`, which brings its own. A page lists the novel rows by score, and the new groups.
    novel_above : float, default=0.99
        Rows whose novelty is above this are ringed.
    ids, times : array-like of shape (n,), default=None
        Units and times, as for `DynamicTSNE.fit_transform`.
    interval : float, str or timedelta, default=None
        Bins of time, as for `DynamicTSNE`. A page plays one frame per bin.
    states : array-like of shape (n,), default=None
        Each reading's state, as in `DynamicTSNE.states_`. They are named on the map and drawn as a timeline.
    changes : table or False, default=None
        Who moved and when, for a page: `DynamicTSNE.changes_`, or any table with a column `row` of
        positions. By default the changes of state, or else each unit's longest step; False lists none.
    hover : data frame, dict of columns or one column, default=None
        Columns that a page shows, searches and colours by. Views of one such object select together.
    features : data frame, array-like or sparse matrix of shape (n, n_features), default=None
        The mapped values, from which a page tells what sets a selection apart. The page then holds them all.
    neighbors : array-like of shape (n, k), default=None
        Each row's nearest rows by position, in the `reference` if there is one, for a page to show.
        A `Placement` and a fitted `TSNE` bring their own; otherwise they are the nearest on the map.
    images : array-like, default=None
        A thumbnail per row for a page: (n, h, w), (n, h, w, 3), or flat rows of square images.
    size : float, default=None
        The markers' diameter in points; by default it shrinks as rows are added.

    Examples
    --------
    >>> from embedkit import plot
    >>> view = plot.View([[0, 0], [1, 2], [3, 1]], ["a", "b", "a"], title="Three rows")
    >>> plot.save("map.png", view)  # doctest: +SKIP
    """

    embedding: MatrixLike
    color: VectorLike = None
    _: KW_ONLY
    color_name: str | None = None
    categorical: bool | None = None
    palette: PaletteLike = None
    names: bool | VectorLike = True
    title: str | None = None
    caption: str | None = None
    reference: MatrixLike = None
    novelty: VectorLike = None
    score: VectorLike = None
    group: VectorLike = None
    novel_above: float = NOVEL_ABOVE
    ids: VectorLike = None
    times: VectorLike = None
    interval: Interval | None = None
    states: VectorLike = None
    changes: MatrixLike = None
    hover: MatrixLike = None
    features: MatrixLike = None
    neighbors: MatrixLike = None
    images: MatrixLike = None
    size: float | None = None
