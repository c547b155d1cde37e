"""Maps of AnnData objects, stored where scanpy looks for them, and queries placed on a reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from embedkit.core.arguments import check_number
from embedkit.core.extras import require
from embedkit.data.labels import NOVEL_ABOVE
from embedkit.io.anndata.comparison import (
    CARRIED_SETTINGS,
    COMPONENTS,
    compare,
    lookup,
    take_columns,
    values_of,
    variable_genes,
)
from embedkit.strategies.frozen import FrozenMap, Placement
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
    """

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
            f"Placed {self.n_cells:,} cells; {self.n_novel:,} have a novelty above {NOVEL_ABOVE}.\n"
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
    use_highly_variable: bool = True,
    key_added: str = "X_tsne",
    **settings: Any,
) -> MapEstimator:
    """Map the cells of an AnnData, and store the map where scanpy looks for it.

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
    use_highly_variable : bool, default=True
        Use only the genes marked in `var["highly_variable"]`, if there is such a column.
    key_added : str, default="X_tsne"
        The key of `obsm` to write.
    **settings
        Arguments of the estimator.

    Returns
    -------
    estimator
        The fitted `model`.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> cells = anndata.AnnData(np.random.default_rng(0).normal(size=(100, 5)))
    >>> model = embed(cells, perplexity=10)
    >>> cells.obsm["X_tsne"].shape
    (100, 2)
    """
    values = values_of(adata, layer, use_rep)
    from_genes = use_rep in (None, "X")
    if from_genes:
        values = take_columns(values, np.flatnonzero(variable_genes(adata, use_highly_variable)))
    if model is None:
        model = TSNE(pca=COMPONENTS if from_genes and values.shape[1] > COMPONENTS else None)
    adata.obsm[key_added] = np.array(model.set_params(**settings).fit_transform(values))
    record = {name: model.get_params()[name] for name in ("perplexity", *CARRIED_SETTINGS)}
    record |= {"use_rep": use_rep or "X", "layer": layer, "use_highly_variable": use_highly_variable}
    record["pca"] = record["pca"] or 0
    # None and functions cannot be written to an .h5ad file.
    params = {name: value for name, value in record.items() if np.isscalar(value)}
    adata.uns["tsne" if key_added == "X_tsne" else key_added] = {"params": params}
    return model


def map_query(
    query: AnnData,
    reference: AnnData,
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
    `predicted_<label>` and `<label>_confidence`. Nothing is written if anything fails.

    Parameters
    ----------
    query, reference : AnnData
        The new cells, and the cells that have a map.
    labels : str or list of str, default=()
        Columns of `reference.obs` to predict for the query.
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
    comparison = compare(
        query,
        reference,
        basis=basis,
        layer=layer,
        query_layer=query_layer,
        use_rep=use_rep,
        min_overlap=min_overlap,
        preprocess=preprocess,
    )
    frozen = FrozenMap(**(comparison.settings | settings)).fit(comparison.reference, coordinates)
    if frozen.pca:
        comparison.steps.append(f"project on {frozen.pca} principal components of the reference")
    placed = [frozen.place(block) for block in comparison.query_blocks]
    novelty = np.concatenate([part.novelty for part in placed])
    columns = {"novelty": novelty}
    for name, column in known.items():
        columns[f"predicted_{name}"], columns[f"{name}_confidence"] = _transfer(placed, column)
    query.obsm[key_added or basis] = np.concatenate([part.embedding for part in placed])
    for name, values in columns.items():
        query.obs[name] = values
    n_novel = int((novelty > NOVEL_ABOVE).sum())
    return QueryReport(
        query.n_obs, n_novel, comparison.shared, comparison.missing, tuple(comparison.steps), tuple(columns)
    )


def _transfer(placed: list[Placement], column: pd.Series) -> tuple[np.ndarray | pd.Categorical, np.ndarray]:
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
