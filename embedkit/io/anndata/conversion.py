"""Bring a query's expression values to the state that scanpy's preprocessing left a reference in."""

from collections.abc import Callable

import numpy as np
import scipy.sparse

from embedkit.core.threads import slices
from embedkit.data.matrices import dense
from embedkit.data.types import Matrix, is_sparse
from embedkit.io.anndata.expression import STATE_NAMES, Expression, is_whole
from embedkit.io.anndata.recipe import Recipe

MIN_OVERLAP = 0.7

_BLOCK_ELEMENTS = 1 << 23
_REMEDY = "Process both alike and pass preprocess=False, or choose other values with layer= and query_layer=."


class Conversion:
    """The steps that give a query's cells the reference's state, on those of the map's genes that it has.

    Attributes
    ----------
    shared : the positions of those genes among the recipe's
    steps : the steps in words
    """

    def __init__(
        self, query: Expression, recipe: Recipe, *, min_overlap: float = MIN_OVERLAP, preprocess: bool = True
    ) -> None:
        self.query, self.recipe = query, recipe
        self._columns, self.shared = _match_genes(query, recipe.genes, min_overlap)
        self.steps: list[str] = []
        self._factor: float | None = None  # on a cell's linear values; None leaves them alone
        self._counted: np.ndarray | None = None  # with these genes, the factor is the wanted total of theirs
        if preprocess:
            self._plan()

    def _plan(self) -> None:
        query, recipe = self.query, self.recipe
        if query.is_scaled:
            self.steps.append("undo the query's own scaling")
        if recipe.state == "signed" and query.state != "signed" and query.is_gene_expression:
            raise ValueError(
                "The reference's values were centred or regressed in a way that it does not record, and the "
                f"query's were not. Use reference.raw.to_adata() if it has one. {_REMEDY}"
            )
        if query.state != recipe.state and recipe.is_gene_expression:
            if query.state == "signed" or recipe.state == "counts" or not recipe.was_normalised:
                own, wanted = STATE_NAMES[query.state], STATE_NAMES[recipe.state]
                raise ValueError(f"The query holds {own}, the reference {wanted}. {_REMEDY}")
            self._plan_normalising()
        elif query.state == recipe.state != "counts" and recipe.has_one_total:
            self._plan_matching_totals()
        if self._factor is not None and recipe.state == "logarithms":
            self.steps.append("log1p")
        if recipe.is_scaled:
            self.steps.append("scale with the reference's means and deviations")
        if recipe.clip is not None:
            self.steps.append(f"clip at {recipe.clip:g}")

    def _plan_normalising(self) -> None:
        query, recipe = self.query, self.recipe
        if recipe.is_plain_counts:
            self._factor = 1.0
            return
        # Totals over the shared genes, so that genes which one side lacks do not shift the others.
        names = query.adata.var_names
        target = recipe.counted_totals[np.isin(recipe.counted_genes, np.array(names, str))].sum()
        self._counted = names.isin(recipe.counted_genes)
        if not recipe.has_one_total:
            # Only some genes are left, so their sum differs by cell type and can be matched only on average.
            linear = query.unlogged(query.sample)
            totals = linear.sum(axis=1)
            target /= np.mean((linear @ self._counted)[totals > 0] / totals[totals > 0])
            self._counted = np.ones(len(names), bool)
        self._factor = float(target)
        estimated = "" if recipe.has_one_total else " (estimated)"
        self.steps.append(f"normalise cells to a total of {target:,.0f}{estimated}")

    def _plan_matching_totals(self) -> None:
        query = self.query
        if query.normalised is None:
            if is_whole(query.unlogged(query.sample)):  # logarithms of plain counts
                self._plan_normalising()
            return
        own, target = np.median(query.normalised.values.sum(axis=1)), self.recipe.counted_totals.sum()
        if abs(own / target - 1) > 1e-3 or query.log_base != self.recipe.log_base:
            self._factor = float(target / own)
            self.steps.append(f"normalise cells to a total of {target:,.0f} instead of {own:,.0f}")

    def apply(self, cells: Matrix) -> Matrix:
        """From rows of the query, with all its genes. Sparse rows stay sparse unless they must be centred."""
        if not self.steps or not cells.shape[0]:
            return cells[:, self._columns]
        blocks = [
            self._convert(cells[rows]) for rows in slices(cells.shape[0], _BLOCK_ELEMENTS // cells.shape[1])
        ]
        return scipy.sparse.vstack(blocks, format="csr") if is_sparse(blocks[0]) else np.concatenate(blocks)

    def apply_and_fill(self, cells: Matrix) -> Matrix:
        """Like `apply`, on all the recipe's genes: those that the query lacks get the reference's average."""
        converted = self.apply(cells)
        if len(self.shared) == len(self.recipe.genes):
            return converted
        filled = np.tile(self.recipe.averages.astype(np.float32), (cells.shape[0], 1))
        filled[:, self.shared] = dense(converted)
        return filled

    def _convert(self, cells: Matrix) -> Matrix:
        query, recipe = self.query, self.recipe
        cells = dense(cells) * query.std + query.mean if query.is_scaled else cells.astype(np.float64)
        if self._factor is None:
            cells = cells[:, self._columns]
        else:
            linear = _keeping_zeros(query.unlogged, cells)
            totals = np.ones(cells.shape[0]) if self._counted is None else linear @ self._counted
            factors = scipy.sparse.diags_array(self._factor / np.where(totals > 0, totals, 1), format="csr")
            cells = factors @ linear[:, self._columns]
            if recipe.state == "logarithms":
                cells = _keeping_zeros(np.log1p, cells) / np.log(recipe.log_base)
        if recipe.is_scaled:
            cells = (dense(cells) - recipe.mean[self.shared]) / recipe.std[self.shared]
            cells = cells if recipe.clip is None else np.clip(cells, -recipe.clip, recipe.clip)
        return cells.astype(np.float32)


def _keeping_zeros(function: Callable[[np.ndarray], np.ndarray], values: Matrix) -> Matrix:
    if is_sparse(values):
        return scipy.sparse.csr_array((function(values.data), values.indices, values.indptr), values.shape)
    return function(values)


def _match_genes(query: Expression, genes: np.ndarray, min_overlap: float) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the shared genes in the query and in `genes`."""
    offered = query.adata.var_names
    wanted = type(offered)(genes.tolist())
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
    return candidates[offered[candidates].get_indexer(shared)], np.flatnonzero(found)
