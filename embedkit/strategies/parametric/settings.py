"""The estimator's arguments, checked, with defaults that follow the number of rows."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from embedkit.core.arguments import check_choice, check_integer, check_number, check_seed
from embedkit.strategies.parametric.networks import RegionNetwork, Rescaled, perceptron

_MOST_REGIONS = 3072  # a row's time goes mostly into comparing it with each
_ROWS_PER_REGION = 6
_LARGEST_BATCH = 512


@dataclass
class NetworkSettings:
    kind: str  # "regions", "smooth" or "custom"
    module: nn.Module | None
    from_scratch: bool
    n_components: int
    dof: float
    hidden: tuple[int, ...]
    seed: int
    chosen: dict[str, Any]  # the sizes and rates that are not "auto"

    @classmethod
    def of(cls, estimator: Any) -> "NetworkSettings":
        from_scratch = check_choice("init", estimator.init, ("map", "random")) == "random"
        if isinstance(estimator.network, nn.Module):
            raise ValueError("network names a built-in design. Pass your own network as module=...")
        kind = check_choice("network", estimator.network, ("auto", "regions", "smooth"))
        if estimator.module is not None:
            if not isinstance(estimator.module, nn.Module):
                raise ValueError(f"module must be a torch.nn.Module or None; got {estimator.module!r}.")
            kind = "custom"
        elif kind == "auto":
            kind = "smooth" if from_scratch else "regions"
        if kind == "regions" and from_scratch:
            raise ValueError(
                "Regions are cut from a map, so init='random' needs network='smooth' or a module."
            )
        if estimator.metric == "precomputed":
            raise ValueError("A network needs features, not precomputed distances. TSNE can map those.")
        hidden = estimator.hidden
        if isinstance(hidden, str) and hidden == "auto":
            hidden = (256,) if kind == "regions" else (256, 256, 256)
        if not isinstance(hidden, list | tuple) or not hidden:
            raise ValueError(f"hidden must be 'auto' or layer widths, such as (256, 256); got {hidden!r}.")
        check_integer("drift_window", estimator.drift_window, low=10)
        chosen: dict[str, Any] = {}
        for name, low in (("n_regions", 1), ("epochs", 1), ("kl_epochs", 0), ("batch_size", 8)):
            if (value := getattr(estimator, name)) != "auto":
                chosen[name] = check_integer(name, value, low=low)
        if estimator.learning_rate != "auto":
            chosen["learning_rate"] = check_number("learning_rate", estimator.learning_rate, above=0, high=1)
        return cls(
            kind,
            estimator.module,
            from_scratch,
            check_integer("n_components", estimator.n_components),
            check_number("dof", estimator.dof, low=0.01, high=1000),
            tuple(check_integer("a width in hidden", width) for width in hidden),
            check_seed(estimator.random_state),
            chosen,
        )

    def n_regions(self, n_rows: int) -> int:
        usual = min(_MOST_REGIONS, max(n_rows // _ROWS_PER_REGION, min(n_rows, 16)))
        return min(n_rows, self.chosen.get("n_regions", usual))

    def imitation(self, n_rows: int) -> tuple[int, int, float]:
        """Epochs, batch size and peak rate for imitating a map."""
        batch = self.chosen.get("batch_size", min(_LARGEST_BATCH, max(64, n_rows // 16)))
        if self.kind == "regions":
            epochs, rate = _between(10 * math.sqrt(60_000 / n_rows), 2, 20), 0.015
        else:
            epochs, rate = _between(25 * math.sqrt(60_000 / n_rows), 3, 100), 0.008
        return self.chosen.get("epochs", epochs), batch, self.chosen.get("learning_rate", rate)

    def descent(self, n_rows: int) -> tuple[int, int, float]:
        """Epochs, batch size and peak rate for the KL stage."""
        batch = self.chosen.get("batch_size", _LARGEST_BATCH)
        rate = self.chosen.get("learning_rate", self.imitation(n_rows)[2])
        if self.kind == "regions":
            epochs, rate = 30 if n_rows <= 200_000 else 15, rate * 2 / 3
        elif self.from_scratch:
            epochs = self.chosen.get("epochs", _between(30 * math.sqrt(60_000 / n_rows), 4, 300))
        else:
            epochs, rate = _between(10 * math.sqrt(60_000 / n_rows), 2, 100), rate / 8
        return self.chosen.get("kl_epochs", epochs), batch, rate

    def blank_network(self, n_inputs: int, device: torch.device, n_regions: int = 1) -> Any:
        """The network before training or loading. A user's module is copied, never trained in place."""
        if self.kind == "regions":
            return RegionNetwork(n_inputs, self.hidden, n_regions, self.n_components, device).eval()
        if self.module is None:
            body: nn.Module = perceptron([n_inputs, *self.hidden, self.n_components], nn.SiLU, device)
        else:
            body = copy.deepcopy(self.module).to(device=device, dtype=torch.float32)
        return Rescaled(body, self.n_components, device).eval()


def _between(value: float, low: int, high: int) -> int:
    return min(high, max(low, round(value)))
