"""Prototypes: finding the nearest one, and choosing them by k-means."""

import torch
from torch import Tensor

from embedkit.affinity.kmeans import lloyd
from embedkit.affinity.neighbors.inverted_file import InvertedFile

_ROWS_PER_PROTOTYPE = 32
_SEEDING_ROUNDS = 4
_KMEANS_ROUNDS = 4


def nearest(points: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's nearest prototype and the squared distance to it. Exact up to a few thousand of them."""
    indices, squared = InvertedFile.build(prototypes).query(points, 1)
    return indices[:, 0].long(), squared[:, 0]


def shuffled(n: int, generator: torch.Generator) -> Tensor:
    return torch.randperm(n, generator=generator, device=generator.device)


def kmeans(points: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """At most `count` centres, and the centre of every point. None is left without points."""
    sample = points[shuffled(len(points), generator)[: count * _ROWS_PER_PROTOTYPE]]
    centres = sample[: (count + 1) // 2]
    # The other half goes where the first left gaps, so that small clusters get centres too.
    for left in range(_SEEDING_ROUNDS, 0, -1):
        if wanted := (min(count, len(sample)) - len(centres)) // left:
            gaps = nearest(sample, centres)[1]
            urgency = gaps / torch.empty_like(gaps).exponential_(generator=generator)
            centres = torch.cat([centres, sample[urgency.topk(wanted).indices]])
    rounds = [sample] * (_KMEANS_ROUNDS - 1) + [points]
    return lloyd(centres, rounds, lambda members, centres: nearest(members, centres)[0])
