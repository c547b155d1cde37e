"""What a picture shows, whichever library draws it."""

from dataclasses import KW_ONLY, dataclass

from embedkit.data.labels import NOVEL_ABOVE
from embedkit.data.types import MatrixLike, VectorLike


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
    title, caption : str, default=None
        Plain text above and below the map.
    reference : array-like of shape (m, k) or fitted estimator, default=None
        A map drawn in grey underneath.
    novelty : array-like of shape (n,), default=None
        Each row's novelty. A `Placement` brings its own.
    novel_above : float, default=0.99
        Rows whose novelty is above this are ringed.
    ids, times : array-like of shape (n,), default=None
        Units and times, as for `DynamicTSNE.fit_transform`.
    hover : data frame, dict of columns or one column, default=None
        Values that a page shows under the pointer.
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
    title: str | None = None
    caption: str | None = None
    reference: MatrixLike = None
    novelty: VectorLike = None
    novel_above: float = NOVEL_ABOVE
    ids: VectorLike = None
    times: VectorLike = None
    hover: MatrixLike = None
    images: MatrixLike = None
    size: float | None = None
