"""The test that every approximate search must pass on a sample of its own rows."""

from torch import Tensor

RECALL = 0.95
RECALL_SAMPLE = 512


def hits(found: Tensor, truth: Tensor) -> Tensor:
    """Which neighbours are true ones, given (rows, k) sorted distances. A tied one counts as any other."""
    return found <= truth[:, -1:] * (1 + 1e-6)


def recall_is_enough(is_true: Tensor, wanted: float = RECALL) -> bool:
    """Whether the recall in (rows, k) `hits` is at least `wanted`, with three standard errors to spare."""
    recall = is_true.float().mean(dim=1)
    return bool(recall.mean() - 3 * recall.std() / len(recall) ** 0.5 >= wanted)
