"""How a reference's values were preprocessed, in a form that a model file can hold."""

from dataclasses import asdict, dataclass

import numpy as np

from embedkit.io.anndata.expression import STATE_NAMES, Expression, is_whole

ANNOTATION = "preprocessing of cells"  # the recipe's key in a model's `annotations_`


@dataclass(frozen=True)
class Recipe:
    """All that a query needs to be given the reference's state, without the reference."""

    genes: np.ndarray  # (g,) the names of those behind the map
    averages: np.ndarray  # (g,) of the stored values
    mean: np.ndarray  # (g,) that scaling took away
    std: np.ndarray  # (g,) that scaling divided by
    counted_genes: np.ndarray  # (t,) the names of those in a cell's total
    counted_totals: np.ndarray  # (t,) each one's part of the usual total
    layer: str | None
    state: str  # as `Expression.state`
    log_base: float
    is_gene_expression: bool
    was_normalised: bool
    has_one_total: bool
    is_plain_counts: bool  # once any logarithm is undone
    is_scaled: bool
    clip: float | None

    @classmethod
    def of(cls, reference: Expression, used: np.ndarray, layer: str | None) -> "Recipe":
        """`used` holds the positions of the genes behind the map."""
        as_stored = reference.unlogged(reference.sample), reference.adata.var_names
        linear, counted = reference.normalised or as_stored
        totals = linear.mean(axis=0)
        if reference.normalised:
            totals *= np.median(linear.sum(axis=1)) / totals.sum()
        extreme = float(max(reference.values.max(), -reference.values.min()))
        is_round = abs(extreme - round(extreme, 1)) < 1e-6  # so it comes from scale(max_value=...)
        return cls(
            genes=np.array(reference.adata.var_names[used], str),
            averages=np.asarray(reference.values.mean(axis=0), np.float64)[used],
            mean=reference.mean[used],
            std=reference.std[used],
            counted_genes=np.array(counted, str),
            counted_totals=totals,
            layer=layer,
            state=reference.state,
            log_base=reference.log_base,
            is_gene_expression=bool(reference.is_gene_expression),
            was_normalised=reference.was_normalised,
            has_one_total=reference.normalised is not None,
            is_plain_counts=reference.normalised is None and is_whole(linear),
            is_scaled=reference.is_scaled,
            clip=extreme if reference.is_scaled and is_round else None,
        )

    def as_annotations(self) -> dict[str, object]:
        return {ANNOTATION: asdict(self)}

    @classmethod
    def from_model(cls, model: object) -> "Recipe | None":
        """The recipe in a model's annotations, if it was made from cells."""
        stored = getattr(model, "annotations_", {}).get(ANNOTATION)
        if not isinstance(stored, dict):
            return None
        try:
            recipe = cls(**stored)
            per_gene = recipe.genes, recipe.averages, recipe.mean, recipe.std
            fits = {array.shape for array in per_gene} == {(getattr(model, "n_features_in_", 0),)}
            if (
                fits
                and recipe.counted_genes.shape == recipe.counted_totals.shape
                and recipe.state in STATE_NAMES
            ):
                return recipe
        except (TypeError, AttributeError):
            pass
        raise ValueError(f"The model's annotation {ANNOTATION!r} does not describe its genes.")
