"""What the training rows looked like, in a size that does not depend on their number."""

from dataclasses import dataclass

import torch
from torch import Tensor

from embedkit.affinity.kmeans import group_means
from embedkit.affinity.privacy import off_the_rows
from embedkit.core.modelfile.codec import storable
from embedkit.novelty.calibration import CALIBRATION_ROWS, NoveltyScale
from embedkit.strategies.parametric.networks.codebook import kmeans, shuffled

_MOST_CELLS = 1024
_ROWS_PER_CELL = 8
_PRIOR_ROWS = 10  # a cell's radius leans on the usual one as if that were this many of its rows
_BLEND_NEIGHBORS = 6


def held_out_count(n: int) -> int:
    """Rows that neither the cells nor the input scaling see, so that new rows can be compared with them."""
    return min(CALIBRATION_ROWS, max(1, n // 3))


@storable("training_summary")
@dataclass
class Summary:
    """k-means cells of the training rows. `partial_fit` draws stand-ins for the rows from them."""

    centres: Tensor  # (cells, width)
    radii: Tensor  # (cells,) root mean square distance of a cell's rows
    counts: Tensor  # (cells,) training rows that each stands for
    grain: Tensor  # (width,) how rows scatter about their centres, of length one
    scale: NoveltyScale | None = None  # of the distance to the nearest cell; only format 1 has it

    def check_stored(self) -> None:
        count, width = self.centres.shape
        shapes = self.radii.shape, self.counts.shape, self.grain.shape
        if count == 0 or shapes != ((count,), (count,), (width,)):
            raise ValueError("the summary's arrays do not agree")

    @classmethod
    def fit(cls, points: Tensor, generator: torch.Generator, earlier: "Summary | None" = None) -> "Summary":
        """Summarise shuffled `points`, on top of an `earlier` summary."""
        n, n_held = len(points), held_out_count(len(points))
        members = points[:-n_held]
        wanted = _MOST_CELLS if earlier is None else _MOST_CELLS * n // (n + int(earlier.counts.sum())) + 16
        centres, cells = kmeans(members, max(1, min(wanted, len(members) // _ROWS_PER_CELL)), generator)
        centres = off_the_rows(centres, members, cells)
        scatter = (members - centres[cells]).square()
        counts, variances = torch.bincount(cells).float(), group_means(scatter, cells, len(centres))
        # A cell of one is a stray row, which must not make its like look ordinary.
        kept = counts >= counts.max().clamp(max=2)
        centres, counts, variances = centres[kept], counts[kept], variances[kept]
        squared = variances.sum(dim=1) * counts / (counts - 1).clamp(min=1)
        squared = (counts * squared + _PRIOR_ROWS * squared.median()) / (counts + _PRIOR_ROWS)
        radii = squared.sqrt().clamp(min=1e-6)
        grain = (variances / squared[:, None].clamp(min=1e-12)).mean(dim=0).sqrt()
        parts = [centres, radii, counts * (n / counts.sum())]
        if earlier is not None:
            before = earlier.centres, earlier.radii, earlier.counts
            parts, grain = [torch.cat(pair) for pair in zip(before, parts, strict=True)], earlier.grain
        grain = grain / grain.norm().clamp(min=1e-12)
        return cls(parts[0], parts[1], parts[2], grain)

    def _nearby(self) -> torch.return_types.topk:
        """Each centre's nearest centres, itself first."""
        distances = torch.cdist(self.centres.double(), self.centres.double())
        return distances.topk(min(_BLEND_NEIGHBORS, len(distances)), largest=False)

    def draw(self, n: int, generator: torch.Generator, width: float = 1.0) -> Tensor:
        """Made-up rows that cover the same ground as the training rows, scattered `width` times as far."""
        cells = torch.multinomial(self.counts, n, replacement=True, generator=generator)
        cells = torch.cat([shuffled(len(self.counts), generator), cells])[:n]
        starts, radii = self.centres[cells], self.radii[cells, None]
        near = self._nearby().indices
        # Steps to nearby centres follow the data's own directions, which noise alone would not.
        scatter = torch.empty_like(starts).normal_(generator=generator) * self.grain * radii * 0.7
        for neighbor in near.T[1:]:
            step = self.centres[neighbor[cells]] - starts
            step *= (radii / step.norm(dim=1, keepdim=True).clamp(min=1e-12)).clamp(max=1)
            scatter += step * torch.empty_like(radii).normal_(0, 0.3, generator=generator)
        return starts + width * scatter
