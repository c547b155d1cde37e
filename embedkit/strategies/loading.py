"""`load`: a saved model of any of the four estimators."""

from typing import Any

import torch
from sklearn.utils.validation import check_is_fitted

import embedkit
from embedkit.core import modelfile
from embedkit.core.device import resolve_device
from embedkit.core.modelfile.codec import Decoder
from embedkit.strategies.saving import RUNTIME_SETTINGS

_ESTIMATORS = ("TSNE", "FrozenMap", "ParametricTSNE", "DynamicTSNE")


def load(path: modelfile.FilePath, *, device: str | torch.device = "cpu", **arguments: object) -> Any:
    """Read a model written by `save`. Loading never runs code from the file.

    Parameters
    ----------
    path : str or os.PathLike
        A file written by this release or an earlier one.
    device : str or torch.device, default="cpu"
        Where the model will run, whichever device saved it.
    **arguments : dict
        `n_jobs`, `verbose` and `callback`, and any callable that the model was built with (a `metric`,
        a network's `module`), since files hold no code.

    Returns
    -------
    model : TSNE, FrozenMap, ParametricTSNE or DynamicTSNE
        The fitted estimator.

    Raises
    ------
    ModelFileError
        A ValueError: the file is truncated, altered, foreign, or from a newer release.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn.datasets import load_iris
    >>> from embedkit import TSNE, load
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     TSNE().fit(load_iris().data).save(f"{folder}/map.npz")
    ...     model = load(f"{folder}/map.npz")
    >>> model.embedding_.shape
    (150, 2)
    """
    target = resolve_device(device, n_rows=0)
    manifest, arrays = modelfile.read(path)
    if manifest.get("estimator") == "Monitor":
        raise modelfile.ModelFileError(f"{path} holds a monitor's state, not a model: use Monitor.load.")
    with modelfile.blaming(path):
        if manifest["estimator"] not in _ESTIMATORS:
            raise ValueError(f"unknown estimator {manifest['estimator']!r}")
        # Importing the estimator also registers the records that its state is made of.
        estimator = getattr(embedkit, manifest["estimator"])
        decoder = Decoder(arrays, arguments, target)
        settings = decoder.decode(manifest["settings"])
        model = estimator(**settings, device=device)
    for name in arguments:
        if name not in RUNTIME_SETTINGS and not callable(settings.get(name)):
            raise TypeError(f"load() cannot change `{name}`: the model was fitted with its saved settings.")
    model.set_params(**arguments)
    with modelfile.blaming(path):
        model._import_state(decoder.decode(manifest["state"]))
        check_is_fitted(model, msg="it holds no fitted state")
    return model
