"""Finding the states of a fit, without being told their number."""

import numpy as np

from embedkit.core.seeds import generator
from embedkit.data.matrices import sample_rows
from embedkit.strategies.dynamic.signal.clustering import Sample, distinct_groups
from embedkit.strategies.dynamic.signal.filtering import LevelFilter
from embedkit.strategies.dynamic.signal.markov import HIGHEST_RATE, StateModel, switches

# Levels blur a switch that the filter missed. So groups are first joined warily, and then in earnest,
# once the Markov model has found the switches.
_WARY, _DISTINCT = 2.5, 4.0
_SHORTEST_STAY = 3  # readings, on average
_STAGES = 3
_FEWEST_TRAVELLERS = 6
_LEAST_TRAVEL = 3  # in standard deviations of the noise
_AGREEMENT = 0.9  # the share of units that must go the common way
_WIDEST_SPREAD = 0.5  # of the readings along that way, over its length
_CAUTION = 0.01  # times the true rate of switches: stages touch, so noise alone would cross between them
_LAGS = (20, 40)  # readings, over which ordinary wander is measured
_WANDER_ROWS = 10_000
_ROWS_PER_AXIS = 10
_REWEIGHTINGS = 12
_OUTLYING = 1.5  # times the usual squared distance


def find_states(
    readings: np.ndarray, gaps: np.ndarray, jumps: np.ndarray, level_filter: LevelFilter
) -> tuple[StateModel, np.ndarray]:
    """The model, and every reading's state."""
    states = np.zeros(len(gaps), np.int64)
    if readings.shape[1]:
        transform = level_filter.relevance[:, None] * _wander_whitener(readings, np.isinf(gaps) | jumps)
        smoothed = level_filter.smoothed(readings, gaps, jumps).mean
        levels = smoothed @ transform
        sample = Sample.of(levels, np.isinf(gaps).cumsum(), (transform.T * level_filter.drift) @ transform)
        states = _decoded(readings, gaps, *distinct_groups(levels, sample, _WARY))
        if states.any():
            smoothed = level_filter.smoothed(readings, gaps, jumps | switches(states, gaps)).mean
            states = _decoded(
                readings, gaps, *distinct_groups(smoothed @ transform, sample, _DISTINCT, states)
            )
        if _misses_wear(states, gaps) and (stages := _stages(readings, smoothed, gaps)).any():
            # States that are entered by a jump are more than parts of the way.
            entries = switches(states, gaps)
            is_abrupt = 2 * np.bincount(states, entries & jumps) > np.bincount(states, entries)
            is_abrupt[0] = False
            states = np.unique(np.where(is_abrupt[states], states + _STAGES, stages), return_inverse=True)[1]
    model = StateModel.estimate(readings, states, _rate(states, gaps))
    model.calibrate(readings, states, gaps)
    return model, states


def _decoded(readings: np.ndarray, gaps: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """All rows' states, by a model that starts from the groups of some. One that never lasts is dropped."""
    states = StateModel.estimate(readings[rows], groups, HIGHEST_RATE).decode(readings, gaps)
    begins = np.isinf(gaps)
    cut_short = np.bincount(states, begins | np.roll(begins, -1))  # nobody knows how long those lasted
    n_entries = np.bincount(states, switches(states, gaps))
    lasts = (np.bincount(states) >= _SHORTEST_STAY * (n_entries - cut_short))[states]
    rows = np.flatnonzero(lasts if lasts.any() else ~lasts)
    model = StateModel.estimate(readings[rows], _by_size(states[rows]), _rate(states, gaps))
    return _by_size(model.decode(readings, gaps))


def _misses_wear(states: np.ndarray, gaps: np.ndarray) -> bool:
    """Whether nearly all units begin in the commonest state, and a good many also end in it."""
    begins = np.isinf(gaps)
    first, last = states[begins], states[np.roll(begins, -1)]
    return bool(np.mean(first == 0) >= _AGREEMENT > np.mean(last != 0))


def _stages(readings: np.ndarray, levels: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Wear leaves no empty space. If all units travel the same way, that way is cut into equal stages."""
    starts, one_state = np.flatnonzero(np.isinf(gaps)), np.zeros(len(gaps), np.int64)
    first, last = (levels[rows].astype(np.float64) for rows in (starts, np.append(starts[1:], len(gaps)) - 1))
    moves = last - first
    way = moves.mean(axis=0)
    agreement = np.mean((moves * (moves.sum(axis=0) - moves)).sum(axis=1) > 0)  # of each with the others
    if len(starts) < _FEWEST_TRAVELLERS or np.linalg.norm(way) < _LEAST_TRAVEL or agreement < _AGREEMENT:
        return one_state
    # Fisher's direction, along which the units begin and end most alike.
    scatter = np.cov(first.T) + np.cov(last.T) + np.eye(len(way))
    direction = np.linalg.solve(scatter, way)
    progress = (levels - first.mean(axis=0)) @ direction / (way @ direction)
    if progress.std() > _WIDEST_SPREAD:
        return one_state
    stages = np.unique(np.digitize(progress, np.arange(1, _STAGES) / _STAGES), return_inverse=True)[1]
    states = StateModel.estimate(readings, stages, len(starts) / len(gaps) * _CAUTION).decode(readings, gaps)
    return np.unique(states, return_inverse=True)[1]


def _rate(states: np.ndarray, gaps: np.ndarray) -> float:
    return min(float(switches(states, gaps).sum() + 1) / len(gaps), HIGHEST_RATE)


def _by_size(states: np.ndarray) -> np.ndarray:
    """Number the states that occur, the most common first."""
    return np.asarray(np.argsort(np.argsort(-np.bincount(states), kind="stable"))[states])


def _wander_whitener(readings: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Shrinks the directions in which readings wander anyway. They would drown a step in a quiet one."""
    width, stretch, later = readings.shape[1], starts.cumsum(), sample_rows(len(starts), _WANDER_ROWS)
    earlier = later - generator(0, "lags").integers(*_LAGS, len(later))
    inside = (earlier >= 0) & (stretch[later] == stretch[np.maximum(earlier, 0)])
    if not 0 < _ROWS_PER_AXIS * width < inside.sum():
        return np.eye(width)
    moves = (readings[later[inside]] - readings[earlier[inside]]).astype(np.float64) / np.sqrt(2)
    weights = np.ones(len(moves))
    for _ in range(_REWEIGHTINGS):  # so that a fault's drift does not count as ordinary
        variances, axes = np.linalg.eigh((moves.T * weights) @ moves / weights.sum())
        squared = np.square(moves @ axes) @ (1 / np.maximum(variances, 1e-6))
        usual = _OUTLYING * max(float(np.median(squared)), width)
        weights = (usual / np.maximum(squared, usual)) ** 2
    return np.asarray(axes / np.sqrt(np.maximum(variances - 1, 1)))  # the noise is not wander
