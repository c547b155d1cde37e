"""Files of cells in the commands, given the treatment that `embed` and `map_query` give an AnnData."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from embedkit.core.extras import require
from embedkit.data.types import Matrix
from embedkit.data.validation import as_matrix
from embedkit.io.anndata.conversion import Conversion
from embedkit.io.anndata.expression import Expression
from embedkit.io.anndata.recipe import Recipe
from embedkit.io.anndata.selection import Genes, has_components, representation, take_columns
from embedkit.io.tables.formats.single_cell import is_single_cell, read_anndata
from embedkit.io.tables.read import TableReader
from embedkit.io.tables.table import Table

if TYPE_CHECKING:
    from anndata import AnnData


@dataclass(frozen=True)
class ReferenceCells:
    """What `embed` would map of a file."""

    table: Table  # with the genes behind the map
    pca: int | None
    components: Matrix | None  # the file's own X_pca, if that is what scanpy would map
    recipe: Recipe

    @classmethod
    def of(cls, table: Table, reader: TableReader, pca: int | None, scale: bool) -> ReferenceCells | None:
        """From the table that `reader` gave; None if its features are not all the genes of some cells."""
        if not _reads_cells(reader) or reader.choice.features or reader.choice.arcsinh:
            return None
        key = reader.options.key
        with _opened(reader.path) as adata:
            if table.feature_names != list(adata.var_names):
                return None
            layer = key if key in adata.layers else None
            genes, components = Genes.variable(adata, layer, pca), None
            if key is None and pca is None and not scale and has_components(adata, None):
                behind = Genes.behind_components(adata, None)
                genes = behind if behind.layer is None else genes
                components = representation(adata, "X_pca", None)
                components = components[~np.isin(np.arange(adata.n_obs), reader.dropped)]
            values = as_matrix(table.features, gaps=True)
            recipe = Recipe.of(Expression(adata, values), genes.positions, layer)
        chosen = Table(take_columns(values, genes.positions), recipe.genes.tolist(), table.carried)
        return cls(chosen, genes.pca, components, recipe)

    def describe(self) -> str:
        genes = f"{len(self.recipe.genes):,} genes"
        if self.components is not None:
            return f"Cells: using the file's X_pca, and the {genes} behind it."
        text = f"Cells: using {genes}" + (
            f", reduced to {self.pca} principal components." if self.pca else "."
        )
        is_raw = self.recipe.state == "counts" and self.recipe.is_gene_expression
        return (
            text + " They are raw counts: maps are better after normalising and taking logarithms." * is_raw
        )


class QueryReader(TableReader):
    """Reads cells on a model's genes and in its reference's state, as `map_query` prepares them."""

    recipe: Recipe

    @classmethod
    def for_model(cls, reader: TableReader, model: object) -> TableReader:
        """`reader` itself, unless it reads cells for a model that was made from cells."""
        recipe = Recipe.from_model(model) if _reads_cells(reader) else None
        if recipe is None:
            return reader
        with _opened(reader.path) as adata:
            key = reader.options.key or (recipe.layer if recipe.layer in adata.layers else None)
        # Every gene is read, since a cell's total counts them all.
        choice = replace(reader.choice, features=(), model_names=None, model_width=None)
        query = cls(reader.path, replace(reader.options, key=key), choice)
        query.recipe = recipe
        return query

    def describe(self, table: Table) -> str:
        return "; ".join(self.notes)

    def chunks(self) -> Iterator[Table]:
        conversion, genes = None, self.recipe.genes
        with _opened(self.path) as adata:
            for chunk in super().chunks():
                if chunk.feature_names != list(adata.var_names):
                    raise ValueError(f"{self.path}: the model takes genes, so --key must name a layer")
                if not len(chunk):
                    yield Table(np.empty((0, len(genes)), np.float32), genes.tolist(), chunk.carried)
                    continue
                cells = as_matrix(chunk.features, gaps=True)
                if conversion is None:
                    conversion = Conversion(Expression(adata, cells), self.recipe)
                    self.notes += [f"has {len(conversion.shared):,} of the model's {len(genes):,} genes"]
                    self.notes += ["the others get the reference's averages"] * (
                        len(conversion.shared) < len(genes)
                    )
                    self.notes += conversion.steps
                yield Table(conversion.apply_and_fill(cells), genes.tolist(), chunk.carried)


def _reads_cells(reader: TableReader) -> bool:
    return is_single_cell(reader.path) and not reader.options.transpose


@contextmanager
def _opened(path: Path) -> Iterator[AnnData]:
    """For what a file says about its values. The X of an h5ad file stays on disk."""
    if path.suffix.lower() != ".h5ad":
        yield read_anndata(path)
        return
    with warnings.catch_warnings(action="ignore"):  # of each element in an old layout
        adata = require("anndata", "anndata").read_h5ad(path, backed="r")
    try:
        yield adata
    finally:
        adata.file.close()
