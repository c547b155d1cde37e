"""Which of an AnnData's values a map is made from, by scanpy's conventions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from embedkit.data.types import Matrix
from embedkit.data.validation import as_matrix
from embedkit.io.anndata.expression import in_memory

if TYPE_CHECKING:
    from anndata import AnnData

COMPONENTS = 50  # scanpy's own number of principal components

_Entry = TypeVar("_Entry")


class Genes(NamedTuple):
    """The genes behind a map, and how many principal components they are reduced to."""

    layer: str | None
    positions: np.ndarray
    pca: int | None

    @classmethod
    def variable(
        cls, adata: AnnData, layer: str | None, n_pcs: int | None, use_highly_variable: bool = True
    ) -> Genes:
        """The marked genes if there are any. By default more than 50 are reduced; `n_pcs=0` reduces none."""
        positions = np.arange(adata.n_vars)
        if use_highly_variable and "highly_variable" in adata.var:
            positions = positions[np.asarray(adata.var["highly_variable"], dtype=bool)]
        if n_pcs is None:
            n_pcs = COMPONENTS if len(positions) > COMPONENTS else 0
        return cls(layer, positions, int(n_pcs) or None)

    @classmethod
    def behind_components(cls, adata: AnnData, n_pcs: int | None) -> Genes:
        """Those that `obsm["X_pca"]` was made from, as far as the AnnData tells."""
        if "PCs" not in adata.varm:
            return cls.variable(adata, None, n_pcs)
        loadings = np.asarray(adata.varm["PCs"])[:, :n_pcs]
        layer = adata.uns.get("pca", {}).get("params", {}).get("layer")
        return cls(layer, np.flatnonzero(np.count_nonzero(loadings, axis=1)), loadings.shape[1])

    def values(self, adata: AnnData) -> Matrix:
        return take_columns(values_of(adata, self.layer), self.positions)


def has_components(adata: AnnData, n_pcs: int | None) -> bool:
    """Whether scanpy would map `obsm["X_pca"]` rather than the genes."""
    return "X_pca" in adata.obsm and adata.n_vars > COMPONENTS and n_pcs != 0


def representation(adata: AnnData, key: str, n_pcs: int | None) -> Matrix:
    """An entry of `obsm`, or its first columns."""
    values = as_matrix(in_memory(lookup(adata.obsm, key, "obsm")), name=f"obsm[{key!r}]")
    if n_pcs and n_pcs > values.shape[1]:
        raise ValueError(f"n_pcs is {n_pcs}, but obsm[{key!r}] has only {values.shape[1]} columns.")
    return values[:, : n_pcs or None]


def values_of(adata: AnnData, layer: str | None) -> Matrix:
    if layer is not None:
        return as_matrix(in_memory(lookup(adata.layers, layer, "layers")), name=f"layers[{layer!r}]")
    if adata.X is None:
        raise ValueError("This AnnData has no X: pass layer or use_rep.")
    return as_matrix(in_memory(adata.X), name="X")


def lookup(mapping: Mapping[str, _Entry], key: str, place: str) -> _Entry:
    if key not in mapping:
        raise ValueError(f"There is no {key!r} in {place}, which has {list(mapping.keys())[:30]}.")
    return mapping[key]


def take_columns(values: Matrix, positions: np.ndarray) -> Matrix:
    return values if len(positions) == values.shape[1] else values[:, positions]
