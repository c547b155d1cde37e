"""Attraction along the edges of P; repulsion by exact sum, mesh or tree."""

from embedkit.forces.attraction import attraction, edge_cost
from embedkit.forces.repulsion import Repulsion, check_method
from embedkit.forces.repulsion.barnes_hut import tree_repulsion
from embedkit.forces.repulsion.exact import exact_repulsion
from embedkit.forces.repulsion.mesh import Field, Mesh
from embedkit.forces.student import Forces

__all__ = [
    "Field",
    "Forces",
    "Mesh",
    "Repulsion",
    "attraction",
    "check_method",
    "edge_cost",
    "exact_repulsion",
    "tree_repulsion",
]
