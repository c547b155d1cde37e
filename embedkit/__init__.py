"""Fast t-SNE: standard maps, insertion into frozen maps, parametric and dynamic t-SNE."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from embedkit import metrics, plot
    from embedkit.affinity import Affinities
    from embedkit.optimize import Phase
    from embedkit.strategies.dynamic import DynamicTSNE
    from embedkit.strategies.frozen import FrozenMap, Placement
    from embedkit.strategies.loading import load
    from embedkit.strategies.parametric import ParametricTSNE
    from embedkit.strategies.standard import TSNE

__version__ = "0.1.0"
__all__ = [
    "TSNE",
    "Affinities",
    "DynamicTSNE",
    "FrozenMap",
    "ParametricTSNE",
    "Phase",
    "Placement",
    "load",
    "metrics",
    "plot",
]

# Names resolve on first use, so that `embedkit --help` does not wait for torch.
_HOMES = {
    "TSNE": "strategies.standard",
    "Affinities": "affinity",
    "DynamicTSNE": "strategies.dynamic",
    "FrozenMap": "strategies.frozen",
    "ParametricTSNE": "strategies.parametric",
    "Phase": "optimize",
    "Placement": "strategies.frozen",
    "load": "strategies.loading",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"embedkit.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"embedkit.{name}")
    raise AttributeError(f"module 'embedkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
