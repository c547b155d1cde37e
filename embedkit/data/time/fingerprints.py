"""Recognising readings that are sent a second time."""

from dataclasses import dataclass, field
from zlib import crc32

import numpy as np
import scipy.sparse

from embedkit.core.modelfile.codec import storable
from embedkit.data.time.timeline import Timeline, id_keys
from embedkit.data.types import Matrix, is_sparse

CAPACITY = 1_000_000

_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio


@storable("fingerprints")
@dataclass(frozen=True)
class Fingerprints:
    """Eight bytes for each of the latest readings, which stand for its id, time and values."""

    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    latest: float = -np.inf  # of their times

    def holds(self, rows: Timeline, values: Matrix) -> np.ndarray:
        """Which of these rows it includes."""
        if not (rows.times.clock <= self.latest).any():
            return np.zeros(len(rows.unit), bool)
        hashes = _hashes(rows, values)
        return np.isin(hashes, self.hashes[np.isin(self.hashes, hashes)])

    def including(self, rows: Timeline, values: Matrix) -> "Fingerprints":
        in_order = _hashes(rows, values)[np.argsort(rows.frame, kind="stable")]
        latest = float(rows.frame_times.clock.max(initial=self.latest))
        return Fingerprints(np.concatenate([self.hashes, in_order])[-CAPACITY:], latest)


def _hashes(rows: Timeline, values: Matrix) -> np.ndarray:
    """The same for dense and sparse rows, and in float32 and float64."""
    keys = np.array([crc32(key.encode()) for key in id_keys(rows.unit_ids)], np.uint64)
    weights = _mixed(np.arange(1, values.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    if is_sparse(values):
        sums = (
            scipy.sparse.csr_array((_bits(values.data), values.indices, values.indptr), values.shape)
            @ weights
        )
    else:
        sums = np.einsum("ij,j->i", _bits(values), weights, dtype=np.uint64)
    return _mixed(_mixed(_mixed(keys[rows.unit]) + rows.times.clock.view(np.uint64)) + sums)


def _bits(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.where(np.isnan(values), np.inf, values + 0.0).astype(np.float32).view(np.uint32)


def _mixed(bits: np.ndarray) -> np.ndarray:
    bits = (bits ^ (bits >> np.uint64(32))) * _ODD
    return np.asarray(bits ^ (bits >> np.uint64(29)))
