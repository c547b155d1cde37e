"""The one progress channel: a callback, of which the `verbose` bar is just another."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor


@dataclass
class Progress:
    """What a callback is shown. The map and its KL are only computed when they are read, during the call."""

    step: int
    n_steps: int
    get_embedding: Callable[[], Tensor]
    get_kl: Callable[[], float]

    @cached_property
    def embedding(self) -> np.ndarray:
        """A copy of the current map, in the input's row order."""
        return self.get_embedding().detach().cpu().numpy().copy()

    @cached_property
    def kl(self) -> float:
        """The current KL divergence, without exaggeration."""
        return self.get_kl()


Callback = Callable[[Progress], object]
"""Called after every step. A true result stops the run."""


@contextmanager
def reporting(callback: Callback | None, verbose: int, title: str) -> Iterator[Callback | None]:
    """The user's callback, joined by a bar under `verbose`."""
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function of one argument, or None; got {callback!r}.")
    if not verbose:
        yield callback
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, unit="step") as bar:

        def report(progress: Progress) -> object:
            bar.total = progress.n_steps
            if progress.step % max(1, progress.n_steps // 20) == 0 or progress.step == progress.n_steps:
                bar.set_postfix(KL=f"{progress.kl:.3f}", refresh=False)
            bar.update(progress.step - bar.n)
            return callback and callback(progress)

        yield report
