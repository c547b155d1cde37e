"""Attraction along the edges of P; repulsion by exact sum, mesh or tree."""

from embedkit.forces.attraction import attraction, edge_cost
from embedkit.forces.exact import exact_repulsion
from embedkit.forces.mesh import Field, Mesh
from embedkit.forces.repulsion import Repulsion, check_method
from embedkit.forces.student import Forces
from embedkit.forces.tree import tree_repulsion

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
