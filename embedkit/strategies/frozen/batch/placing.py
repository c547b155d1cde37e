"""Placing a batch: remove its shift, insert its rows, find its groups, and move those to islands."""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity.neighbors.kernels.sparse import SET_METRICS
from embedkit.core.progress import Callback
from embedkit.core.threads import slices
from embedkit.data.labels import NOVEL_ABOVE, label_codes, on_host
from embedkit.data.types import Matrix, VectorLike, is_sparse
from embedkit.novelty.detector import Assessment
from embedkit.novelty.groups.baseline import Baseline
from embedkit.novelty.groups.finding import Findings, find_groups
from embedkit.novelty.groups.pooling import POOL_SIZE, REFERENCE_NEIGHBORS, Displacements, nearest
from embedkit.novelty.groups.projection import Dropped, Projection
from embedkit.strategies.frozen.adoption import in_units
from embedkit.strategies.frozen.batch.correction import estimate_shift
from embedkit.strategies.frozen.batch.islands import Mainland, lay_out_islands
from embedkit.strategies.frozen.batch.result import BatchPlacement
from embedkit.strategies.frozen.reference import ReferenceMap

_INSERTED = (*BatchPlacement.MAP_FIELDS, "isolation")
_NEARLY_ALL = 0.8
_BLOCK_ELEMENTS = 1 << 24


class Batches(NamedTuple):
    """Which rows share a shift."""

    codes: np.ndarray  # (m,) from 0
    labels: list[Hashable] | None  # by code; None if the user gave none

    @classmethod
    def parse(cls, correct: bool | VectorLike, n_rows: int) -> "Batches | None":
        """From the argument `correct`."""
        if correct is None or isinstance(correct, bool | np.bool_):
            return cls(np.zeros(n_rows, np.int64), None) if correct else None
        labels = on_host(correct)
        if labels.shape != (n_rows,):
            raise ValueError(
                f"correct must be True, False, or one batch label for each of the {n_rows:,} rows; "
                f"got {f'shape {labels.shape}' if labels.ndim else repr(correct)}."
            )
        codes = label_codes(labels)
        if (codes < 0).any():
            raise ValueError(f"Row {codes.argmin()} has no batch label, counting from 0.")
        _, first, codes = np.unique(codes, return_index=True, return_inverse=True)
        return cls(codes, labels[first].tolist())

    def nearly_all(self, mask: np.ndarray) -> np.ndarray:
        """For each batch, whether that holds for nearly all of its rows."""
        return np.bincount(self.codes, mask) > _NEARLY_ALL * np.bincount(self.codes)

    def by_label(self, values: np.ndarray) -> dict[Hashable, float]:
        """From a value for each row, which is the same throughout a batch."""
        first = np.unique(self.codes, return_index=True)[1]
        return dict(zip(self.labels, values[first].tolist(), strict=True)) if self.labels else {}


@dataclass(frozen=True)
class PlacedBatch:
    """A batch's placement, in tensors, and what a map needs to take its rows in."""

    placement: BatchPlacement
    features: Matrix  # corrected, unless they are sparse
    dropped: Dropped | None  # corrected
    sizes: np.ndarray  # (m,) of the shift that each row was rid of

    def warn_if_uncorrected(self, batches: Batches) -> None:
        is_new = (on_host(self.placement.group) >= 0) & (self.sizes == 0)
        if batches.nearly_all(is_new).any():
            warnings.warn(
                "Nearly all of a batch is unlike the reference, and no shift could be told from a new kind "
                "of row. It is left uncorrected and counts as new. If it is known not to be, place it "
                "with rows of other kinds from the same batch, or row by row.",
                stacklevel=4,
            )


class _Judged(NamedTuple):
    """A batch after its correction, inserted row by row."""

    points: np.ndarray
    features: Matrix
    dropped: Dropped | None
    fields: dict[str, Tensor]
    findings: Findings


def place_batch(
    reference: ReferenceMap,
    features: Matrix,
    *,
    batches: Batches | None = None,
    dropped: Dropped | None = None,
    alone: Callable[[np.ndarray], Assessment] | None = None,
    reference_groups: np.ndarray | None = None,
    n_represented: int | None = None,
    callback: Callback | None = None,
) -> PlacedBatch:
    """Place preprocessed rows together.

    `batches` asks for a correction, and `dropped` is what the preprocessing took from the rows. `alone`
    judges each row by itself, given its isolation on the index. If the reference's rows are made up,
    `n_represented` is the number of real ones that they stand for.
    """
    index, device, m = reference.index, reference.embedding.device, features.shape[0]
    if batches is not None and index.metric in SET_METRICS:
        raise ValueError(f"A shift cannot be taken from rows that are compared by {index.metric!r}.")
    if m == 0:
        fields = reference.collect(features, BatchPlacement.MAP_FIELDS)
        fields |= {"novelty": fields["kl"], "score": fields["kl"], "group": fields["kl"].long()}
        empty = BatchPlacement(**fields, n_reference=index.n_rows, shift=0.0, shifts={})
        return PlacedBatch(empty, features, None, np.zeros(0))
    projection, known = Projection.fit(index, features)
    baseline = replace(Baseline.fit(known, reference_groups, device), is_made_up=n_represented is not None)
    points, width = projection.with_dropped(features, dropped), known.shape[1]

    given = points, features, dropped

    def judge(shift: np.ndarray, allowance: np.ndarray, sizes: np.ndarray) -> _Judged:
        points, features, dropped = given
        if sizes.any():
            points, steps = points - shift, -shift[:, :width]
            fields = _insert_moved(reference, projection, features, steps, callback)
            if dropped is not None:
                dropped = replace(dropped, coordinates=points[:, width:] * projection.lengths(features))
            if not is_sparse(features):
                features = projection.moved(features, steps)
        else:
            fields = reference.collect(features, _INSERTED, callback=callback)

        # A shifted row is unusual alone for its shift, which says nothing.
        isolation, own = on_host(fields.pop("isolation")), None
        if alone is not None and not sizes.all():
            own = Assessment(*(np.where(sizes > 0, np.nan, part) for part in alone(isolation)))
        neighbors = on_host(fields["neighbors"])
        if not projection.keeps_neighbors:  # they must be found as the baseline's were
            neighbors = nearest(known, points[:, :width], REFERENCE_NEIGHBORS, device)[0]
        displacements = Displacements.of(points, known, neighbors, baseline.least_spread)
        findings = find_groups(points, displacements, baseline, allowance=allowance, alone=own, device=device)
        return _Judged(points, features, dropped, fields, findings)

    shifts = _shifts(points, batches, baseline, device)
    judged = judge(*shifts)
    if batches is not None and _add_slight_shifts(shifts, points, batches, judged.findings, baseline, device):
        judged = judge(*shifts)
    (points, features, dropped, fields, findings), sizes = judged, shifts[2]
    if (findings.group >= 0).any():
        move_to_islands(reference, fields, points, findings.group, n_represented or index.n_rows)
    placement = BatchPlacement(
        **fields,
        **{name: torch.as_tensor(values, device=device) for name, values in findings._asdict().items()},
        n_reference=index.n_rows,
        shift=float(sizes.max(initial=0)),
        shifts=batches.by_label(sizes) if batches else {},
    )
    return PlacedBatch(placement, features, dropped, sizes)


def _shifts(
    points: np.ndarray, batches: Batches | None, baseline: Baseline, device: torch.device
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: its shift, the length by which that may be wrong, and the size of its batch's."""
    vectors, allowance, sizes = np.zeros_like(points), np.zeros(len(points)), np.zeros(len(points))
    if batches is None:
        return vectors, allowance, sizes
    counts = np.bincount(batches.codes)
    members = [batches.codes == code for code in np.flatnonzero(counts >= 2 * POOL_SIZE)]
    if (counts < 2 * POOL_SIZE).any():  # a batch too small to show a shift of its own takes the common one
        members.insert(0, np.ones(len(points), bool))
    for rows in members:
        shift = estimate_shift(points[rows], baseline, device)
        vectors[rows], allowance[rows], sizes[rows] = shift or (0, 0, 0)
    return vectors, allowance, sizes


def _add_slight_shifts(
    shifts: tuple[np.ndarray, np.ndarray, np.ndarray], points: np.ndarray, batches: Batches,
    findings: Findings, baseline: Baseline, device: torch.device,
) -> bool:  # fmt: skip
    """Look again at batches that seemed to have no shift but came out all novel. Says if one has."""
    (vectors, allowance, sizes), found = shifts, False
    for code in np.flatnonzero(batches.nearly_all((findings.novelty > NOVEL_ABOVE) & (sizes == 0))):
        rows = batches.codes == code
        if shift := estimate_shift(points[rows], baseline, device, all_novel=True):
            (vectors[rows], allowance[rows], sizes[rows]), found = shift, True
    return found


def _insert_moved(
    reference: ReferenceMap,
    projection: Projection,
    features: Matrix,
    steps: np.ndarray,
    callback: Callback | None,
) -> dict[str, Tensor]:
    """In blocks, since moved rows are dense."""
    parts = [
        reference.collect(projection.moved(features[rows], steps[rows]), _INSERTED, callback=callback)
        for rows in slices(len(steps), _BLOCK_ELEMENTS // features.shape[1])
    ]
    return {name: torch.cat([part[name] for part in parts]) for name in _INSERTED}


def move_to_islands(
    reference: ReferenceMap, fields: dict[str, Tensor], points: np.ndarray, group: np.ndarray, n_rows: int
) -> None:
    embedding, is_new = fields["embedding"], group >= 0
    rows = torch.as_tensor(is_new, device=embedding.device)
    origin, land, _ = reference.scaled_map
    mainland = Mainland(
        land, n_rows, reference.dof, in_units(embedding[~rows], origin, reference.kernel_scale)
    )
    places = lay_out_islands(
        points[is_new], group[is_new], fields["neighbors"][rows], mainland, reference.perplexity
    )
    embedding[rows] = origin.add(places, alpha=reference.kernel_scale).to(embedding.dtype)
