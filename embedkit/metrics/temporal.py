"""How good a map over time is: true to each frame, and true to each unit's movement.

X and Y are both a stack of frames, a list of frames, or long-form rows with `ids` and `times`.
"""

from typing import Any

import numpy as np
import torch

from embedkit.affinity import build_index
from embedkit.affinity.neighbors.steps import step_lengths
from embedkit.core.arguments import check_integer, check_seed
from embedkit.core.device import computing
from embedkit.core.seeds import generator
from embedkit.core.threads import parallel_map
from embedkit.data.time.readings import Readings
from embedkit.data.types import Matrix, MatrixLike, Metric, MetricParams, RandomState, VectorLike

_PERCENTAGES = np.arange(1, 21)


def preservation(
    X: MatrixLike,
    Y: MatrixLike,
    *,
    ids: VectorLike = None,
    times: VectorLike = None,
    metric: Metric = "euclidean",
    metric_params: MetricParams = None,
    sample: int | None = 1000,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
) -> float:
    """The share of a unit's k nearest in its frame that are also its k nearest on the map.

    Averaged over the frames and over k = 1%, 2%, ... 20% of a frame's units. At most `sample` units of
    each frame are scored. Frames of one unit are left out; if there are no others, the result is NaN.
    """
    inputs, points = _paired(X, Y)
    if inputs.sizes is None:
        frame = inputs.timeline(ids, times).frame
    else:
        frame = np.repeat(np.arange(len(inputs.sizes)), inputs.sizes)
    frames = np.split(np.argsort(frame, kind="stable"), np.cumsum(np.bincount(frame))[:-1])
    limit = len(frame) if sample is None else check_integer("sample", sample)
    seed = check_seed(random_state)

    def score(rows: np.ndarray) -> float:
        n = len(rows)
        rng = generator(seed, "preservation")
        scored = rng.permutation(n)[:limit]
        counts = np.maximum(1, n * _PERCENTAGES // 100)
        true = _nearest(inputs.values[rows], scored, counts[-1], metric, metric_params)
        # Ties go to the lower row; in one order on both sides, they would count as agreement.
        shuffle = rng.permutation(n)
        shown = shuffle[_nearest(points[rows[shuffle]], np.argsort(shuffle)[scored], counts[-1])]
        places = np.arange(counts[-1])
        true_place = np.full((len(scored), n), counts[-1], np.int32)
        np.put_along_axis(true_place, true, places, axis=1)
        # A neighbour is shared by every k beyond the later of its two places.
        shared_from = np.maximum(np.take_along_axis(true_place, shown, axis=1), places)
        shared = np.bincount(shared_from.ravel(), minlength=counts[-1]).cumsum()
        return float(np.mean(shared[counts - 1] / counts)) / len(scored)

    with computing(n_jobs):
        scores = parallel_map(score, [rows for rows in frames if len(rows) > 1])
    return float(np.mean(scores)) if scores else float("nan")


def movement_correlation(
    X: MatrixLike,
    Y: MatrixLike,
    *,
    ids: VectorLike = None,
    times: VectorLike = None,
    metric: Metric = "euclidean",
    metric_params: MetricParams = None,
) -> float:
    """Pearson correlation of step lengths in the input and on the map, over all units and frames.

    NaN if the steps on either side are all equal.
    """
    inputs, points = _paired(X, Y)
    previous = inputs.timeline(ids, times).previous
    steps = np.stack(
        [step_lengths(inputs.values, previous, metric, metric_params), step_lengths(points, previous)]
    )[:, previous >= 0]
    if not (steps.size and np.ptp(steps, axis=1).all()):
        return float("nan")
    return float(np.corrcoef(steps)[0, 1])


def _paired(X: MatrixLike, Y: MatrixLike) -> tuple[Readings, Matrix]:
    inputs, points = Readings.of(X), Readings.of(Y, name="Y")
    shapes = [side.sizes or side.values.shape[0] for side in (inputs, points)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"X and Y must have the same frames and rows; got {shapes[0]} and {shapes[1]} rows.")
    return inputs, points.values


def _nearest(
    rows: Matrix,
    scored: np.ndarray,
    k: int,
    metric: Metric = "euclidean",
    params: dict[str, Any] | None = None,
) -> np.ndarray:
    index = build_index(rows, metric, params, exact=True)
    return index.own_neighbors(int(k), torch.from_numpy(scored)).indices.numpy()
