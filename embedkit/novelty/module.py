"""A detector in tensor operations, for export. It fills no gaps: a row with one scores NaN."""

from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from embedkit.data.matrices import ROUNDING
from embedkit.data.modules import Affine, Directions
from embedkit.data.preprocessing import InputSpace
from embedkit.novelty.calibration import NoveltyScale, ViewLimit
from embedkit.novelty.detector import Detector
from embedkit.novelty.profile import LEFT_OUT_ROUNDING, MOVED_SCORE, Profile
from embedkit.novelty.views.patches import Patches

_LARGEST = 1e15  # as for features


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


class _ProfileModule(_Arrays):
    def __init__(self, profile: Profile) -> None:
        assert profile.frame is not None
        whitening, constants = profile.whitening, profile.constants
        self.has_constants = constants is not None and len(constants.columns) > 0
        super().__init__(
            damping=profile.damping,
            axes=profile.frame.axes,
            rotation=whitening and whitening.damped_rotation,
            columns=constants and constants.columns,
            constants=constants and constants.values,
        )
        self.rounding, self.is_damped = constants.rounding if constants else 0.0, profile.damping is not None
        self.is_reduced, self.has_axes = profile.is_reduced, profile.frame.axes is not None
        self.directions = Directions(profile.angular == "correlation") if profile.angular else nn.Identity()
        self.frame = Affine(InputSpace(0, None, profile.frame.shift, profile.frame.factor))
        self.standardise = Affine(whitening.frame) if whitening and not self.is_reduced else nn.Identity()
        self.patches = _PatchesModule(profile.patches) if profile.patches else nn.Identity()
        self.limits = nn.ModuleDict({name: _LimitModule(limit) for name, limit in profile.limits.items()})

    def forward(self, values: Tensor) -> Tensor:
        rows = self.directions(values.double())
        points, found = self.frame(rows).clamp(-_LARGEST, _LARGEST), {}
        features = points @ self["axes"] if self.has_axes else points
        if self.has_axes:
            lengths = _squared(points)
            left_out = (lengths - _squared(features)).clamp(min=0)
            points = torch.cat([features, left_out.sqrt()[:, None]], dim=1)
            found["residual"] = (left_out - LEFT_OUT_ROUNDING * lengths).clamp(min=0).sqrt()
        found["local"] = self.patches(points @ self["damping"] if self.is_damped else points)
        if "linear" in self.limits:
            standardised = features if self.is_reduced else self.standardise(rows).clamp(-_LARGEST, _LARGEST)
            found["linear"] = _squared(standardised @ self["rotation"]).sqrt()
        scores = [limit(found[name]) for name, limit in self.limits.items()]
        if self.has_constants:
            rounding = max(self.rounding, ROUNDING[values.dtype.itemsize])
            changes = (values.double()[:, self["columns"]] - self["constants"]).abs()
            scores.append(MOVED_SCORE * (changes > rounding * self["constants"].abs()).double().sum(dim=1))
        return reduce(torch.maximum, scores)


class _PatchesModule(_Arrays):
    def __init__(self, patches: Patches) -> None:
        centres, variances = patches.centres.astype(np.float64), patches.variances.astype(np.float64)
        super().__init__(centres=centres, axes=patches.axes, variances=variances, weights=patches.weights)
        self.n_blended = patches.n_blended

    def forward(self, points: Tensor) -> Tensor:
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
        super().__init__(lines=(*limit.lines(), limit.limit))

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
