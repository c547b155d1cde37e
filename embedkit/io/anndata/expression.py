"""Which of scanpy's preprocessing steps an expression matrix has been through.

AnnData records these steps only in part: `uns["log1p"]`, and `var["mean"]` and `var["std"]` after scaling,
without saying which layer they touched or the total that cells were normalised to. The rest is read from
a sample of the values.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import scipy.sparse

from embedkit.data.matrices import dense, sample_rows
from embedkit.data.types import Matrix, MatrixLike, is_sparse

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

STATE_NAMES = {
    "counts": "raw counts",
    "linear": "normalised counts",
    "logarithms": "logarithms",
    "signed": "centred values",
}

_SAMPLE_CELLS = 500
_FEW_GENES = 50
_LARGEST_LOG = 30  # no logarithm of an expression value is larger, even to base 2


class NormalisedSample(NamedTuple):
    """Sampled cells that sum to one common total, and their genes."""

    values: np.ndarray
    genes: pd.Index


def in_memory(values: MatrixLike) -> Matrix:
    """A backed, lazy or ordinary element of an AnnData as an array or a CSR matrix."""
    for load in ("to_memory", "compute"):
        if hasattr(values, load):
            values = getattr(values, load)()
    return scipy.sparse.csr_array(values) if is_sparse(values) else np.asarray(values)


class Expression:
    """One matrix of an AnnData, and what has been done to it."""

    def __init__(self, adata: AnnData, values: Matrix) -> None:
        self.adata, self.values = adata, values
        self.sample = _sample(values)
        self.mean, self.std = np.zeros(adata.n_vars), np.ones(adata.n_vars)
        self.is_scaled = self._is_scaled()
        if self.is_scaled:
            self.std = adata.var["std"].to_numpy(np.float64)
            self.mean = adata.var["mean"].to_numpy(np.float64) * (self.sample.min() < 0)
            self.sample = self.sample * self.std + self.mean

    def _is_scaled(self) -> bool:
        """Whether the genes' spreads are nearer to 1 than to those recorded before scaling."""
        if not {"mean", "std"} <= set(self.adata.var.columns) or is_whole(self.sample):
            return False
        spread, recorded = self.sample.std(axis=0), self.adata.var["std"].to_numpy(np.float64)
        known = (spread > 0) & (recorded > 0)
        if not known.any():
            return bool(self.sample.min() < 0)
        return bool(
            np.abs(np.log(spread[known])).mean() < np.abs(np.log(spread[known] / recorded[known])).mean()
        )

    @cached_property
    def state(self) -> Literal["counts", "linear", "logarithms", "signed"]:
        """What the values are, apart from scaling."""
        # Clipping only raises the lowest values, so what is negative after unscaling was negative before.
        if self.sample.min() < -1e-3:
            return "signed"
        if is_whole(self.sample):
            return "counts"
        if self.sample.max() > _LARGEST_LOG or _has_one_total(self.sample):
            return "linear"
        return "logarithms"

    @cached_property
    def log_base(self) -> float:
        """As recorded; else the base that gives the cells one total, as other tools' log2 does."""
        if "log1p" in self.adata.uns or self.state != "logarithms":
            return float(self.adata.uns.get("log1p", {}).get("base") or math.e)
        return next((base for base in (math.e, 2.0, 10.0) if _has_one_total(base**self.sample - 1)), math.e)

    @property
    def was_normalised(self) -> bool:
        return "log1p" in self.adata.uns or self.normalised is not None

    @property
    def is_gene_expression(self) -> bool:
        """AnnData also holds other measurements, whose values must be left alone."""
        many_zeros = self.state == "counts" or np.mean(np.abs(self.sample) < 1e-3) > 0.2
        return self.state != "signed" and (
            self.was_normalised or (many_zeros and self.adata.n_vars > _FEW_GENES)
        )

    def unlogged(self, values: np.ndarray) -> np.ndarray:
        return np.expm1(values * np.log(self.log_base)) if self.state == "logarithms" else values

    @cached_property
    def normalised(self) -> NormalisedSample | None:
        """None if the cells have no common total. Where genes were dropped, `raw` may still show it."""
        if _has_one_total(linear := self.unlogged(self.sample)):
            return NormalisedSample(linear, self.adata.var_names)
        raw = self.adata.raw
        if self.state == "logarithms" and raw is not None:
            sample = _sample(raw.X)
            if sample.max() <= _LARGEST_LOG and _has_one_total(linear := self.unlogged(sample)):
                return NormalisedSample(linear, raw.var_names)
        return None


def _sample(values: MatrixLike) -> np.ndarray:
    return dense(in_memory(values[sample_rows(values.shape[0], _SAMPLE_CELLS)])).astype(np.float64)


def is_whole(values: np.ndarray) -> bool:
    return bool(np.allclose(values, np.rint(values), rtol=1e-5, atol=1e-4))


def _has_one_total(values: np.ndarray) -> bool:
    """Whether cells sum to the same, allowing for a few rare genes filtered out afterwards."""
    low, high = np.quantile(values.sum(axis=1), (0.1, 0.9))
    return len(values) > 1 and bool(0 < high < 1.01 * low)
