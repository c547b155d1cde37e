"""A detector in tensor operations, for export. It fills no gaps: a row with one scores NaN."""

from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from embedkit.data.matrices import LARGEST_FEATURE, ROUNDING
from embedkit.data.modules import Affine, Directions
from embedkit.data.preprocessing import InputSpace
from embedkit.novelty.calibration import NoveltyScale, ViewLimit
from embedkit.novelty.detector import Detector
from embedkit.novelty.profile import MOVED_SCORE, SMALLEST_RESIDUAL, Profile
from embedkit.novelty.views.constants import ConstantColumns
from embedkit.novelty.views.local import LocalView
from embedkit.novelty.views.whitening import Whitening


class DetectorModule(nn.Module):
    """Raw rows to the float32 results of `Detector.assess`."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.front = Affine(detector.space or InputSpace(0))
        self.rounds_inputs = detector.space is not None and detector.space.shift is not None
        self.profiles = nn.ModuleList(map(_ProfileModule, detector.profiles))
        self.scale = _ScaleModule(detector.scale)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.front(rows).float() if self.rounds_inputs else rows
        scores = reduce(torch.minimum, (profile(inputs) for profile in self.profiles))
        gaps = (rows.double() * 0).sum(dim=1)  # NaN or zero
        score, novelty = self.scale(scores)
        return (score + gaps).float(), (novelty + gaps).float()


class _Arrays(nn.Module):
    """Keeps arrays as buffers. Numbers are kept so too, since the exporter would round them to float32."""

    def __init__(self, **arrays: np.ndarray | float | tuple[float, ...] | None) -> None:
        super().__init__()
        for name, array in arrays.items():
            self.register_buffer(
                name, None if array is None else torch.from_numpy(np.array(array, order="C"))
            )

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(name)


class _ProfileModule(nn.Module):
    def __init__(self, profile: Profile) -> None:
        super().__init__()
        whitening, constants = profile.whitening, profile.constants
        self.directions = Directions(profile.angular == "correlation") if profile.angular else nn.Identity()
        self.frames = nn.ModuleDict({name: _Frame(view.frame) for name, view in profile.local_views.items()})
        self.views = nn.ModuleDict({name: _PatchesModule(view) for name, view in profile.local_views.items()})
        self.reducing_view = profile.reducing_view
        self.linear = whitening and _LinearModule(whitening)
        self.constants = _ConstantsModule(constants) if constants and len(constants.columns) else None
        self.limits = nn.ModuleDict({name: _LimitModule(limit) for name, limit in profile.limits.items()})

    def forward(self, values: Tensor) -> Tensor:
        rows = self.directions(values.double())
        points = {name: frame(rows) for name, frame in self.frames.items()}
        found = {name: view(points[name]) for name, view in self.views.items()}
        components = points.get(self.reducing_view or "")
        if components is not None:
            found["residual"] = (components[:, -1] - SMALLEST_RESIDUAL).clamp(min=0)
        if self.linear:
            found["linear"] = self.linear(rows, components)
        scores = [limit(found[name]) for name, limit in self.limits.items()]
        return reduce(torch.maximum, [*scores, self.constants(values)] if self.constants else scores)


class _Frame(_Arrays):
    """`InputSpace.points`."""

    def __init__(self, frame: InputSpace) -> None:
        super().__init__(axes=frame.axes)
        self.scale, self.reduces = Affine(replace(frame, axes=None)), frame.axes is not None

    def forward(self, rows: Tensor) -> Tensor:
        scaled = self.scale(rows).clamp(-LARGEST_FEATURE, LARGEST_FEATURE)
        if not self.reduces:
            return scaled
        features = scaled @ self["axes"]
        return torch.cat(
            [features, (_squared(scaled) - _squared(features)).clamp(min=0).sqrt()[:, None]], dim=1
        )


class _LinearModule(_Arrays):
    def __init__(self, whitening: Whitening) -> None:
        super().__init__(rotation=whitening.damped_rotation)
        self.frame = None if whitening.is_reduced else _Frame(whitening.frame)

    def forward(self, rows: Tensor, components: Tensor) -> Tensor:
        return _squared((self.frame(rows) if self.frame else components[:, :-1]) @ self["rotation"]).sqrt()


class _ConstantsModule(_Arrays):
    def __init__(self, constants: ConstantColumns) -> None:
        super().__init__(columns=constants.columns, constants=constants.values)
        self.rounding = constants.rounding

    def forward(self, values: Tensor) -> Tensor:
        rounding = max(self.rounding, ROUNDING[values.dtype.itemsize])
        changes = (values.double()[:, self["columns"]] - self["constants"]).abs()
        return MOVED_SCORE * (changes > rounding * self["constants"].abs()).double().sum(dim=1)


class _PatchesModule(_Arrays):
    def __init__(self, view: LocalView) -> None:
        patches = view.patches
        centres, variances = patches.centres.astype(np.float64), patches.variances.astype(np.float64)
        super().__init__(
            damping=view.damping,
            centres=centres,
            axes=patches.axes,
            variances=variances,
            weights=patches.weights,
        )
        self.n_blended, self.is_damped = patches.n_blended, view.damping is not None

    def forward(self, points: Tensor) -> Tensor:
        points = points @ self["damping"] if self.is_damped else points
        closeness = points @ self["centres"].T - _squared(self["centres"]) / 2
        near = closeness.topk(self.n_blended, dim=1).indices
        steps, variances = points[:, None] - self["centres"][near], self["variances"][near]
        along = (steps.float()[:, :, None] @ self["axes"][near])[:, :, 0].double()
        elsewhere = (_squared(steps) - _squared(along)).clamp(min=0)
        costs = (along * along / variances[:, :, :-1]).sum(dim=2) + elsewhere / variances[:, :, -1]
        costs = (costs * self["weights"][near]).clamp(min=1e-30)
        least = costs.amin(dim=1)
        return (least / ((least[:, None] / costs) ** 4).sum(dim=1) ** 0.25).sqrt()


class _LimitModule(_Arrays):
    def __init__(self, limit: ViewLimit) -> None:
        super().__init__(lines=(*limit.lines, limit.limit))

    def forward(self, distances: Tensor) -> Tensor:
        gentle, steep, intercept, limit = self["lines"].unbind()
        return torch.maximum(gentle * distances, steep * distances + intercept).minimum(distances / limit)


class _ScaleModule(_Arrays):
    def __init__(self, scale: NoveltyScale) -> None:
        knots, shares = scale.curve
        super().__init__(knots=knots, shares=shares, limit=scale.limit)

    def forward(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        knots, shares, last = self["knots"], self["shares"], len(self["knots"]) - 1
        below = torch.zeros_like(scores, dtype=torch.int64)
        for bit in reversed(range(last.bit_length())):  # ONNX has no searchsorted
            further = (below + (1 << bit)).clamp(max=last - 1)
            below = torch.where(knots[further] <= scores, further, below)
        between = (scores - knots[below]) / (knots[below + 1] - knots[below]).clamp(min=1e-30)
        ranks = shares[below] + between.clamp(0, 1) * (shares[below + 1] - shares[below])
        closed = 1 - (knots[last] / scores.maximum(knots[last])) ** 4
        return (scores / self["limit"]).clamp(max=1e38), ranks + (1 - shares[last]) * closed


def _squared(rows: Tensor) -> Tensor:
    return (rows * rows).sum(dim=-1)
