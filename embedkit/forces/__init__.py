"""Attraction along the edges of P; repulsion by exact sum, mesh or tree."""

from embedkit.forces.attraction import attraction, edge_cost
from embedkit.forces.repulsion import Repulsion, check_method
from embedkit.forces.repulsion.exact import exact_repulsion
from embedkit.forces.student import Forces

__all__ = ["Forces", "Repulsion", "attraction", "check_method", "edge_cost", "exact_repulsion"]
