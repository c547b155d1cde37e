"""The demo's page in plain SVG, so that it also runs without the extra `plot`."""

from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import numpy as np

from embedkit.core.atomic import replacing
from embedkit.plot import View


def save_sketch(path: Path, views: Sequence[View], title: str) -> None:
    panels = "".join(
        f'<figure style="width:460px"><b>{escape(view.title or "")}</b>'
        f'<svg viewBox="-52 -52 104 104">{"".join(_shapes(view))}</svg>'
        f"<figcaption>{escape(view.caption or '')}</figcaption></figure>"
        for view in views
    )
    with replacing(path) as scratch:
        scratch.write_text(
            f'<!doctype html><meta charset="utf-8"><title>{escape(title)}</title>'
            f'<body style="font-family:sans-serif"><h2>{escape(title)}</h2>'
            f'<div style="display:flex;flex-wrap:wrap">{panels}</div>',
            encoding="utf-8",
        )


def _shapes(view: View) -> Iterator[str]:
    frames = np.asarray(getattr(view.embedding, "embedding", view.embedding))
    frames = frames.reshape(-1, *frames.shape[-2:])
    reference = np.empty((0, 2)) if view.reference is None else view.reference
    everything = np.concatenate([reference, *frames])
    low, high = everything.min(axis=0), everything.max(axis=0)
    frames, reference = (
        (points - (low + high) / 2) * 100 / (high - low).max() for points in (frames, reference)
    )
    for x, y in reference:
        yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r=".7" fill="#ccc"/>'
    novelty = getattr(view.embedding, "novelty", np.zeros(frames.shape[1]))
    codes = view.color if view.color.dtype.kind == "i" else np.unique(view.color, return_inverse=True)[1]
    for row, code in enumerate(codes):
        colour = f"hsl({code * 137.5 % 360:.0f} 65% 45%)"
        if len(frames) > 1:
            trail = " ".join(f"{x:.1f},{y:.1f}" for x, y in frames[:, row])
            yield f'<polyline points="{trail}" fill="none" stroke="{colour}" stroke-width=".2"/>'
        x, y = frames[-1, row]
        ring = ' stroke="black" stroke-width=".4"' if novelty[row] > view.novel_above else ""
        yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r=".8" fill="{colour}"{ring}/>'
