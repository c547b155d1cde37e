"""`Monitor`: alarms from each unit's recent readings."""

import os
import warnings
from typing import Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from embedkit import __version__
from embedkit.core import modelfile
from embedkit.core.arguments import check_integer
from embedkit.core.device import computing
from embedkit.core.modelfile.codec import Decoder, Encoder
from embedkit.data.types import MatrixLike, VectorLike
from embedkit.data.validation import like_input
from embedkit.monitor.batch import Batch
from embedkit.monitor.events import Event
from embedkit.monitor.report import Report, spread
from embedkit.monitor.state import Outcome, State
from embedkit.monitor.units import UnitId
from embedkit.strategies.placing_estimator import PlacingEstimator

MAX_UNITS = 10_000
MAX_EVENTS = 1000


class Monitor:
    """Raises alarms on readings over time: for lasting shifts, sudden steps and sensors that stick.

    Each unit is followed on its own, in constant space. An alarm is held until the unit has been calm for
    three readings. The model is never changed, so a fault does not come to look ordinary.

    Parameters
    ----------
    model : TSNE, FrozenMap, ParametricTSNE or pooled DynamicTSNE
        Fitted on ordinary readings. Assign another to `model` at any time: events and clocks go on.
    max_units : int, default=10_000
        An update that would bring more units is refused.
    max_events : int, default=1000
        How many closed events are kept. Open ones always are.

    Attributes
    ----------
    events : list of Event
        In the order in which they opened. `pandas.DataFrame(monitor.events)` makes a table of them.
    ids : list
        The units seen so far.

    References
    ----------
    Lowry, Woodall, Champ and Rigdon (1992). A multivariate exponentially weighted moving average control
    chart. Technometrics 34(1).

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import FrozenMap, Monitor
    >>> X = np.random.default_rng(0).normal(size=(600, 4))
    >>> monitor = Monitor(FrozenMap().fit(X[:500], X[:500, :2]))
    >>> X[550:, 3] += 3
    >>> report = monitor.update(X[500:])
    >>> bool(report.alarm[60:].all()), monitor.events[-1].columns[0]
    (True, 3)
    """

    def __init__(
        self, model: PlacingEstimator, *, max_units: int = MAX_UNITS, max_events: int = MAX_EVENTS
    ) -> None:
        self.max_units = check_integer("max_units", max_units)
        self.max_events = check_integer("max_events", max_events, low=0)
        self._state = State()
        self.model = model

    @property
    def model(self) -> PlacingEstimator:
        return self._model

    @model.setter
    def model(self, model: PlacingEstimator) -> None:
        if not isinstance(model, PlacingEstimator):
            raise TypeError(f"Monitor takes a fitted embedkit model, not a {type(model).__name__}.")
        check_is_fitted(model)
        if getattr(model, "scope_", None) == "frame":
            raise ValueError(
                "This model compares units within each frame, so it cannot judge a reading alone. "
                "Fit it with scope='pooled' (embedkit track --scope pooled)."
            )
        self._state.adopt(model)
        self._model, self._detector = model, model.detector_

    @property
    def events(self) -> list[Event]:
        return self._state.events()

    @property
    def ids(self) -> list[UnitId]:
        return list(self._state.units.ids)

    def update(self, X: MatrixLike, ids: VectorLike = None, times: VectorLike = None) -> Report:
        """Take in further readings. The results do not depend on how they are split into updates.

        Parameters
        ----------
        X : array-like of shape (m, n_features)
            NaN marks a gap: the reading is judged by the columns that it has.
        ids : array-like of shape (m,), or one id for all, default=None
            Each reading's unit. By default all readings are one unit's.
        times : array-like of shape (m,), or one time for all, default=None
            Numbers, dates or text. Readings are taken in order of time, and those that are not later than
            their unit's last are skipped with a warning. By default they are taken as they come.

        Returns
        -------
        Report
            One entry for each row of X, in its order.
        """
        self._follow_model()
        windows = self._state.windows
        space = self._model._fitted_space() if windows is None else windows.samples
        values = space.check(X, owner=type(self._model).__name__, gaps=True)
        batch = Batch.of(values, ids, times, ties=windows is not None)
        if beyond := self._state.units.beyond(batch.ids, self.max_units):
            raise ValueError(f"The id {beyond[0]!r} would be one unit more than max_units={self.max_units}.")
        self._state.units.check_kind(batch.times)
        n = len(batch.ids)
        order = np.arange(n) if batch.times is None else np.argsort(batch.times.values, kind="stable")
        outcome = self._take(batch, order)
        if (skipped := np.flatnonzero(outcome.skipped)).size:
            first = f"row {skipped[0]}, at {batch.moment(skipped[0], 0)}"
            message = f"Skipped {len(skipped):,} readings that are not later than their unit's last: {first}"
            warnings.warn(f"{message}, is the first.", stacklevel=2)

        fields = dict(vars(outcome.placed))
        for name in Report.ROW_FIELDS:
            if fields[name] is not None:
                whole = fields[name] if windows is None else spread(fields[name], outcome.placed_rows, n)
                fields[name] = like_input(whole, X)
        fields |= {
            name: like_input(getattr(outcome, name), X) for name in ("alarm", "alarm_score", "skipped")
        }
        return Report(**fields, cause=outcome.cause, events=outcome.events)

    def save(self, path: modelfile.FilePath) -> None:
        """Write the units' memory, the alarms and the events, but not the model. The write is atomic.

        Parameters
        ----------
        path : str or path
            By convention it ends in .npz.
        """
        encoder = Encoder({})
        manifest = {
            "estimator": "Monitor",
            "written_by": __version__,
            "settings": {"max_units": self.max_units, "max_events": self.max_events},
            "state": encoder.encode(self._state, "state"),
        }
        modelfile.write(path, manifest, encoder.arrays)

    @classmethod
    def load(cls, path: modelfile.FilePath, model: PlacingEstimator) -> Self:
        """Resume a saved monitor, which then answers exactly as if it had never stopped.

        Parameters
        ----------
        path : str or path
            A file written by `save`.
        model : TSNE, FrozenMap, ParametricTSNE or pooled DynamicTSNE
            With another model than before, the running means start anew; events and clocks go on.

        Returns
        -------
        Monitor
        """
        manifest, arrays = modelfile.read(path)
        if manifest.get("estimator") != "Monitor":
            raise modelfile.ModelFileError(f"{os.fspath(path)} holds a model, not a monitor's state.")
        cls(model)  # a fault of the model is not the file's
        with modelfile.blaming(path):
            decoder = Decoder(arrays, {}, torch.device("cpu"))
            monitor = cls(model, **decoder.decode(manifest["settings"]))
            monitor._state = decoder.decode(manifest["state"])
            monitor._state.adopt(model)
        return monitor

    def _follow_model(self) -> None:
        if self._model.detector_ is not self._detector:  # it was calibrated or fitted again
            self.model = self._model

    def _take(self, batch: Batch, order: np.ndarray) -> Outcome:
        with computing(self._model.n_jobs):
            outcome = self._state.take(self._model, batch, order)
        closed = self._state.log.closed
        del closed[: max(0, len(closed) - self.max_events)]
        return outcome
