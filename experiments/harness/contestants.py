"""embedkit and its peers behind one call, each at its defaults on all cores.

Settings are named as embedkit names them: `n_components`, `perplexity`, `metric`, `dof`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp


def _dense(X: Any) -> np.ndarray:
    return X.toarray() if sp.issparse(X) else X


def _embedkit(X: Any, **settings: Any) -> np.ndarray:
    from embedkit import TSNE

    return TSNE(**settings).fit_transform(X)


def _h2pack(X: Any, metric: str = "euclidean", **settings: Any) -> np.ndarray:
    from sklearn.preprocessing import normalize
    from tsne_h2pack import TSNE

    # It has no cosine, but unit rows have the same neighbours.
    X = normalize(X) if metric == "cosine" else X
    return TSNE(n_jobs=-1, random_state=0, **settings).fit_transform(_dense(X))


def _manifolds(X: Any, **settings: Any) -> np.ndarray:
    from manifolds_rs import TSNE

    return TSNE(approx="fft_3k", **settings).fit_transform(_dense(X))


def _intelex(X: Any, **settings: Any) -> np.ndarray:
    from sklearnex.manifold import TSNE

    return TSNE(n_jobs=-1, random_state=0, **settings).fit_transform(X)


def _opentsne(X: Any, **settings: Any) -> np.ndarray:
    from openTSNE import TSNE

    if settings.get("n_components", 2) > 2:
        settings["negative_gradient_method"] = "bh"
    return np.array(TSNE(n_jobs=-1, random_state=0, **settings).fit(X))


def _sklearn(X: Any, **settings: Any) -> np.ndarray:
    from sklearn.manifold import TSNE

    return TSNE(n_jobs=-1, random_state=0, **settings).fit_transform(X)


CONTESTANTS: dict[str, Callable[..., np.ndarray]] = {
    "embedkit": _embedkit,
    "h2pack": _h2pack,
    "manifolds": _manifolds,
    "intelex": _intelex,
    "opentsne": _opentsne,
    "sklearn": _sklearn,
}

# Enough rows to reach the code that a contestant compiles for large inputs; the others have only to load.
WARM_UP_ROWS = {"embedkit": 25_000, "h2pack": 10_000}


def warmed_up(name: str, X: Any, settings: dict[str, Any]) -> Callable[[], np.ndarray]:
    """For `runner.run`: the contestant's whole call, after a smaller one has loaded and compiled its code."""
    CONTESTANTS[name](X[: WARM_UP_ROWS.get(name, 1_000)], **settings)
    return lambda: CONTESTANTS[name](X, **settings)
