"""A callback that records a fit, to replay it or to draw its loss."""

from typing import Any

import numpy as np

from embedkit.plot.view import View


class Descent:
    """Keeps the map and its KL divergence at `n_frames` evenly spaced steps of the latest descent."""

    def __init__(self, n_frames: int = 30) -> None:
        if n_frames < 2:
            raise ValueError(f"n_frames must be at least 2, not {n_frames}.")
        self.n_frames = n_frames
        self.steps: list[int] = []
        self.kl: list[float] = []
        self.frames: list[np.ndarray] = []

    def __call__(self, progress: Any) -> None:
        if self.steps and progress.step <= self.steps[-1]:
            self.steps, self.kl, self.frames = [], [], []
        if progress.step in np.rint(np.linspace(progress.n_steps, 1, self.n_frames)):
            self.steps.append(progress.step)
            self.kl.append(progress.kl)
            self.frames.append(progress.embedding)

    def view(self, color: Any = None, **options: Any) -> View:
        """The recorded steps as the frames of a `View`, whose options these are."""
        if not self.frames:
            raise ValueError("Nothing was recorded: pass this object as an estimator's callback, then fit.")
        return View(self.frames, color, times=self.steps, **options)
