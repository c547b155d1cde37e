"""What a picture shows, whichever library draws it."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from embedkit.data.labels import NOVEL_ABOVE


@dataclass(frozen=True, eq=False)
class View:
    """One map and how to show it.

    Parameters
    ----------
    embedding : (n, k) coordinates with k of 1 to 3, a fitted estimator or a `Placement`.
        A (T, n, k) stack, a list of frames, or rows with `ids` or `times` are a map over time.
    color : one value per row, or per unit of a stack. Text, booleans and up to 40 distinct whole numbers
        are categories, other numbers and dates a scale. Views with one `color_name` share their colours.
    color_name : the legend's title; by default the name of the `color` column.
    categorical : force `color` to be categories (True) or a scale (False).
    title, caption : plain text above and below the map.
    reference : coordinates, or a fitted estimator, drawn in grey underneath.
    novelty : one value per row; rows above `novel_above` are ringed. A `Placement` brings its own.
    ids, times : as for `DynamicTSNE.fit_transform`.
    hover : a frame, a dictionary of columns or one column, shown under a page's pointer.
    images : a thumbnail per row for a page: (n, h, w), (n, h, w, 3), or flat rows of square images.
    size : the markers' diameter in points; by default it shrinks as rows are added.
    """

    embedding: Any
    color: Any = None
    _: KW_ONLY
    color_name: str | None = None
    categorical: bool | None = None
    title: str | None = None
    caption: str | None = None
    reference: Any = None
    novelty: Any = None
    novel_above: float = NOVEL_ABOVE
    ids: Any = None
    times: Any = None
    hover: Any = None
    images: Any = None
    size: float | None = None
