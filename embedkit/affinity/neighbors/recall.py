"""The test that every approximate search must pass on a sample of its own rows."""

from torch import Tensor

RECALL = 0.95
RECALL_SAMPLE = 512


def recall_is_enough(found: Tensor, truth: Tensor) -> bool:
    """Whether recall is at least `RECALL`, with three standard errors to spare.

    Both arguments are (rows, k) sorted distances, so that one of several tied neighbours counts as any other.
    """
    recall = (found <= truth[:, -1:] * (1 + 1e-6)).float().mean(dim=1)
    return bool(recall.mean() - 3 * recall.std() / len(recall) ** 0.5 >= RECALL)
