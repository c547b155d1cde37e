"""Bring a query's expression values to the state that scanpy's preprocessing left a reference in."""

from dataclasses import dataclass, field

import numpy as np

from embedkit.data.matrices import dense
from embedkit.data.types import Matrix
from embedkit.io.anndata.expression import Expression, is_whole

_BLOCK_CELLS = 500
_REMEDY = "Process both alike and pass preprocess=False, or choose other values with layer= and query_layer=."
_STATE_NAMES = {
    "counts": "raw counts",
    "linear": "normalised counts",
    "logarithms": "logarithms",
    "signed": "centred values",
}


@dataclass
class Conversion:
    """The steps that give a query's rows the reference's state, on the genes that the map uses."""

    query: Expression
    reference: Expression
    query_genes: np.ndarray
    reference_genes: np.ndarray
    steps: list[str] = field(default_factory=list)
    _factors: np.ndarray | None = None  # per cell, applied before any logarithm
    _clip: float = np.inf

    def plan(self) -> None:
        query, reference = self.query, self.reference
        if query.is_scaled:
            self.steps.append("undo the query's own scaling")
        if reference.state == "signed" and query.state != "signed" and query.is_gene_expression:
            raise ValueError(
                "The reference's values were centred or regressed in a way that it does not record, and the "
                f"query's were not. Use reference.raw.to_adata() if it has one. {_REMEDY}"
            )
        if query.state != reference.state and reference.is_gene_expression:
            if query.state == "signed" or reference.state == "counts" or not reference.was_normalised:
                own, wanted = _STATE_NAMES[query.state], _STATE_NAMES[reference.state]
                raise ValueError(f"The query holds {own}, the reference {wanted}. {_REMEDY}")
            self._plan_normalising()
        elif query.state == reference.state:
            self._plan_matching_totals()
        if self._factors is not None and reference.state == "logarithms":
            self.steps.append("log1p")
        if reference.is_scaled:
            self.steps.append("scale with the reference's means and deviations")
            extreme = float(max(reference.values.max(), -reference.values.min()))
            if abs(extreme - round(extreme, 1)) < 1e-6:  # a round extreme comes from scale(max_value=...)
                self._clip = extreme
                self.steps.append(f"clip at {extreme:g}")

    def _plan_normalising(self) -> None:
        query, reference = self.query, self.reference
        as_stored = reference.unlogged(reference.sample), reference.adata.var_names
        linear, genes = reference.normalised or as_stored
        if reference.normalised is None and is_whole(linear):
            self._factors = np.ones(query.adata.n_obs)  # logarithms of plain counts
            return
        # Totals over the shared genes, so that genes which one side lacks do not shift the others.
        target = np.median(linear[:, genes.isin(query.adata.var_names)].sum(axis=1))
        shared = self._cell_totals(query.adata.var_names.isin(genes))
        if reference.normalised is None:
            # Only some genes are left, so their sum differs by cell type and can be matched only on average.
            totals = self._cell_totals(np.ones(query.adata.n_vars, bool))
            target /= np.median(shared[totals > 0] / totals[totals > 0])
            shared = totals
        self._factors = target / np.where(shared > 0, shared, 1)
        estimated = "" if reference.normalised else " (estimated)"
        self.steps.append(f"normalise cells to a total of {target:,.0f}{estimated}")

    def _plan_matching_totals(self) -> None:
        query, reference = self.query, self.reference
        if query.state == "counts" or reference.normalised is None:
            return
        if query.normalised is None:
            if is_whole(query.unlogged(query.sample)):  # logarithms of plain counts
                self._plan_normalising()
            return
        own, target = (np.median(side[0].sum(axis=1)) for side in (query.normalised, reference.normalised))
        if abs(own / target - 1) > 1e-3 or query.log_base != reference.log_base:
            self._factors = np.full(query.adata.n_obs, target / own)
            self.steps.append(f"normalise cells to a total of {target:,.0f} instead of {own:,.0f}")

    def _cell_totals(self, genes: np.ndarray) -> np.ndarray:
        query = self.query
        if query.state != "logarithms" and not query.is_scaled:
            return query.values @ genes.astype(np.float32)
        blocks = np.array_split(np.arange(query.adata.n_obs), 1 + query.adata.n_obs // _BLOCK_CELLS)
        return np.concatenate(
            [query.unlogged(dense(query.values[rows]) * query.std + query.mean) @ genes for rows in blocks]
        )

    def apply(self, rows: slice) -> Matrix:
        query, reference = self.query, self.reference
        block = query.values[rows][:, self.query_genes]
        if not self.steps:
            return block
        block = dense(block) * query.std[self.query_genes] + query.mean[self.query_genes]
        if self._factors is not None:
            block = query.unlogged(block) * self._factors[rows, None]
            if reference.state == "logarithms":
                block = np.log1p(block) / np.log(reference.log_base)
        block = (block - reference.mean[self.reference_genes]) / reference.std[self.reference_genes]
        return np.clip(block, -self._clip, self._clip).astype(np.float32)
