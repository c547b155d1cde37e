"""How good a map is. Every measure takes the input X and its map Y, whoever made it."""

from embedkit.metrics.classes import label_accuracy, wholeness
from embedkit.metrics.distances import continuity, distance_correlation, trustworthiness
from embedkit.metrics.divergence import kl_divergence
from embedkit.metrics.recall import neighbor_recall, neighbor_recall_per_point
from embedkit.metrics.temporal import movement_correlation, preservation

__all__ = [
    "continuity",
    "distance_correlation",
    "kl_divergence",
    "label_accuracy",
    "movement_correlation",
    "neighbor_recall",
    "neighbor_recall_per_point",
    "preservation",
    "trustworthiness",
    "wholeness",
]
