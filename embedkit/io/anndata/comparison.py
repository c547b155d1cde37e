"""Which values of a query and a reference AnnData to compare, following how the reference was mapped."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from embedkit.core.threads import slices
from embedkit.data.types import Matrix
from embedkit.data.validation import as_matrix
from embedkit.io.anndata.conversion import Conversion
from embedkit.io.anndata.expression import Expression, in_memory

if TYPE_CHECKING:
    from anndata import AnnData

COMPONENTS = 50  # scanpy's own number of principal components
CARRIED_SETTINGS = ("metric", "scale", "pca")

_BLOCK_ELEMENTS = 1 << 23
_Entry = TypeVar("_Entry")


@dataclass
class Comparison:
    """Reference and query on the same columns and in the same state."""

    reference: Matrix
    query_blocks: Iterable[Matrix]
    settings: dict[str, Any]  # for FrozenMap
    shared: tuple[str, ...]
    missing: tuple[str, ...] = ()
    steps: list[str] = field(default_factory=list)


def compare(
    query: AnnData,
    reference: AnnData,
    *,
    basis: str,
    layer: str | None,
    query_layer: str | None,
    use_rep: str | None,
    min_overlap: float,
    preprocess: bool,
) -> Comparison:
    """The arguments are those of `map_query`."""
    recorded = _recorded(reference, basis)
    settings = {name: recorded[name] for name in CARRIED_SETTINGS if recorded.get(name)}
    source = use_rep or recorded.get("use_rep") or "X_pca"
    # A query's own X_pca lies in another space, so it is never read while the loadings are at hand.
    has_loadings = source == "X_pca" and "PCs" in reference.varm and layer is None
    if use_rep not in (None, "X") and not has_loadings:
        values = values_of(reference, layer, use_rep)
        names = tuple(f"{use_rep}[{column}]" for column in range(values.shape[1]))
        return Comparison(values, [values_of(query, query_layer, use_rep)], settings, names)
    if source not in ("X", "X_pca"):
        raise ValueError(
            f"The reference's map was made from obsm[{source!r}], which cannot be computed from genes. Pass "
            f"use_rep={source!r} if the query has it in the same space, or use_rep='X' to compare genes."
        )

    if has_loadings:
        layer = reference.uns.get("pca", {}).get("params", {}).get("layer")
        # The components are found again, so that they suit the shared genes and novelty is calibrated.
        loadings = np.asarray(reference.varm["PCs"])[:, : recorded.get("n_pcs")]
        used = np.count_nonzero(loadings, axis=1) > 0
        settings.setdefault("pca", loadings.shape[1])
    else:
        layer = layer or recorded.get("layer")
        used = variable_genes(reference, recorded.get("use_highly_variable", True))
        if used.sum() > COMPONENTS and (source == "X_pca" or "pca" not in recorded):
            settings.setdefault("pca", COMPONENTS)

    # Genes that the query lacks are left out on both sides; zeros in their place would look novel.
    query_genes, genes = _match_genes(query, reference, used, min_overlap)
    query_values = values_of(query, query_layer or (layer if layer in query.layers else None))
    values = values_of(reference, layer)
    conversion = Conversion(
        Expression(query, query_values), Expression(reference, values), query_genes, genes
    )
    if preprocess:
        conversion.plan()
    return Comparison(
        take_columns(values, genes),
        map(conversion.apply, slices(query.n_obs, _BLOCK_ELEMENTS // len(genes))),
        settings,
        shared=tuple(reference.var_names[genes]),
        missing=tuple(reference.var_names[np.setdiff1d(np.flatnonzero(used), genes)]),
        steps=list(conversion.steps),
    )


def _match_genes(
    query: AnnData, reference: AnnData, used: np.ndarray, min_overlap: float
) -> tuple[np.ndarray, ...]:
    """The positions of the shared genes in the query and in the reference."""
    wanted, offered = reference.var_names[used], query.var_names
    found = wanted.isin(offered)
    if not found.any() or found.mean() < min_overlap:
        raise ValueError(
            f"The query has {found.sum():,} of the {len(wanted):,} genes behind the reference's map "
            f"({found.mean():.0%}), and min_overlap is {min_overlap:.0%}. "
            f"It lacks {list(wanted[~found][:3])} and has {list(offered[:3])}: "
            "check that both var_names use one species, case and kind of identifier."
        )
    shared, candidates = wanted[found], np.flatnonzero(offered.isin(wanted))
    for side, names in (("reference", shared), ("query", offered[candidates])):
        if not names.is_unique:
            repeated = list(names[names.duplicated()][:3])
            raise ValueError(
                f"The {side} repeats genes such as {repeated}; call var_names_make_unique() on it."
            )
    return candidates[offered[candidates].get_indexer(shared)], np.flatnonzero(used)[found]


def _recorded(reference: AnnData, basis: str) -> dict[str, Any]:
    """What `embed` or scanpy noted about a map. UMAP's input is noted with the neighbour graph."""
    key = basis if basis in reference.uns else {"X_tsne": "tsne", "X_umap": "neighbors"}.get(basis)
    return dict(reference.uns.get(key, {}).get("params", {}))


def values_of(adata: AnnData, layer: str | None, use_rep: str | None = None) -> Matrix:
    if use_rep is not None and use_rep != "X":
        if layer is not None:
            raise ValueError("Pass layer or use_rep, not both.")
        name, values = f"obsm[{use_rep!r}]", lookup(adata.obsm, use_rep, "obsm")
    elif layer is not None:
        name, values = f"layers[{layer!r}]", lookup(adata.layers, layer, "layers")
    elif adata.X is None:
        raise ValueError("This AnnData has no X: pass layer or use_rep.")
    else:
        name, values = "X", adata.X
    return as_matrix(in_memory(values), name=name)


def lookup(mapping: Mapping[str, _Entry], key: str, place: str) -> _Entry:
    if key not in mapping:
        raise ValueError(f"There is no {key!r} in {place}, which has {list(mapping.keys())[:30]}.")
    return mapping[key]


def variable_genes(adata: AnnData, use_highly_variable: bool) -> np.ndarray:
    if use_highly_variable and "highly_variable" in adata.var:
        return np.asarray(adata.var["highly_variable"], dtype=bool)
    return np.ones(adata.n_vars, bool)


def take_columns(values: Matrix, positions: np.ndarray) -> Matrix:
    return values if len(positions) == values.shape[1] else values[:, positions]
