"""A callback that records a fit, to replay it or to draw its loss."""

from typing import TYPE_CHECKING, Any

import numpy as np

from embedkit.data.types import VectorLike
from embedkit.plot.view import View

if TYPE_CHECKING:
    from embedkit.core.progress import Progress


class Descent:
    """Keeps the map and its KL divergence at evenly spaced steps of the latest descent.

    Parameters
    ----------
    n_frames : int, default=30
        The number of steps to keep.

    Attributes
    ----------
    steps : list of int
        The steps that were kept.
    kl : list of float
        The KL divergence at each.
    frames : list of ndarray of shape (n, n_components)
        The map at each.

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import TSNE, plot
    >>> descent = plot.Descent(n_frames=5)
    >>> _ = TSNE(perplexity=5, callback=descent).fit(np.random.default_rng(0).normal(size=(30, 4)))
    >>> len(descent.frames)
    5
    """

    def __init__(self, n_frames: int = 30) -> None:
        if n_frames < 2:
            raise ValueError(f"n_frames must be at least 2, not {n_frames}.")
        self.n_frames = n_frames
        self.steps: list[int] = []
        self.kl: list[float] = []
        self.frames: list[np.ndarray] = []

    def __call__(self, progress: "Progress") -> None:
        if self.steps and progress.step <= self.steps[-1]:
            self.steps, self.kl, self.frames = [], [], []
        if progress.step in np.rint(np.linspace(progress.n_steps, 1, self.n_frames)):
            self.steps.append(progress.step)
            self.kl.append(progress.kl)
            self.frames.append(progress.embedding)

    def view(self, color: VectorLike = None, **options: Any) -> View:
        """The recorded steps as the frames of a `View`.

        Parameters
        ----------
        color, **options
            As for `View`.

        Returns
        -------
        View
            A page plays it; a figure draws its trails.
        """
        if not self.frames:
            raise ValueError("Nothing was recorded: pass this object as an estimator's callback, then fit.")
        return View(self.frames, color, times=self.steps, changes=False, **options)
