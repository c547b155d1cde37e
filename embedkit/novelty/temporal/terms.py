"""The four terms of shifts.py, followed reading by reading, so that batches make no difference."""

import numpy as np

from embedkit.core.kernels import inlined, kernel

LEVEL, FAST_MEAN, SLOW_MEAN, STEP = range(4)
_TERM_WEIGHTS = np.array([1.0, 1.0, 1.0, 0.5])
MEAN_WEIGHTS = (0.2, 0.05)  # of the newest reading in the two running means

_FARTHEST_INPUT = 10.0  # the level at which a reading enters the running means, so that one glitch is brief
_FARTHEST_MEAN = 100.0  # bounds the time that the means need to come back after a large fault
_REMEMBERED_STEPS = 500
INDEPENDENT_STEP = 2.0  # the variance of a step between unrelated readings
_CAUTION_DECAY = 0.85
_STEADY, _LIVELY = 0.25, 0.5  # of the usual variance of steps
_TINY = 1e-300


@kernel
def follow(
    deviations: np.ndarray,
    units: np.ndarray,
    after_pause: np.ndarray,
    axes: np.ndarray,
    usual: np.ndarray,
    counts: np.ndarray,
    liveliness: np.ndarray,
    directions: np.ndarray,
    last_gaps: np.ndarray,
    adapt: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each reading's four weighted terms, and the largest one's vector over its variances."""
    m, k = len(deviations), axes.shape[1]
    terms, leading = np.zeros((m, 4)), np.zeros((m, k))
    point, vectors, variances, basis = np.empty(k), np.empty((4, k)), usual.copy(), np.empty((k, k))
    gaps, step_gaps = np.empty(len(axes), np.bool_), np.empty(len(axes), np.bool_)
    for row in range(m):
        unit = units[row]
        count, own = counts[unit], directions[unit]
        _whiten(deviations[row], axes, point, gaps)
        if adapt:
            _adapt(usual, own, liveliness[unit], count, variances)
        for j in range(len(axes)):
            step_gaps[j], last_gaps[unit, j] = gaps[j] or last_gaps[unit, j], gaps[j]
        has_step = count > 0 and not after_pause[row]
        for i in range(k):
            vectors[:STEP, i] = point[i]
            vectors[STEP, i] = point[i] - own[LEVEL, i] if has_step else 0.0
            own[LEVEL, i] = point[i]
        for term in range(4):
            _fill_gaps(vectors[term], variances[term], axes, step_gaps if term == STEP else gaps, basis)
        if has_step:
            _learn_steps(own[STEP], vectors[STEP], usual[STEP], count)
            along = _step_along(own[SLOW_MEAN], vectors[STEP], usual[STEP])
            liveliness[unit] += max(1 / count, MEAN_WEIGHTS[1]) * (along - liveliness[unit])
        for term in (FAST_MEAN, SLOW_MEAN):
            _shorten(vectors[term], variances[LEVEL], _FARTHEST_INPUT)
            _move_mean(own[term], vectors[term], usual[term], MEAN_WEIGHTS[term - FAST_MEAN], count)
        counts[unit] += 1

        largest = 0
        for term in range(4):
            terms[row, term] = _TERM_WEIGHTS[term] * _mean_square(vectors[term], variances[term])
            largest = term if terms[row, term] > terms[row, largest] else largest
        for i in range(k):
            leading[row, i] = vectors[largest, i] / variances[largest, i]
    return terms, leading


@inlined
def _whiten(deviation: np.ndarray, axes: np.ndarray, point: np.ndarray, gaps: np.ndarray) -> None:
    point[:] = 0.0
    for j in range(len(axes)):
        gaps[j] = np.isnan(deviation[j])
        if not gaps[j]:
            for i in range(len(point)):
                point[i] += deviation[j] * axes[j, i]


@inlined
def _adapt(
    usual: np.ndarray, own: np.ndarray, liveliness: float, count: float, variances: np.ndarray
) -> None:
    """Allow for a unit that is steadier or livelier than the reference's order of rows suggested.

    A shuffled reference hides that each unit keeps an offset of its own: whatever variance the unit's steps
    lack, its means may have. A sorted one hides that successive rows may be unrelated.
    """
    own_steps, offset = own[STEP], own[SLOW_MEAN]
    # A unit in a rare cluster is steady along its offset, which the directions one by one would dilute.
    steady = min(max((_LIVELY - liveliness) / (_LIVELY - _STEADY), 0.0), 1.0)
    lacking = steady * _usual_along(offset, usual[STEP])
    caution = INDEPENDENT_STEP * _CAUTION_DECAY**count
    for i in range(len(own_steps)):
        hidden = max(lacking, usual[STEP, i] - own_steps[i]) / 2
        hidden *= 1 + hidden  # the terms of such a unit rise together, which lengthens the tail of their sum
        variances[FAST_MEAN, i] = usual[FAST_MEAN, i] + hidden
        variances[SLOW_MEAN, i] = usual[SLOW_MEAN, i] + hidden
        variances[STEP, i] = max(usual[STEP, i], min(own_steps[i] + caution, INDEPENDENT_STEP))


@inlined
def _step_along(offset: np.ndarray, step: np.ndarray, usual: np.ndarray) -> float:
    """The squared step along the offset, over its usual variance. A jump counts as three times that."""
    along = spread = 0.0
    for i in range(len(offset)):
        along += step[i] * offset[i]
        spread += usual[i] * offset[i] ** 2
    return min(along**2 / max(spread, _TINY), 3.0)


@inlined
def _usual_along(offset: np.ndarray, usual: np.ndarray) -> float:
    spread = length = 0.0
    for i in range(len(offset)):
        spread += usual[i] * offset[i] ** 2
        length += offset[i] ** 2
    return spread / max(length, _TINY)


@inlined
def _learn_steps(own_steps: np.ndarray, step: np.ndarray, usual: np.ndarray, count: float) -> None:
    for i in range(len(step)):
        squared = min(step[i] ** 2, 9 * own_steps[i] + usual[i] / 4)  # a jump must not become the norm
        own_steps[i] += (squared - own_steps[i]) / min(count, _REMEMBERED_STEPS)


@inlined
def _move_mean(
    mean: np.ndarray, point: np.ndarray, variance: np.ndarray, weight: float, count: float
) -> None:
    """Move the running mean towards `point`, and write the result to both."""
    for i in range(len(mean)):
        if count:
            mean[i] += weight * (point[i] - mean[i])
        else:  # with its usual variance from the start, so that short runs calibrate long ones
            mean[i] = point[i] * np.sqrt(min(variance[i], 1.0))
    _shorten(mean, variance, _FARTHEST_MEAN)
    for i in range(len(mean)):
        point[i] = mean[i]


@inlined
def _mean_square(vector: np.ndarray, variance: np.ndarray) -> float:
    return _product(vector, vector, variance) / max(len(vector), 1)


@inlined
def _product(first: np.ndarray, second: np.ndarray, variance: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i] / variance[i]
    return total


@inlined
def _shorten(vector: np.ndarray, variance: np.ndarray, most: float) -> None:
    size = _mean_square(vector, variance)
    if size > most:
        for i in range(len(vector)):
            vector[i] *= np.sqrt(most / size)


@inlined
def _fill_gaps(
    vector: np.ndarray, variance: np.ndarray, axes: np.ndarray, gaps: np.ndarray, basis: np.ndarray
) -> None:
    """Give the missing columns whatever values make the vector look most ordinary (by Gram-Schmidt)."""
    rank = 0
    for j in range(len(axes)):
        if not gaps[j] or rank == len(basis):
            continue
        new = basis[rank]
        for i in range(len(new)):
            new[i] = axes[j, i]
        for earlier in range(rank):
            _remove(new, basis[earlier], variance)
        if _product(new, new, variance) > 1e-20 * _product(axes[j], axes[j], variance):
            _remove(vector, new, variance)
            rank += 1


@inlined
def _remove(vector: np.ndarray, direction: np.ndarray, variance: np.ndarray) -> None:
    along = _product(vector, direction, variance) / _product(direction, direction, variance)
    for i in range(len(vector)):
        vector[i] -= along * direction[i]
