"""Standard t-SNE."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity import Affinities, Perplexity
from embedkit.core.arguments import check_choice, check_dof, check_integer, check_number, check_seed
from embedkit.core.device import DeviceLike, computing
from embedkit.core.graph import inverse_permutation
from embedkit.core.progress import Callback, reporting
from embedkit.core.seeds import generator
from embedkit.data.labels import group_codes
from embedkit.data.matrices import dense
from embedkit.data.types import MatrixLike, Metric, MetricParams, Output, RandomState, VectorLike
from embedkit.data.validation import as_matrix, like_input
from embedkit.forces import Repulsion, check_method
from embedkit.forces.student import require_bounded
from embedkit.novelty.gaps import filled
from embedkit.optimize import Divergence, Objective, Phase, descend, pca_layout, random_layout
from embedkit.optimize.coarse import Grouping, arranged
from embedkit.optimize.descent import EarlyStop
from embedkit.optimize.layouts import require_room, spectral_layout
from embedkit.optimize.objectives.arrangement import LANDMARKS, LEAST_WEIGHT, Landmarks, WithDistances
from embedkit.optimize.schedules import Plan, automatic_learning_rate, resolve_schedule
from embedkit.optimize.thinning import thinned
from embedkit.strategies.frozen import ReferenceEstimator, ReferenceMap

_UNGROUPED_ROWS = 4096  # among so few, `global_weight` acts on each row: groups would span small clusters


class TSNE(ReferenceEstimator):
    """t-SNE, as a drop-in for `sklearn.manifold.TSNE`.

    Parameters
    ----------
    n_components : int, default=2
        Dimensions of the map.
    perplexity : float or list of float, default=30.0
        The effective number of neighbours. A list gives a multiscale mixture.
    early_exaggeration : float, default=12.0
        Factor on the attraction while clusters form.
    learning_rate : float or "auto", default="auto"
        A number is in scikit-learn's units, and selects the classic schedule.
    max_iter : int, optional
        Steps in all. By default the schedule keeps its own length.
    n_iter_without_progress : int, default=300
        Ends a phase whose cost has not fallen for this many steps. Checked every 50 steps.
    min_grad_norm : float, default=1e-7
        Ends a phase whose gradient is this small. Checked every 50 steps.
    metric : str or callable, default="euclidean"
        A scikit-learn metric, a function of two rows, or "precomputed".
    metric_params : dict, optional
        Keyword arguments for the metric.
    init : {"pca", "random", "spectral"} or array of shape (n_samples, n_components), default="pca"
        The starting layout.
    verbose : int, default=0
        Show a progress bar with the live KL divergence.
    random_state : int, Generator or RandomState, optional
        The seed. None acts as 0, except that `init="random"` then differs from run to run.
    method : {"auto", "exact", "barnes_hut", "fft"}, default="auto"
        How the repulsion is summed. "exact" also takes P over all pairs.
    angle : float, default=0.5
        Accuracy of Barnes-Hut, from 0 (exact) to 1.
    n_jobs : int, optional
        Threads. None or -1 uses all cores.
    schedule : {"auto", "fast", "classic"} or list of Phase, default="auto"
        The phases of the descent. "auto" is fast unless `learning_rate` is a number.
    exaggeration : float, default=1.0
        Factor on the attraction that lasts to the end.
    dof : float, default=1.0
        The map's kernel is (1 + d²/dof) ** -dof. Below 1, clusters split more finely.
    global_weight : float, default=0.0
        From 0 to 1: how much the distances between clusters should follow the input's. 0.3 is a good value.
    scale : bool, default=False
        Standardise the columns first.
    pca : int, optional
        Reduce to this many principal components first.
    missing : {"error", "fill"}, default="error"
        Whether NaN is refused, or is a gap that the row's other columns fill, in `fit` and in new rows.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where the work is done.
    callback : callable, optional
        Called with a `Progress` after every step. A true result stops the run.

    Attributes
    ----------
    embedding_ : array or tensor of shape (n_samples, n_components)
        The map, centred and in float32.
    kl_divergence_ : float
        The final cost.
    n_iter_ : int
        The steps taken.
    stop_reason_ : {"finished", "callback", "no progress", "small gradient"}
        Why they ended.
    learning_rate_ : float
        The rate used. Under the fast schedule, the one that "classic" would use.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : array of shape (n_features_in_,)
        Their names, if X had names.

    References
    ----------
    van der Maaten and Hinton (2008). Visualizing data using t-SNE. JMLR 9.

    van der Maaten (2014). Accelerating t-SNE using tree-based algorithms. JMLR 15.

    Linderman et al. (2019). Fast interpolation-based t-SNE for improved visualization of single-cell
    RNA-seq data. Nature Methods 16.

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import TSNE
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> tsne = TSNE(perplexity=10)
    >>> tsne.fit_transform(X).shape
    (100, 2)
    >>> tsne.transform(X[:3] + 0.1).shape
    (3, 2)
    """

    _saved = ("embedding_", "kl_divergence_", "n_iter_", "stop_reason_", "learning_rate_")

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: Perplexity = 30.0,
        early_exaggeration: float = 12.0,
        learning_rate: float | str = "auto",
        max_iter: int | None = None,
        n_iter_without_progress: int = 300,
        min_grad_norm: float = 1e-7,
        metric: Metric = "euclidean",
        metric_params: MetricParams = None,
        init: str | MatrixLike = "pca",
        verbose: int = 0,
        random_state: RandomState = None,
        method: str = "auto",
        angle: float = 0.5,
        n_jobs: int | None = None,
        schedule: str | list[Phase] = "auto",
        exaggeration: float = 1.0,
        dof: float = 1.0,
        global_weight: float = 0.0,
        scale: bool = False,
        pca: int | None = None,
        missing: str = "error",
        device: DeviceLike = "auto",
        callback: Callback | None = None,
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.early_exaggeration = early_exaggeration
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_iter_without_progress = n_iter_without_progress
        self.min_grad_norm = min_grad_norm
        self.metric = metric
        self.metric_params = metric_params
        self.init = init
        self.verbose = verbose
        self.random_state = random_state
        self.method = method
        self.angle = angle
        self.n_jobs = n_jobs
        self.schedule = schedule
        self.exaggeration = exaggeration
        self.dof = dof
        self.global_weight = global_weight
        self.scale = scale
        self.pca = pca
        self.missing = missing
        self.device = device
        self.callback = callback

    def fit(self, X: MatrixLike, y: VectorLike = None, *, groups: VectorLike = None) -> Self:
        """Map X.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features), or Affinities
            Rows of features, precomputed distances, or `Affinities`, whose own settings then apply.
        y : ignored
        groups : array-like of shape (n_samples,), default=None
            Labels, such as the patient, of rows that are alike in a way that new rows will not share.
            Novelty is then calibrated on whole groups. Copies and time order need no labels.

        Returns
        -------
        TSNE
            This estimator, fitted.
        """
        n_components = check_integer("n_components", self.n_components)
        check_method(self.method, n_components)
        check_number("angle", self.angle, low=0, high=1)
        check_number("global_weight", self.global_weight, low=0, high=1)
        check_dof(self.dof)
        early_stop = EarlyStop(
            check_integer("n_iter_without_progress", self.n_iter_without_progress, low=-1),
            check_number("min_grad_norm", self.min_grad_norm, low=0),
        )
        if isinstance(self.init, str):
            check_choice("init", self.init, ("pca", "random", "spectral"))
        seed = self._seed()
        self._plan(2)  # bad settings fail before the neighbour search, not after it

        with computing(self.n_jobs), reporting(self.callback, self.verbose, "t-SNE") as callback:
            affinities = X if isinstance(X, Affinities) else self._affinities(X)
            n, rank = affinities.n_rows, inverse_permutation(affinities.order)
            codes = group_codes(groups, n)
            require_room(n, n_components, rank.device)
            plan = self._plan(n, affinities.reciprocity)
            objective, draft, start = self._problem(affinities, rank, plan, seed)

            def present(points: Tensor) -> Tensor:
                return (points - points.mean(dim=0))[rank]

            result = descend(
                objective,
                start,
                plan.phases,
                callback=callback,
                early_stop=early_stop,
                present=present,
                draft=draft,
            )
            require_bounded(float(result.points.abs().max()))
            self.kl_divergence_ = objective.cost(result.points)
            embedding = present(result.points)
            self.embedding_ = like_input(embedding, X)
            self._adopt_space(affinities.space, n_components)
            self._keep_reference(affinities, embedding, X, codes)

        self.n_iter_, self.stop_reason_ = result.n_iter, result.stop_reason
        self.learning_rate_ = plan.phases[-1].learning_rate or automatic_learning_rate(
            n, self.early_exaggeration
        )
        return self

    def fit_transform(self, X: MatrixLike, y: VectorLike = None, *, groups: VectorLike = None) -> Output:
        """Map X, and return its coordinates.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features), or Affinities
            Rows of features, precomputed distances, or `Affinities`, whose own settings then apply.
        y : ignored
        groups : array-like of shape (n_samples,), default=None
            Labels, such as the patient, of rows that are alike in a way that new rows will not share.
            Novelty is then calibrated on whole groups. Copies and time order need no labels.

        Returns
        -------
        array or tensor of shape (n_samples, n_components)
            A copy of `embedding_`.
        """
        embedding = self.fit(X, groups=groups).embedding_
        return embedding.clone() if isinstance(embedding, Tensor) else embedding.copy()

    def _seed(self) -> int:
        if self.random_state is None and isinstance(self.init, str) and self.init == "random":
            return int(np.random.default_rng().integers(2**31))
        return check_seed(self.random_state)

    def _plan(self, n_rows: int, reciprocity: float = 0.0) -> Plan:
        return resolve_schedule(
            self.schedule,
            n_rows,
            learning_rate=self.learning_rate,
            early_exaggeration=self.early_exaggeration,
            exaggeration=self.exaggeration,
            max_iter=self.max_iter,
            reciprocity=reciprocity,
            keep_start=not isinstance(self.init, str),
        )

    def _affinities(self, X: MatrixLike) -> Affinities:
        return Affinities(
            filled(X, self.missing, self.metric),
            self.perplexity,
            n_neighbors="all" if self.method == "exact" else None,
            metric=self.metric,
            metric_params=self.metric_params,
            scale=self.scale,
            pca=self.pca,
            compact="auto",
            device=self.device,
        )

    def _problem(
        self, affinities: Affinities, rank: Tensor, plan: Plan, seed: int
    ) -> tuple[Objective, Objective, Tensor]:
        """The objective, its stand-in for all phases but the last, and where they start."""
        repulsion = Repulsion(self.method, float(self.angle), float(self.dof))
        graph = thinned(affinities.graph, seed) if plan.thin and self.method != "exact" else affinities.graph
        objective: Objective = Divergence(affinities.graph, repulsion, affinities.cost_offset)
        draft: Objective = Divergence(graph, repulsion)
        keeps_start = plan.keep_distances and self.init == "pca" and affinities.features is not None
        weight = max(self.global_weight, LEAST_WEIGHT * keeps_start)
        start = self._start(affinities, rank, plan.start_size, seed).to(rank.device)[affinities.order]
        if not (weight or plan.arrange):
            return objective, draft, start

        is_small = self.global_weight and affinities.n_rows <= _UNGROUPED_ROWS
        grouping, landmarks = Grouping.singly(graph) if is_small else Grouping.of(graph, seed), None
        if weight:
            landmarks = _landmarks(affinities, grouping, seed)
            draft = WithDistances(draft, landmarks, weight, self.exaggeration)
            if self.global_weight:
                objective = WithDistances(objective, landmarks, self.global_weight, self.exaggeration)
        if plan.arrange:
            start = arranged(grouping, start, repulsion, plan.phases[0].exaggeration, seed, landmarks)
        return objective, draft, start

    def _keep_reference(
        self, affinities: Affinities, embedding: Tensor, X: MatrixLike, groups: np.ndarray | None
    ) -> None:
        """Keep what new rows will be compared with. A user's own graph gives nothing of the kind."""
        index, self.reference_ = affinities.index, None
        if index is not None:
            self.reference_ = ReferenceMap.build(
                index, embedding, perplexity=affinities.perplexity, dof=self.dof
            )
            has_own_rows = self.missing == "fill" and X is not affinities  # the detector must see the gaps
            self._judge_by(index, self._checked(X) if has_own_rows else affinities.values, groups)

    def _start(self, affinities: Affinities, rank: Tensor, size: float, seed: int) -> Tensor:
        """The starting layout, in the input's row order."""
        n = affinities.n_rows
        if not isinstance(self.init, str):
            given = dense(as_matrix(self.init, name="init"))
            if given.shape != (n, self.n_components):
                raise ValueError(f"init must have shape ({n}, {self.n_components}); got {given.shape}.")
            return torch.tensor(given - given.mean(axis=0), dtype=torch.float32, device=rank.device)
        if self.init == "spectral":
            layout = spectral_layout(affinities.graph, self.n_components, seed)[rank.cpu()]
        elif self.init == "pca" and (features := affinities.features) is not None:
            layout = pca_layout(features, self.n_components, seed)
        else:
            layout = random_layout(n, self.n_components, seed)
        return layout * size


def _landmarks(affinities: Affinities, grouping: Grouping, seed: int) -> Landmarks:
    if affinities.index is None and affinities.features is None:
        raise ValueError("global_weight needs the distances between rows, which a graph does not have.")
    order, n = affinities.order, affinities.n_rows
    chosen = generator(seed, "landmarks").choice(n, LANDMARKS, replace=n < LANDMARKS)
    rows = torch.as_tensor(chosen, device=order.device)
    distances = affinities.distances(order[rows].cpu().numpy(), order[grouping.heads].cpu().numpy())
    return Landmarks.of(rows, grouping.groups, grouping.heads, distances.T, grouping.graph)
