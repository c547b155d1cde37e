"""Maps of AnnData objects, stored where scanpy looks for them, and queries placed on a reference."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from embedkit.core.arguments import check_integer, check_number
from embedkit.core.extras import require
from embedkit.data.labels import NOVEL_ABOVE
from embedkit.io.anndata.comparison import CARRIED_SETTINGS, Pair
from embedkit.io.anndata.conversion import MIN_OVERLAP
from embedkit.io.anndata.expression import Expression
from embedkit.io.anndata.recipe import Recipe
from embedkit.io.anndata.selection import (
    Genes,
    has_components,
    lookup,
    representation,
    take_columns,
    values_of,
)
from embedkit.strategies.frozen import BatchPlacement, FrozenMap, Placement
from embedkit.strategies.frozen.batch.result import describe_batch
from embedkit.strategies.standard import TSNE

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

    from embedkit.strategies.base import MapEstimator


@dataclass(frozen=True)
class QueryReport:
    """What `map_query` did.

    Attributes
    ----------
    n_cells, n_novel : int
        The cells placed, and those of them with a novelty above 0.99.
    shared_genes, missing_genes : tuple of str
        The genes behind the map that the query has, and lacks. For an entry of `obsm`, its columns.
    steps : tuple of str
        The preprocessing that the query was given.
    columns : tuple of str
        The columns written to `query.obs`.
    group_sizes : tuple of int
        The number of cells in each new group.
    shift : float
        The size of the shift that was removed, as in `BatchPlacement`.
    shifts : dict
        That size for each value of `batch_key`.
    """

    n_cells: int
    n_novel: int
    shared_genes: tuple[str, ...]
    missing_genes: tuple[str, ...]
    steps: tuple[str, ...]
    columns: tuple[str, ...]
    group_sizes: tuple[int, ...] = ()
    shift: float = 0.0
    shifts: dict[Hashable, float] = field(default_factory=dict)

    @property
    def overlap(self) -> float:
        """The share of the genes behind the reference's map that the query has too."""
        return len(self.shared_genes) / (len(self.shared_genes) + len(self.missing_genes))

    def __repr__(self) -> str:
        n_used = len(self.shared_genes) + len(self.missing_genes)
        return (
            f"Placed {self.n_cells:,} cells; {self.n_novel:,} have a novelty above {NOVEL_ABOVE}.\n"
            f"{describe_batch(self.group_sizes, self.shift, self.shifts)}\n"
            f"Features: {len(self.shared_genes):,} of the reference's {n_used:,} ({self.overlap:.0%}).\n"
            f"Preprocessing: {'; '.join(self.steps) or 'none'}.\n"
            f"Written to obs: {', '.join(self.columns)}."
        )


def embed(
    adata: AnnData,
    model: MapEstimator | None = None,
    *,
    layer: str | None = None,
    use_rep: str | None = None,
    n_pcs: int | None = None,
    use_highly_variable: bool = True,
    key_added: str = "X_tsne",
    **settings: Any,
) -> MapEstimator:
    """Map the cells of an AnnData, and store the map where scanpy looks for it.

    As in scanpy, an existing `obsm["X_pca"]` is mapped if there are more than 50 genes. Otherwise the
    genes are, and also if an argument speaks of them: `layer`, `use_highly_variable=False`, `pca` or `scale`.

    Parameters
    ----------
    adata : AnnData
        Gains the map in `obsm[key_added]`, and a note of how it was made in `uns`.
    model : estimator, default=None
        The estimator to fit. By default a `TSNE` that reduces more than 50 genes to 50 principal components.
    layer : str, default=None
        Map this layer instead of `X`.
    use_rep : str, default=None
        Map this entry of `obsm` as it is; or "X".
    n_pcs : int, default=None
        The number of principal components, or of the columns of `use_rep`. 0 maps the genes unreduced.
    use_highly_variable : bool, default=True
        Use only the genes marked in `var["highly_variable"]`, if there is such a column.
    key_added : str, default="X_tsne"
        The key of `obsm` to write.
    **settings
        Arguments of the estimator.

    Returns
    -------
    estimator
        The fitted `model`. It takes new rows in the form of the values that were mapped.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> cells = anndata.AnnData(np.random.default_rng(0).normal(size=(100, 5)))
    >>> model = embed(cells, perplexity=10)
    >>> cells.obsm["X_tsne"].shape
    (100, 2)
    """
    _check_writable(adata, "adata")
    n_pcs = None if n_pcs is None else check_integer("n_pcs", n_pcs, low=0)
    given = settings if model is None else model.get_params() | settings
    speaks_of_genes = layer is not None or not use_highly_variable or given.get("pca") or given.get("scale")
    if use_rep is None and not speaks_of_genes and "pca" not in settings and has_components(adata, n_pcs):
        use_rep = "X_pca"

    if use_rep is None or use_rep == "X":
        genes, every_gene = Genes.variable(adata, layer, n_pcs, use_highly_variable), values_of(adata, layer)
        values, pca = take_columns(every_gene, genes.positions), genes.pca
        annotations = Recipe.of(Expression(adata, every_gene), genes.positions, layer).as_annotations()
        if n_pcs is not None:
            settings = {"pca": pca} | settings
    elif layer is not None:
        raise ValueError("Pass layer or use_rep, not both.")
    else:
        values, pca, annotations = representation(adata, use_rep, n_pcs), None, {}
    model = TSNE(pca=pca) if model is None else model
    adata.obsm[key_added] = np.array(model.set_params(**settings).fit_transform(values))
    model.annotations_ = annotations

    record = {name: model.get_params()[name] for name in ("perplexity", *CARRIED_SETTINGS)}
    record |= {"use_rep": use_rep or "X", "layer": layer, "use_highly_variable": use_highly_variable}
    record |= {"pca": record["pca"] or 0, "n_pcs": n_pcs}
    # None and functions cannot be written to an .h5ad file.
    params = {name: value for name, value in record.items() if np.isscalar(value)}
    adata.uns["tsne" if key_added == "X_tsne" else key_added] = {"params": params}
    return model


def map_query(
    query: AnnData,
    reference: AnnData,
    *,
    labels: str | Sequence[str] = (),
    batch_key: str | None = None,
    correct: bool = True,
    together: bool = True,
    basis: str = "X_tsne",
    key_added: str | None = None,
    layer: str | None = None,
    query_layer: str | None = None,
    use_rep: str | None = None,
    min_overlap: float = MIN_OVERLAP,
    preprocess: bool = True,
    **settings: Any,
) -> QueryReport:
    """Place the cells of `query` on `reference.obsm[basis]`, whoever made it. The reference is only read.

    Writes the coordinates, `reference_neighbors` and `reference_weights` to `query.obsm`. Writes `novelty`,
    `new_group` and, for each of `labels`, `predicted_<label>` and `<label>_confidence` to `query.obs`.
    Nothing is written if anything fails.

    Parameters
    ----------
    query, reference : AnnData
        The new cells, and the cells that have a map.
    labels : str or list of str, default=()
        Columns of `reference.obs` to predict for the query.
    batch_key : str, default=None
        A column of `query.obs` that names each cell's batch. By default the query is one batch.
    correct : bool, default=True
        Remove each batch's shift first.
    together : bool, default=True
        Use `FrozenMap.place_batch`. False places each cell by itself, without correction or groups.
    basis : str, default="X_tsne"
        The map's key in `reference.obsm`.
    key_added : str, default=None
        Another key of `query.obsm` to write, so that a map of the query's own is kept.
    layer, query_layer : str, default=None
        The values to compare. By default the reference's are those that its map was made from, and the
        query's its layer of the same name, or else `X`.
    use_rep : str, default=None
        A key of `obsm` that both have in one space, such as a trained model's latent space; or "X".
    min_overlap : float, default=0.7
        The least share of the reference's genes that the query must have.
    preprocess : bool, default=True
        Repeat the reference's normalisation, logarithm and scaling where the query lacks them.
    **settings
        Arguments of `FrozenMap`.

    Returns
    -------
    QueryReport

    Examples
    --------
    >>> import anndata, numpy as np
    >>> values = np.random.default_rng(0).normal(size=(120, 5))
    >>> reference, query = anndata.AnnData(values[:100]), anndata.AnnData(values[100:])
    >>> model = embed(reference, perplexity=10)
    >>> map_query(query, reference).n_cells
    20
    """
    check_number("min_overlap", min_overlap, low=0, high=1)
    basis = f"X_{basis}" if f"X_{basis}" in reference.obsm and basis not in reference.obsm else basis
    coordinates = np.asarray(lookup(reference.obsm, basis, "the reference's obsm"))
    known = {
        name: lookup(reference.obs, name, "the reference's obs") for name in np.atleast_1d(labels).tolist()
    }
    if query is reference or query.n_obs == 0:
        raise ValueError("The query must be another AnnData than the reference, with at least one cell.")
    _check_writable(query, "query")
    if batch_key is not None and not (correct and together):
        raise ValueError(
            "batch_key says which cells share a shift, so it needs correct=True and together=True."
        )
    batches = correct if batch_key is None else lookup(query.obs, batch_key, "the query's obs")

    comparison = Pair(query, reference, layer, query_layer, min_overlap, preprocess).compare(basis, use_rep)
    frozen = FrozenMap(**(comparison.settings | settings)).fit(comparison.reference, coordinates)
    if frozen.pca:
        comparison.steps.append(f"project on {frozen.pca} principal components of the reference")
    placed = (
        frozen.place_batch(comparison.query, correct=batches) if together else frozen.place(comparison.query)
    )

    columns, findings = {"novelty": placed.novelty}, {}
    if isinstance(placed, BatchPlacement):
        numbers = range(-1, placed.n_groups)
        columns["new_group"] = require("pandas", "anndata").Categorical(placed.group, numbers, ordered=True)
        findings = {name: getattr(placed, name) for name in ("group_sizes", "shift", "shifts")}
    for name, column in known.items():
        columns[f"predicted_{name}"], columns[f"{name}_confidence"] = _transfer(placed, column)
    query.obsm[key_added or basis] = placed.embedding
    query.obsm["reference_neighbors"], query.obsm["reference_weights"] = placed.neighbors, placed.weights
    if not together and "new_group" in query.obs:  # an earlier call's, which these coordinates do not show
        del query.obs["new_group"]
    for name, values in columns.items():
        query.obs[name] = values
    return QueryReport(
        n_cells=query.n_obs,
        n_novel=int((placed.novelty > NOVEL_ABOVE).sum()),
        shared_genes=comparison.shared,
        missing_genes=comparison.missing,
        steps=tuple(comparison.steps),
        columns=tuple(columns),
        **findings,
    )


def _check_writable(adata: AnnData, name: str) -> None:
    if adata.is_view and adata.isbacked:
        raise ValueError(
            f"{name} is a view of a backed file, and cannot take results. Pass {name}.to_memory()."
        )


def _transfer(placed: Placement, column: pd.Series) -> tuple[np.ndarray | pd.Categorical, np.ndarray]:
    """Labels and confidences. Categories keep the reference's order, and with it scanpy's colours."""
    if column.dtype.kind == "f":
        return placed.transfer(column.to_numpy(np.float64, na_value=np.nan), numeric=True)
    known = require("pandas", "anndata").Categorical(column)
    codes, confidence = placed.transfer(np.where(known.codes < 0, np.nan, known.codes), numeric=False)
    return known.from_codes(np.nan_to_num(codes, nan=-1).astype(int), dtype=known.dtype), confidence
