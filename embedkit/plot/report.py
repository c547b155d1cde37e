"""The report of `Refits`: every map, the rows that are steady in all, and the scores."""

import os
from typing import TYPE_CHECKING

from embedkit.data.types import MatrixLike
from embedkit.plot.files import save
from embedkit.plot.view import View

if TYPE_CHECKING:
    from embedkit.strategies.refits import Refits

_ADVICE = (
    "Trust what all the maps share. The sizes of clusters and the gaps between them mean little, "
    "and KL compares only maps of one perplexity. The last panel shows the steady rows."
)
_KEPT = "neighbours kept"


def save_report(path: str | os.PathLike[str], refits: "Refits", title: str, hover: MatrixLike = None) -> None:
    """Draw the maps of `Refits` side by side, as `embedkit check` does.

    Parameters
    ----------
    path : str or path-like
        A page or a figure, as for `save`. Only a page has the scores.
    refits : Refits
        The maps and their scores. The first of its labels colours them.
    title : str
        Text above the maps.
    hover : data frame or dict of columns, default=None
        As for `View`.
    """
    views = []
    for run in refits.runs:
        name, color = next(iter(refits.labels.items()), (_KEPT, run.kept))
        heading = "perplexity {perplexity:g}, seed {seed}, {start} start".format_map(run.scores)
        caption = "KL {KL:.2f}, neighbours kept {neighbours kept:.0%}".format_map(run.scores)
        views.append(View(run.embedding, color, color_name=name, title=heading, caption=caption))
    worst = View(
        refits.usual.embedding,
        refits.kept_worst,
        color_name=_KEPT,
        categorical=False,
        title="Each row in its worst map",
        caption=f"drawn at perplexity {refits.usual.perplexity:g}",
        hover=hover,
    )
    text, columns = [refits.verdict(), _ADVICE], max(refits.n_seeds, 2)
    save(path, *views, worst, title=title, text=text, table=refits.scores, columns=columns)
