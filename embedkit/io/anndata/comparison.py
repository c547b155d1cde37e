"""Which values of a query and a reference AnnData to compare, following how the reference was mapped."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from embedkit.data.matrices import dense, sample_rows
from embedkit.data.types import Matrix
from embedkit.io.anndata.conversion import Conversion
from embedkit.io.anndata.expression import Expression
from embedkit.io.anndata.recipe import Recipe
from embedkit.io.anndata.selection import COMPONENTS, Genes, representation, take_columns, values_of

if TYPE_CHECKING:
    from anndata import AnnData

CARRIED_SETTINGS = ("metric", "scale", "pca")

_CHECKED_CELLS = 200
_SAME_COMPONENTS = 0.2  # a relative error; randomised solvers leave the last components that rough


@dataclass
class Comparison:
    """Reference and query on the same columns and in the same state."""

    reference: Matrix
    query: Matrix
    settings: dict[str, Any]  # for FrozenMap
    shared: tuple[str, ...]
    missing: tuple[str, ...] = ()
    steps: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Pair:
    """A query and a reference, with the arguments of `map_query` that say how to compare them."""

    query: AnnData
    reference: AnnData
    layer: str | None
    query_layer: str | None
    min_overlap: float
    preprocess: bool

    def compare(self, basis: str, use_rep: str | None) -> Comparison:
        recorded = _recorded(self.reference, basis)
        settings = {name: recorded[name] for name in CARRIED_SETTINGS if recorded.get(name)}
        n_pcs, source = recorded.get("n_pcs"), recorded.get("use_rep")
        if source is None:  # scanpy's own choice
            source = "X" if n_pcs == 0 or self.reference.n_vars <= COMPONENTS else "X_pca"
        if use_rep not in (None, source):
            source, n_pcs = use_rep, None
            if use_rep != "X":  # the recorded scaling and reduction were meant for other values
                settings = {name: value for name, value in settings.items() if name == "metric"}

        # A query's own X_pca lies in another space, so it is never read while the loadings are at hand.
        if source == "X_pca" and self.layer is None and (use_rep is None or "PCs" in self.reference.varm):
            # The components are found again, so that they suit the shared genes and novelty is calibrated.
            genes = Genes.behind_components(self.reference, n_pcs or None)
        elif use_rep not in (None, "X"):
            return self._by_representation(source, n_pcs, settings)
        elif source in ("X", "X_pca"):
            layer, n_pcs = self.layer or recorded.get("layer"), recorded.get("pca", n_pcs)
            genes = Genes.variable(self.reference, layer, n_pcs, recorded.get("use_highly_variable", True))
        else:
            raise ValueError(
                f"The reference's map was made from obsm[{source!r}], which cannot be computed from genes. "
                f"Pass use_rep={source!r} if the query has it in the same space, or use_rep='X' to compare "
                "genes."
            )
        return self._by_genes(genes, settings)

    def _by_genes(self, genes: Genes, settings: dict[str, Any]) -> Comparison:
        """Genes that the query lacks are left out on both sides; zeros in their place would look novel."""
        query, values = self.query, values_of(self.reference, genes.layer)
        recipe = Recipe.of(Expression(self.reference, values), genes.positions, genes.layer)
        cells = values_of(query, self.query_layer or (genes.layer if genes.layer in query.layers else None))
        conversion = Conversion(
            Expression(query, cells), recipe, min_overlap=self.min_overlap, preprocess=self.preprocess
        )
        return Comparison(
            take_columns(values, genes.positions[conversion.shared]),
            conversion.apply(cells),
            {"pca": genes.pca} | settings,
            shared=tuple(recipe.genes[conversion.shared].tolist()),
            missing=tuple(np.delete(recipe.genes, conversion.shared).tolist()),
            steps=conversion.steps,
        )

    def _by_representation(self, key: str, n_pcs: int | None, settings: dict[str, Any]) -> Comparison:
        if self.layer is not None or self.query_layer is not None:
            raise ValueError("Pass layer or use_rep, not both.")
        known, new = (representation(adata, key, n_pcs) for adata in (self.reference, self.query))
        # A new cell type shows mostly in what the reference's components drop, so go back to their genes.
        if not settings.keys() & {"scale", "pca"} and (
            comparison := self._by_genes_behind(known, new, settings)
        ):
            comparison.steps.insert(0, f"compare the genes of which obsm[{key!r}] holds principal components")
            return comparison
        return Comparison(known, new, settings, tuple(f"{key}[{column}]" for column in range(known.shape[1])))

    def _by_genes_behind(self, known: Matrix, new: Matrix, settings: dict[str, Any]) -> Comparison | None:
        """If `known` are principal components of the reference's genes, and `new` the query's on those."""
        count = known.shape[1]
        if self.reference.n_vars <= count or new.shape[1] != count:
            return None
        for use_highly_variable in (True, False)[: 1 + ("highly_variable" in self.reference.var)]:
            genes = Genes.variable(self.reference, None, count, use_highly_variable)
            with suppress(ValueError):  # the genes cannot be compared, which use_rep does not ask for
                values, centre = genes.values(self.reference), dense(known).mean(axis=0)
                axes = values.T @ (dense(known) - centre)
                axes /= np.maximum(np.linalg.norm(axes, axis=0), 1e-30)
                origin = np.asarray(values.mean(axis=0)) @ axes - centre
                if _projects_to(values, axes, origin, known):
                    comparison = self._by_genes(genes, settings)
                    if not comparison.missing and _projects_to(comparison.query, axes, origin, new):
                        return comparison
        return None


def _projects_to(values: Matrix, axes: np.ndarray, origin: np.ndarray, components: Matrix) -> bool:
    rows = sample_rows(values.shape[0], _CHECKED_CELLS)
    given = dense(components[rows])
    return bool(
        np.linalg.norm(values[rows] @ axes - origin - given) <= _SAME_COMPONENTS * np.linalg.norm(given)
    )


def _recorded(reference: AnnData, basis: str) -> dict[str, Any]:
    """What `embed` or scanpy noted about a map. UMAP's input is noted with the neighbour graph."""
    key = basis if basis in reference.uns else {"X_tsne": "tsne", "X_umap": "neighbors"}.get(basis)
    return dict(reference.uns.get(key, {}).get("params", {}))
