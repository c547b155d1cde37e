"""`save`, shared by the four estimators."""

from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from embedkit import __version__
from embedkit.core import modelfile
from embedkit.core.modelfile.codec import Encoder

# These say where and how loudly a model runs, not what it is; `load` takes them anew.
RUNTIME_SETTINGS = ("device", "n_jobs", "verbose", "callback")
_COMMON = ("n_features_in_", "feature_names_in_", "annotations_")
_COMMON_PARTS = {"preprocessing": "space_", "n_components": "_n_features_out"}


class Saveable:
    """Mixin for an estimator. Of the attributes in `_saved` and `_parts`, those that exist are stored.

    `_saved` lists the documented ones, which keep their names in the file. `_parts` maps each other entry of
    the file to its attribute.

    Override `_export_state` and `_import_state` for state that is not plain data. A dictionary that the
    user sets as `annotations_`, such as labels of the reference rows, is stored too.
    """

    _saved: ClassVar[tuple[str, ...]] = ()
    _parts: ClassVar[dict[str, str]] = {}

    def save(self, path: modelfile.FilePath) -> None:
        """Write the fitted model to `path` for `embedkit.load`, replacing any old file atomically.

        A callable argument, such as a metric, is not stored and must be given to `load` again.

        Parameters
        ----------
        path : str or os.PathLike
            By convention, it ends in .npz.
        """
        check_is_fitted(self)
        arguments = self.get_params(deep=False)  # type: ignore[attr-defined]
        settings = {name: value for name, value in arguments.items() if name not in RUNTIME_SETTINGS}
        if isinstance(settings.get("random_state"), np.random.RandomState | np.random.Generator):
            settings["random_state"] = None  # the fit has advanced it, so it no longer describes the fit
        encoder = Encoder({name: value for name, value in settings.items() if callable(value)})
        # A user's subclass is stored as the estimator that it extends.
        estimator = next(c for c in type(self).__mro__ if c.__module__.startswith("embedkit."))
        manifest = {
            "estimator": estimator.__name__,
            "written_by": __version__,
            "settings": encoder.encode(settings, "settings"),
            "state": encoder.encode(self._export_state(), "state"),
        }
        modelfile.write(path, manifest, encoder.arrays)

    def _export_state(self) -> dict[str, Any]:
        return {entry: getattr(self, name) for entry, name in self._entries().items() if hasattr(self, name)}

    def _import_state(self, state: dict[str, Any]) -> None:
        for entry, name in self._entries().items():
            if entry in state:
                setattr(self, name, state[entry])

    def _entries(self) -> dict[str, str]:
        return {name: name for name in (*_COMMON, *self._saved)} | _COMMON_PARTS | self._parts
