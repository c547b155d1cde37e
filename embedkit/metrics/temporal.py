"""How good a map over time is: true to each frame, and true to each unit's movement.

X and Y are both a stack of frames, a list of frames, or long-form rows with `ids` and `times`.
"""

import numpy as np

from embedkit.affinity.neighbors.steps import step_lengths
from embedkit.core.arguments import check_integer, check_seed
from embedkit.core.device import computing
from embedkit.core.seeds import generator
from embedkit.core.threads import parallel_map
from embedkit.data.time.readings import Readings
from embedkit.data.types import Matrix, MatrixLike, Metric, MetricParams, RandomState, VectorLike
from embedkit.metrics.rows import Space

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

    Parameters
    ----------
    X : stack of frames, list of frames, or matrix of shape (n_readings, n_features)
        The input. A matrix is in long form, and needs `ids`.
    Y : as X
        The map.
    ids : array of shape (n_readings,), optional
        The unit of each row, in long form.
    times : array of shape (n_readings,), optional
        The time of each row, in long form.
    metric : str or callable, default="euclidean"
        The input's distance, as for `TSNE`.
    metric_params : dict, optional
        Keyword arguments for the metric.
    sample : int or None, default=1000
        The most units to score in each frame.
    random_state : int, Generator or RandomState, default=0
        Seeds the sample.
    n_jobs : int, optional
        Threads. None or -1 uses all cores.

    Returns
    -------
    float
        From 0 to 1; higher is better.

    References
    ----------
    Vernier et al. (2020). Quantitative evaluation of time-dependent multidimensional projection
    techniques. Computer Graphics Forum 39(3).

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import metrics
    >>> X = np.random.default_rng(0).normal(size=(4, 30, 2))
    >>> metrics.preservation(X, 2 * X)
    1.0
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
        k = int(counts[-1])
        true = Space(inputs.values[rows], "cpu", metric, metric_params).own_neighbors(scored, k)
        # Ties go to the lower row; in one order on both sides, they would count as agreement.
        shuffle = rng.permutation(n)
        shown = shuffle[Space(points[rows[shuffle]]).own_neighbors(np.argsort(shuffle)[scored], k)]
        places = np.arange(k)
        true_place = np.full((len(scored), n), k, np.int32)
        np.put_along_axis(true_place, true, places, axis=1)
        # A neighbour is shared by every k beyond the later of its two places.
        shared_from = np.maximum(np.take_along_axis(true_place, shown, axis=1), places)
        shared = np.bincount(shared_from.ravel(), minlength=k).cumsum()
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

    Parameters
    ----------
    X : stack of frames, list of frames, or matrix of shape (n_readings, n_features)
        The input. A matrix is in long form, and needs `ids`.
    Y : as X
        The map.
    ids : array of shape (n_readings,), optional
        The unit of each row, in long form.
    times : array of shape (n_readings,), optional
        The time of each row, in long form.
    metric : str or callable, default="euclidean"
        The input's distance, as for `TSNE`.
    metric_params : dict, optional
        Keyword arguments for the metric.

    Returns
    -------
    float
        From -1 to 1; higher is better.

    References
    ----------
    Vernier et al. (2020). Quantitative evaluation of time-dependent multidimensional projection
    techniques. Computer Graphics Forum 39(3).

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import metrics
    >>> X = np.random.default_rng(0).normal(size=(4, 30, 2))
    >>> round(metrics.movement_correlation(X, 2 * X), 3)
    1.0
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
