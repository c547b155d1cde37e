"""The metrics by name, their parameters, and blocks of distances under any of them."""

from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from embedkit.core.arguments import check_choice
from embedkit.data.matrices import dense
from embedkit.data.types import Matrix, Metric, MetricParams, is_sparse

Params: TypeAlias = dict[str, Any]
"""A user's keyword arguments for the metric."""

_BOOLEAN_METRICS = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
METRICS = (
    *("euclidean", "l2", "sqeuclidean", "nan_euclidean", "cosine", "correlation", "precomputed"),
    *("manhattan", "cityblock", "l1", "chebyshev", "minkowski", "seuclidean", "mahalanobis"),
    *("braycurtis", "canberra", "hamming", "matching", "haversine", *_BOOLEAN_METRICS),
)
_ALIASES = {
    "l2": "euclidean",
    "nan_euclidean": "euclidean",
    "cityblock": "manhattan",
    "l1": "manhattan",
    "matching": "hamming",
}
_MINKOWSKI = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_SCIPY_NAMES = {"manhattan": "cityblock", "l1": "cityblock", "matching": "hamming", "l2": "euclidean"}


def resolve_metric(metric: Metric, metric_params: MetricParams, features: Matrix) -> tuple[Metric, Params]:
    """The checked metric under its plainest name, and its parameters with those estimated from `features`."""
    if not (metric_params is None or isinstance(metric_params, dict)):
        raise ValueError(f"metric_params must be a dict or None; got {metric_params!r}.")
    params = dict(metric_params or {})
    if callable(metric):
        return metric, params
    check_choice("metric", metric, METRICS)
    if metric == "seuclidean" and "V" not in params:
        variance = np.var(dense(features), axis=0, ddof=1, dtype=np.float64)
        params["V"] = np.where(variance > 0, variance, 1)
    if metric == "mahalanobis":
        covariance = params.pop("V", None)  # scikit-learn takes the covariance as well as its inverse
        if "VI" not in params:
            covariance = np.cov(dense(features).T) if covariance is None else covariance
            params["VI"] = np.linalg.pinv(np.atleast_2d(covariance), hermitian=True)
        if np.shape(params["VI"]) != (shape := (features.shape[1],) * 2):
            raise ValueError(f"metric='mahalanobis' needs V or VI of shape {shape} in metric_params.")
    if metric == "minkowski" and set(params) <= {"p"} and params.get("p", 2) in _MINKOWSKI:
        return _MINKOWSKI[params.get("p", 2)], {}
    return metric if params else _ALIASES.get(metric, metric), params


def distances_between(queries: Matrix, reference: Matrix, metric: Metric, params: Params) -> np.ndarray:
    """(queries, reference) distances in float64. As in scikit-learn, a function gets sparse rows as such."""
    from scipy.spatial.distance import cdist

    if callable(metric) and is_sparse(reference):
        firsts, seconds = (
            [rows[[i]] for i in range(rows.shape[0])] for rows in (csr_array(queries), reference)
        )
        return np.array([[metric(a, b, **params) for b in seconds] for a in firsts], np.float64)
    queries, reference = dense(queries).astype(np.float64), dense(reference)
    if callable(metric):
        return cdist(queries, reference, metric, **params)
    if metric == "haversine":
        from sklearn.metrics.pairwise import haversine_distances

        return haversine_distances(queries, reference)
    if metric in _BOOLEAN_METRICS:
        queries, reference = queries != 0, reference != 0
    block = cdist(queries, reference, _SCIPY_NAMES.get(metric, metric), **params)
    return np.nan_to_num(block, copy=False, nan=0.0)  # a ratio is 0/0 between two empty rows, which are equal
