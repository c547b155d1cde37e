"""Reference rows with gaps, made whole for a map."""

import numpy as np

from embedkit.data.missing import check_missing, gaps_of, has_gaps
from embedkit.data.types import MatrixLike, Metric, is_sparse
from embedkit.data.validation import as_matrix, column_names, like_input, with_column_names
from embedkit.novelty.reference_rows import sampled
from embedkit.novelty.views.whitening import Whitening


def filled(X: MatrixLike, missing: str, metric: Metric = "euclidean") -> MatrixLike:
    """A user's rows as they are, or under `missing="fill"` with their gaps filled as new rows' will be."""
    if not check_missing(missing, metric):
        return X
    values, names = as_matrix(X, min_rows=2, gaps=True), column_names(X)
    if not has_gaps(values):
        return X
    if len(empty := np.flatnonzero(gaps_of(values).sum(axis=0) == values.shape[0])):
        label = repr(names[empty[0]]) if names else f"{empty[0]}, counting from 0,"
        raise ValueError(f"Column {label} of X has no value at all, so nothing can fill it. Leave it out.")
    whole = Whitening.fit(values[sampled(values)]).fill(values)
    return with_column_names(whole, names) if names or is_sparse(whole) else like_input(whole, X)
