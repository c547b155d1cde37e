"""The kinds of network. A new one is a folder with a subclass of `Network`, and an entry in `KINDS`."""

from embedkit.strategies.parametric.networks.base import Architecture, Network
from embedkit.strategies.parametric.networks.regions.network import RegionNetwork
from embedkit.strategies.parametric.networks.smooth.network import CustomNetwork, SmoothNetwork

KINDS: dict[str, type[Network]] = {"regions": RegionNetwork, "smooth": SmoothNetwork, "custom": CustomNetwork}

__all__ = ["KINDS", "Architecture", "Network"]
