"""What the four estimators share."""

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Metric


class MapEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A scikit-learn transformer whose fitted `space_` describes its input."""

    metric: Metric
    space_: InputSpace | None

    def _adopt_space(self, space: InputSpace | None, n_components: int) -> None:
        """Keep the fitted preprocessing, and set the attributes that scikit-learn expects."""
        self.space_, self._n_features_out = space, n_components
        for stale in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(stale, None)
        if space is not None:
            self.n_features_in_ = space.n_features
            if space.columns is not None:
                self.feature_names_in_ = np.array(space.columns, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
