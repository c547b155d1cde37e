"""What a fit learns of its units' noise and states, and how later readings are followed with it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from embedkit.affinity.neighbors.kernels.sparse import SET_METRICS
from embedkit.core.modelfile.codec import storable
from embedkit.data.matrices import dense
from embedkit.data.types import Matrix, Metric, is_sparse
from embedkit.strategies.dynamic.signal.filtering import UNKNOWN, LevelFilter, Levels
from embedkit.strategies.dynamic.signal.markov import MOST_STATES, StateModel, switches
from embedkit.strategies.dynamic.signal.noise import NoiseAxes, comparable
from embedkit.strategies.dynamic.signal.states import find_states

_SHORTEST_PATH = 8  # readings; shorter ones do not tell noise from change
_NO_MEANS = (*SET_METRICS, "haversine")  # metrics under which a mean is no reading


class Tracked(NamedTuple):
    """One entry per row."""

    features: Matrix  # filtered, if the model filters
    readings: np.ndarray  # unfiltered, on the noise axes
    states: np.ndarray


class Memory(NamedTuple):
    """What `SignalModel.follow` keeps of each unit's past."""

    levels: np.ndarray  # (units, 4, axes)
    state: np.ndarray  # (units,), -1 for a new unit
    beliefs: np.ndarray  # (units, MOST_STATES)
    misfit: np.ndarray  # (units, axes)


@storable("signal_model")
@dataclass
class SignalModel:
    axes: NoiseAxes
    level_filter: LevelFilter
    filters: bool  # whether the map is of filtered readings
    states: StateModel

    def check_stored(self) -> None:
        if not self.axes.variances.shape == self.level_filter.noise.shape == self.states.means.shape[1:]:
            raise ValueError("the filter and the states do not match their axes")

    @classmethod
    def fit(
        cls, features: Matrix, gaps: np.ndarray, metric: Metric, smooth: bool | str
    ) -> tuple["SignalModel", Tracked, Memory]:
        axes = NoiseAxes.fit(features, gaps, metric)
        readings = axes.apply(features)
        level_filter = LevelFilter.fit(readings, gaps)
        jumps = level_filter.jumps(readings, gaps)
        state_model, states = find_states(readings, gaps, jumps, level_filter)
        levels = level_filter.smoothed(readings, gaps, jumps | switches(states, gaps))

        starts = np.flatnonzero(np.isinf(gaps))
        ends = np.append(starts[1:], len(gaps)) - 1
        if smooth == "auto":
            smooth = _can_average(features, metric, ends + 1 - starts) and level_filter.helps(len(gaps))
        model = cls(axes, level_filter, bool(smooth), state_model)
        memory = model.blank_memory(len(ends))
        memory.levels[:, 0], memory.levels[:, 1] = levels.mean[ends], levels.variance[ends]
        memory.levels[:, 3], memory.state[:] = readings[ends], states[ends]
        memory.beliefs[np.arange(len(ends)), states[ends]] = 1
        return model, Tracked(model._with_levels(features, readings, levels.mean), readings, states), memory

    @property
    def n_states(self) -> int:
        return len(self.states.means)

    def copy(self) -> "SignalModel":
        """One that `follow` may change, so that an update which fails leaves no trace."""
        return replace(self, states=replace(self.states))

    def blank_memory(self, n_units: int) -> Memory:
        width = len(self.axes.variances)
        shapes = (n_units, 4, width), (n_units, MOST_STATES), (n_units, width)
        levels, beliefs, misfit = (np.zeros(shape, np.float32) for shape in shapes)
        return Memory(levels, np.full(n_units, -1), beliefs, misfit)

    def follow(
        self, features: Matrix, gaps: np.ndarray, unit: np.ndarray, memory: Memory
    ) -> tuple[Tracked, np.ndarray]:
        """Rows in order of time, each judged by its past alone; and where the filter let go at a switch.

        Updates `memory`, which `unit` indexes.
        """
        if memory.state.max(initial=0) >= self.n_states:
            raise ValueError("The model is damaged: a unit is in a state that does not exist.")
        readings = levels = self.axes.apply(features)
        states, switched = self.states.follow(readings, gaps, unit, memory[1:])
        if self.filters:
            entered = np.where(switched, states, -1)
            levels = self.level_filter.follow(readings, gaps, unit, entered, self._homes(), memory.levels)
        return Tracked(
            self._with_levels(features, readings, levels), readings, states
        ), switched & self.filters

    def review(self, features: Matrix, gaps: np.ndarray) -> Tracked:
        """Whole paths, judged as the fit's were, by the states that are known."""
        readings = self.axes.apply(features)
        states = self.states.decode(readings, gaps)
        jumps = self.level_filter.jumps(readings, gaps) | switches(states, gaps)
        levels = self.level_filter.smoothed(readings, gaps, jumps).mean
        return Tracked(self._with_levels(features, readings, levels), readings, states)

    def without_past(self, features: Matrix) -> Matrix:
        """The features on the map of rows that each stand alone."""
        if not self.filters:
            return features
        readings = self.axes.apply(features)
        return self._with_levels(features, readings, readings)

    def _homes(self) -> Levels:
        """Where in each state a unit's level lies. Of a state that an update founded, that is unknown."""
        noise, fitted = self.level_filter.noise, self.states.fitted_variances()
        variance = np.full(self.states.means.shape, UNKNOWN, np.float64)
        variance[: len(fitted)] = np.maximum(fitted - noise, np.sqrt(noise * self.level_filter.drift))
        return Levels(self.states.means, variance)

    def _with_levels(self, features: Matrix, readings: np.ndarray, levels: np.ndarray) -> Matrix:
        if not self.filters:
            return features
        correction = (levels * self.level_filter.scale - readings) @ self.axes.from_axes
        return np.asarray(correction + dense(comparable(features, self.axes.metric)), features.dtype)


def _can_average(features: Matrix, metric: Metric, path_lengths: np.ndarray) -> bool:
    has_means = isinstance(metric, str) and metric not in _NO_MEANS and not is_sparse(features)
    return has_means and np.average(path_lengths, weights=path_lengths) >= _SHORTEST_PATH
