"""Maps of AnnData objects, stored where scanpy looks for them, and queries placed on a reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from embedkit.core.extras import require
from embedkit.core.preprocess import dense
from embedkit.core.threads import slices
from embedkit.core.validation import as_matrix, check_number
from embedkit.io.expression import Conversion, Expression, in_memory
from embedkit.strategies.frozen import FrozenMap
from embedkit.strategies.standard import TSNE

_COMPONENTS = 50  # scanpy's own number of principal components
_BLOCK_ELEMENTS = 1 << 23
_CARRIED_SETTINGS = ("metric", "scale", "pca")


@dataclass(frozen=True)
class QueryReport:
    """What `map_query` did. For a representation in `obsm`, the genes are its columns."""

    n_cells: int
    n_novel: int
    shared_genes: tuple[str, ...]
    missing_genes: tuple[str, ...]
    steps: tuple[str, ...]
    columns: tuple[str, ...]

    @property
    def overlap(self) -> float:
        """The share of the genes behind the reference's map that the query has too."""
        return len(self.shared_genes) / (len(self.shared_genes) + len(self.missing_genes))

    def __repr__(self) -> str:
        n_used = len(self.shared_genes) + len(self.missing_genes)
        return (
            f"Placed {self.n_cells:,} cells; {self.n_novel:,} have a novelty above 0.99.\n"
            f"Features: {len(self.shared_genes):,} of the reference's {n_used:,} ({self.overlap:.0%}).\n"
            f"Preprocessing: {'; '.join(self.steps) or 'none'}.\n"
            f"Written to obs: {', '.join(self.columns)}."
        )


def embed(
    adata: Any,
    model: Any = None,
    *,
    layer: str | None = None,
    use_rep: str | None = None,
    use_highly_variable: bool = True,
    key_added: str = "X_tsne",
    **settings: Any,
) -> Any:
    """Map `X`, a `layer` or `obsm[use_rep]`, write `obsm[key_added]`, and return the fitted estimator.

    As in scanpy, only genes marked `var["highly_variable"]` are used, and more than 50 are first reduced
    to 50 principal components. `settings` go to `TSNE`, or to `model` if another estimator is given.
    """
    values = _values(adata, layer, use_rep)
    from_genes = use_rep in (None, "X")
    if from_genes and use_highly_variable:
        values = _columns(values, np.flatnonzero(_variable_genes(adata)))
    if model is None:
        model = TSNE(pca=_COMPONENTS if from_genes and values.shape[1] > _COMPONENTS else None)
    adata.obsm[key_added] = np.array(model.set_params(**settings).fit_transform(values))
    record = {name: model.get_params()[name] for name in ("perplexity", *_CARRIED_SETTINGS)}
    record |= {"use_rep": use_rep or "X", "layer": layer, "use_highly_variable": use_highly_variable}
    record["pca"] = record["pca"] or 0
    # None and functions cannot be written to an .h5ad file.
    params = {name: value for name, value in record.items() if np.isscalar(value)}
    adata.uns["tsne" if key_added == "X_tsne" else key_added] = {"params": params}
    return model


def map_query(
    query: Any,
    reference: Any,
    *,
    labels: str | Sequence[str] = (),
    basis: str = "X_tsne",
    key_added: str | None = None,
    layer: str | None = None,
    query_layer: str | None = None,
    use_rep: str | None = None,
    min_overlap: float = 0.7,
    preprocess: bool = True,
    **settings: Any,
) -> QueryReport:
    """Place the cells of `query` on `reference.obsm[basis]`, whoever made it. The reference is only read.

    Writes `query.obsm[basis]`, `query.obs["novelty"]` and, for each column of `reference.obs` in `labels`,
    `predicted_<label>` and `predicted_<label>_confidence`. Nothing is written if anything fails.

    Parameters
    ----------
    key_added : another `obsm` key to write, so that a map of the query's own is kept.
    layer, query_layer : the values to compare. By default the reference's are those that its map was
        made from, and the query's its layer of the same name, or else `X`.
    use_rep : an `obsm` key that both have in one space, such as a trained model's latent space; or "X".
    min_overlap : the least share of the reference's genes that the query must have.
    preprocess : repeat the reference's normalisation, logarithm and scaling where the query lacks them.
    settings : arguments of `FrozenMap`.
    """
    check_number("min_overlap", min_overlap, low=0, high=1)
    basis = f"X_{basis}" if f"X_{basis}" in reference.obsm and basis not in reference.obsm else basis
    coordinates = np.asarray(_lookup(reference.obsm, basis, "the reference's obsm"))
    known = {
        name: _lookup(reference.obs, name, "the reference's obs") for name in np.atleast_1d(labels).tolist()
    }
    if query is reference or query.n_obs == 0:
        raise ValueError("The query must be another AnnData than the reference, with at least one cell.")
    recorded = _recorded(reference, basis)
    settings = {name: recorded[name] for name in _CARRIED_SETTINGS if recorded.get(name)} | settings

    source = use_rep or recorded.get("use_rep") or "X_pca"
    projects = source == "X_pca" and "PCs" in reference.varm and layer is None
    if source != "X" and not projects and use_rep is not None:
        features = _shared_representation(query, reference, use_rep)
    elif source in ("X", "X_pca"):
        if projects:
            layer = reference.uns.get("pca", {}).get("params", {}).get("layer")
        layer = layer or recorded.get("layer")
        query_layer = query_layer or (layer if layer in query.layers else None)
        loadings = np.asarray(reference.varm["PCs"])[:, : recorded.get("n_pcs")] if projects else None
        if loadings is not None:
            used = loadings.any(axis=1)
        else:
            used = _variable_genes(reference) | (not recorded.get("use_highly_variable", True))
            if used.sum() > _COMPONENTS and (source == "X_pca" or "pca" not in recorded):
                settings.setdefault("pca", _COMPONENTS)
        genes = _match_genes(query, reference, used, min_overlap)
        sides = (
            Expression(query, _values(query, query_layer)),
            Expression(reference, _values(reference, layer)),
        )
        features = _shared_genes(Conversion(*sides, *genes), used, loadings, preprocess)
    else:
        raise ValueError(
            f"The reference's map was made from obsm[{source!r}], which cannot be computed from genes. Pass "
            f"use_rep={source!r} if the query has it in the same space, or use_rep='X' to compare genes."
        )

    atlas = FrozenMap(**settings).fit(features.reference, coordinates)
    placed = [atlas.place(block) for block in features.query_blocks]
    columns = {"novelty": np.concatenate([part.novelty for part in placed])}
    for name, column in known.items():
        columns[f"predicted_{name}"], columns[f"predicted_{name}_confidence"] = _transfer(placed, column)
    query.obsm[key_added or basis] = np.concatenate([part.embedding for part in placed])
    for name, values in columns.items():
        query.obs[name] = values
    if settings.get("pca"):
        features.steps.append(f"project on {settings['pca']} principal components of the reference")
    n_novel = int((columns["novelty"] > 0.99).sum())
    return QueryReport(
        query.n_obs, n_novel, features.shared, features.missing, tuple(features.steps), tuple(columns)
    )


@dataclass
class _Features:
    reference: Any
    query_blocks: Any
    shared: tuple[str, ...]
    missing: tuple[str, ...]
    steps: list[str]


def _shared_representation(query: Any, reference: Any, key: str) -> _Features:
    values = _values(reference, None, key)
    names = tuple(f"{key}[{column}]" for column in range(values.shape[1]))
    return _Features(values, [_values(query, None, key)], names, (), [])


def _shared_genes(conversion: Conversion, used: np.ndarray, loadings: Any, preprocess: bool) -> _Features:
    """Genes that the query lacks are left out on both sides; zeros in their place would look novel."""
    if preprocess:
        conversion.plan()
    genes, names = conversion.reference_genes, conversion.reference.adata.var_names
    values = _columns(conversion.reference.values, genes)
    blocks = map(conversion.apply, slices(conversion.query.adata.n_obs, _BLOCK_ELEMENTS // len(genes)))
    steps = list(conversion.steps)
    if loadings is not None:
        axes = loadings[genes].astype(np.float32)
        values = dense(values @ axes)
        centre = values.mean(axis=0, dtype=np.float64)
        values, blocks = values - centre, map(lambda block: block @ axes - centre, blocks)  # noqa: C417
        steps.append(f"project on the reference's {axes.shape[1]} principal components")
    missing = np.setdiff1d(np.flatnonzero(used), genes)
    return _Features(values, blocks, tuple(names[genes]), tuple(names[missing]), steps)


def _match_genes(query: Any, reference: Any, used: np.ndarray, min_overlap: float) -> tuple[np.ndarray, ...]:
    """The positions of the shared genes in the query and in the reference."""
    wanted, offered = reference.var_names[used], query.var_names
    found = wanted.isin(offered)
    if not found.any() or found.mean() < min_overlap:
        raise ValueError(
            f"The query has {found.sum():,} of the {len(wanted):,} genes behind the reference's map "
            f"({found.mean():.0%}), and min_overlap is {min_overlap:.0%}. It lacks {list(wanted[~found][:3])} and "
            f"has {list(offered[:3])}: check that both var_names use one species, case and kind of identifier."
        )
    shared, candidates = wanted[found], np.flatnonzero(offered.isin(wanted))
    for side, names in (("reference", shared), ("query", offered[candidates])):
        if not names.is_unique:
            repeated = list(names[names.duplicated()][:3])
            raise ValueError(
                f"The {side} repeats genes such as {repeated}; call var_names_make_unique() on it."
            )
    return candidates[offered[candidates].get_indexer(shared)], np.flatnonzero(used)[found]


def _transfer(placed: list[Any], column: Any) -> tuple[Any, np.ndarray]:
    """Labels and confidences. Categories keep the reference's order, and with it scanpy's colours."""
    pd = require("pandas", "anndata")
    categories = None if column.dtype.kind == "f" else pd.Categorical(column)
    if categories is None:
        known = column.to_numpy(np.float64, na_value=np.nan)
    else:
        known = np.where(categories.codes < 0, np.nan, categories.codes)
    votes = (part.transfer(known, numeric=categories is None) for part in placed)
    values, confidence = map(np.concatenate, zip(*votes, strict=True))
    if categories is not None:
        values = pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), dtype=categories.dtype)
    return values, confidence


def _recorded(reference: Any, basis: str) -> dict[str, Any]:
    """What `embed` or scanpy noted about a map. UMAP's input is noted with the neighbour graph."""
    key = basis if basis in reference.uns else {"X_tsne": "tsne", "X_umap": "neighbors"}.get(basis)
    return dict(reference.uns.get(key, {}).get("params", {}))


def _values(adata: Any, layer: str | None, use_rep: str | None = None) -> Any:
    if use_rep not in (None, "X"):
        if layer is not None:
            raise ValueError("Pass layer or use_rep, not both.")
        name, values = f"obsm[{use_rep!r}]", _lookup(adata.obsm, use_rep, "obsm")
    elif layer is not None:
        name, values = f"layers[{layer!r}]", _lookup(adata.layers, layer, "layers")
    elif adata.X is None:
        raise ValueError("This AnnData has no X: pass layer or use_rep.")
    else:
        name, values = "X", adata.X
    return as_matrix(in_memory(values), name=name)


def _lookup(mapping: Any, key: Any, place: str) -> Any:
    if key not in mapping:
        raise ValueError(f"There is no {key!r} in {place}, which has {list(mapping.keys())[:30]}.")
    return mapping[key]


def _variable_genes(adata: Any) -> np.ndarray:
    return np.asarray(adata.var.get("highly_variable", np.ones(adata.n_vars)), dtype=bool)


def _columns(values: Any, positions: np.ndarray) -> Any:
    return values if len(positions) == values.shape[1] else values[:, positions]
