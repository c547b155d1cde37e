"""How unequal unscaled columns are."""

import numpy as np

from embedkit.data.matrices import column_moments
from embedkit.data.missing import has_gaps, with_column_means
from embedkit.data.types import Matrix


def variance_shares(values: Matrix) -> np.ndarray:
    """Each column's share of the total variance; all zero if all rows are equal."""
    values = with_column_means(values) if has_gaps(values) else values
    magnitude = max(abs(float(values.max())), abs(float(values.min())))
    is_extreme = magnitude > 1e100 or 0 < magnitude < 1e-100  # squares would overflow or vanish
    deviations = column_moments(values / magnitude if is_extreme else values)[1]
    variances = np.square(deviations / (deviations.max() or 1))
    return np.asarray(variances / (variances.sum() or 1))
