"""The estimator's arguments, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from embedkit.core.arguments import check_choice, check_dof, check_integer, check_number, check_seed
from embedkit.strategies.parametric.networks import KINDS, Architecture, Network
from embedkit.strategies.parametric.networks.training import Overrides

_LOWEST = {"n_regions": 1, "epochs": 1, "kl_epochs": 0, "batch_size": 8}


@dataclass
class NetworkSettings:
    architecture: Architecture
    overrides: Overrides
    from_scratch: bool
    dof: float
    seed: int

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "NetworkSettings":
        """From the estimator's `get_params`."""
        from_scratch = check_choice("init", arguments["init"], ("map", "random")) == "random"
        kind = _kind(arguments["network"], arguments["module"])
        hidden = _widths(arguments["hidden"], kind)
        n_components = check_integer("n_components", arguments["n_components"])
        check_integer("drift_window", arguments["drift_window"], low=10)
        counts = {
            name: check_integer(name, arguments[name], low=low)
            for name, low in _LOWEST.items()
            if arguments[name] != "auto"
        }
        rate = arguments["learning_rate"]
        rate = None if rate == "auto" else check_number("learning_rate", rate, above=0, high=1)
        return cls(
            Architecture(kind, n_components, hidden, arguments["module"]),
            Overrides(**counts, learning_rate=rate),
            from_scratch,
            check_dof(arguments["dof"]),
            check_seed(arguments["random_state"]),
        )

    @property
    def starts_from_map(self) -> bool:
        return not self.from_scratch or KINDS[self.architecture.kind].needs_map

    def new_network(self, n_inputs: int, device: torch.device) -> Network:
        """The network before training or loading."""
        return KINDS[self.architecture.kind](self.architecture, n_inputs, device).eval()


def _kind(network: object, module: object) -> str:
    if isinstance(network, nn.Module):
        raise ValueError("network names a built-in design. Pass your own network as module=...")
    kind = check_choice("network", network, ("auto", *(name for name in KINDS if name != "custom")))
    if module is not None:
        if not isinstance(module, nn.Module):
            raise ValueError(f"module must be a torch.nn.Module or None; got {module!r}.")
        return "custom"
    return "regions" if kind == "auto" else kind


def _widths(hidden: object, kind: str) -> tuple[int, ...]:
    if isinstance(hidden, str) and hidden == "auto":
        return KINDS[kind].default_hidden
    if not isinstance(hidden, list | tuple) or not hidden:
        raise ValueError(f"hidden must be 'auto' or layer widths, such as (256, 256); got {hidden!r}.")
    return tuple(check_integer("a width in hidden", width) for width in hidden)
