"""A map that has taken in new rows, while its old ones stay exactly where they are."""

from dataclasses import replace

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from embedkit.affinity import build_index
from embedkit.data.labels import label_codes, on_host
from embedkit.data.matrices import dense
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, VectorLike, is_sparse
from embedkit.strategies.frozen.batch.placing import PlacedBatch
from embedkit.strategies.frozen.batch.result import BatchPlacement, withheld
from embedkit.strategies.frozen.reference import ReferenceMap

_NOTABLE = 2.0  # times the scatter of a group's own rows along the same direction


def extended(reference: ReferenceMap, features: Matrix, embedding: Tensor) -> ReferenceMap:
    """The map with these preprocessed rows added at `embedding`. Old rows are zero in any further columns."""
    index = reference.index
    old = index.indexed_rows(slice(None))
    if is_sparse(old):
        rows = scipy.sparse.vstack([old, scipy.sparse.csr_array(features)], format="csr")
    else:
        rows = np.concatenate([np.pad(old, [(0, 0), (0, features.shape[1] - old.shape[1])]), dense(features)])
    return ReferenceMap(
        build_index(rows, index.metric, index.params, embedding.device),
        torch.cat([reference.embedding, embedding]),
        reference.perplexity,
        reference.dof,
        reference.kernel_scale,
    )


def with_group_axes(space: InputSpace, batch: PlacedBatch) -> tuple[InputSpace, Matrix]:
    """The preprocessing and the batch's features, with the dropped directions that new groups lie along.

    Without them, later rows of a group's kind could not be told from the old rows that hid it.
    """
    group = on_host(batch.placement.group)
    if batch.dropped is None or space.axes is None or group.max(initial=-1) < 0:
        return space, batch.features
    coordinates = batch.dropped.coordinates.astype(np.float64)
    added = np.empty((coordinates.shape[1], 0))
    for number in range(group.max() + 1):
        members = coordinates[group == number]
        mean = members.mean(axis=0)
        mean -= added @ (added.T @ mean)
        size = np.linalg.norm(mean)
        if added.shape[1] < len(mean) and size**2 > _NOTABLE * (members @ mean).std():
            added = np.column_stack([added, mean / size])
    axes = np.column_stack([space.axes, batch.dropped.axes @ added])
    return replace(space, axes=axes), np.column_stack([dense(batch.features), coordinates @ added])


def extended_annotations(annotations: dict[str, VectorLike], placed: BatchPlacement) -> dict[str, VectorLike]:
    """Labels of the reference rows gain those that are transferred to the new ones. The rest is kept."""
    return {
        name: _extended_labels(values, placed) if np.shape(values) == (placed.n_reference,) else values
        for name, values in annotations.items()
    }


def _extended_labels(labels: VectorLike, placed: BatchPlacement) -> np.ndarray:
    """A row among mostly unlabelled ones gets no label, or stray votes would name an unnamed island."""
    old = on_host(labels)
    is_labelled = label_codes(old) >= 0
    support = (on_host(placed.weights) * is_labelled[on_host(placed.neighbors)]).sum(axis=1)
    return np.concatenate([old, withheld(placed.transfer(labels)[0], support < 0.5)])
