"""The report of `Refits`: every map, the rows that are steady in all, and the scores."""

import os
from typing import TYPE_CHECKING, Any

from embedkit.plot.files import check_target, save
from embedkit.plot.view import View

if TYPE_CHECKING:
    from embedkit.strategies.refits import Refits

_MOST_COLUMNS = 4
_KEPT = "neighbours kept"
_ADVICE = (
    "Trust what all the maps share. The sizes of clusters and the gaps between them mean little. "
    "The last map shows which rows are steady. A selection on one map shows on all."
)
_MEANINGS = (
    "Neighbours kept: the share of a row's nearest rows that are also its nearest on the map. 1 is perfect.",
    "Trustworthiness: 1 if rows that are close on the map are close in the data; about 0.5 for a random map.",
    "Distance correlation: how well the map keeps the order of all distances, and so the overall "
    "arrangement. 1 is perfect and 0 is none.",
    "KL: the cost that t-SNE lowers. Lower is better, but only among maps of one perplexity.",
)
_ACCURACY = "Accuracy: the share of rows whose label is the commonest among their nearest on the map."


def save_report(
    path: str | os.PathLike[str], refits: "Refits", title: str | None = None, **options: Any
) -> None:
    """Draw the maps of `Refits` side by side, as `embedkit check` does.

    Parameters
    ----------
    path : str or path-like
        A page or a figure, as for `save`. Only a page has the scores.
    refits : Refits
        The maps and their scores. The first of its labels colours them.
    title : str, default=None
        Text above the maps.
    **options
        Arguments of `View` for all the maps, such as `hover`, `features` and `palette`.
    """
    check_target(path)
    from embedkit.plot.columns import named_columns

    kept = {"kept_mean": refits.kept_mean, "kept_worst": refits.kept_worst}
    options["hover"] = named_columns(options.get("hover")) | kept
    views = []
    for run in refits.runs:
        name, color = next(iter(refits.labels.items()), (_KEPT, run.kept))
        heading = "perplexity {perplexity:g}, seed {seed}".format_map(run.scores)
        caption = "{start} start, KL {KL:.2f}, neighbours kept {neighbours kept:.0%}".format_map(run.scores)
        views.append(View(run.embedding, color, color_name=name, title=heading, caption=caption, **options))
    options.pop("palette", None)  # it is for the labels
    worst = View(
        refits.usual.embedding,
        refits.kept_worst,
        color_name="kept_worst",
        categorical=False,
        title="Each row in its worst map",
        caption=f"Neighbours kept at worst, drawn at perplexity {refits.usual.perplexity:g}",
        **options,
    )
    has_accuracy = any(name.endswith(" accuracy") for name in refits.scores)
    save(
        path,
        *views,
        worst,
        title=title or "How far to trust this map",
        text=[refits.comparison(), refits.verdict(), _ADVICE],
        table=refits.scores,
        notes=[*_MEANINGS, _ACCURACY] if has_accuracy else _MEANINGS,
        columns=min(max(refits.n_seeds, 2), _MOST_COLUMNS),
    )
