"""Groups of filtered readings that have empty space between them: the candidates for states."""

from typing import NamedTuple

import numpy as np

from embedkit.affinity import build_index
from embedkit.data.matrices import sample_rows

MOST_GROUPS = 48

_SAMPLE_ROWS = 2000
_PILOT_ROWS = 200
_FAR_ROWS = 300
_FAR = 2  # times the distance from the pilot sample that 99% of all readings are within
_PIECE_ROWS = 30
_FEWEST_ROWS = 5
_LEAST_DISTANCE = 1.2  # in standard deviations of the noise
_SPARE_AXES = 15  # added to the mean of a χ², for the many pairs that are compared
_DOUBT = 12  # a group of this many independent readings is taken to have twice its variance
_WIDEST = 1.5  # times the spread of the better known of two groups, which a broad one must not swallow
_ROWS_PER_AXIS = 3  # that a group's covariance needs
_HORIZON = 1000  # readings, whose drift is added to that covariance
_RIDGE = 0.02
_FLEET = 6  # units; fewer do not show how much units differ anyway
_EDGE = 1.3  # times the separation: so far out lie the last few of a crowd
_MOST_UNITS = 100  # whose spacing is measured
_LIKE_UNITS = 3
_LONG_AGO = 50  # readings
_UNIT_SPACINGS = 2.5
_VISIT = 0.05  # the share of a unit's readings that shows it to have been in a group


class Sample(NamedTuple):
    """The rows that groups are sought among."""

    rows: np.ndarray
    unit: np.ndarray  # numbered from 0
    weight: float  # readings for each sampled one
    drift: np.ndarray  # (axes, axes): the covariance that a level gains from one reading to the next

    @classmethod
    def of(cls, levels: np.ndarray, unit: np.ndarray, drift: np.ndarray) -> "Sample":
        """A random sample would miss a rare state, so rows that lie far from all the usual ones are added."""
        n = len(levels)
        rows = sample_rows(n, _SAMPLE_ROWS)
        if len(rows) < n:
            pilot = build_index(levels[sample_rows(n, _PILOT_ROWS)], exact=True)
            distance = pilot.query(levels, 2).distances[:, -1].numpy()
            far = np.flatnonzero(distance > _FAR * np.quantile(distance, 0.99))
            rows = np.union1d(rows, far[sample_rows(len(far), _FAR_ROWS)])
        return cls(rows, _numbered(unit[rows]), n / len(rows), drift)


def distinct_groups(
    levels: np.ndarray, sample: Sample, separation: float, start: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Some rows, and the group of each.

    The groups in `start`, or else small pieces from Ward's clustering, are joined pair by pair until all
    are `separation` standard deviations apart. The halves of a Gaussian are 2.7 apart, those of a line 3.5.
    """
    from scipy.cluster.hierarchy import fcluster, ward

    points = levels[sample.rows].astype(np.float64)
    if start is None:
        # Cut by size, not by height, or one far-flung fault would take all the pieces.
        tree, size = ward(points), np.clip(len(points) // 10, _FEWEST_ROWS, _PIECE_ROWS)
        pieces = fcluster(tree, size, "monocrit", monocrit=tree[:, 3].copy())
    else:
        pieces = start[sample.rows]
    groups = _Groups(points, _numbered(pieces), sample, separation, _unit_spacing(points, sample))
    label = groups.joined()
    sizes = np.bincount(label)
    largest = np.argsort(-sizes, kind="stable")[:MOST_GROUPS]
    kept = np.isin(label, largest) & (sizes[label] >= min(_FEWEST_ROWS, sizes.max()))
    return sample.rows[kept], _numbered(label[kept])


def _numbered(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_inverse=True)[1]


def _unit_spacing(points: np.ndarray, sample: Sample) -> float:
    """How near a unit usually comes to the few that are most like it, less how near it comes to its past."""
    from scipy.spatial.distance import cdist

    firsts = np.flatnonzero(np.diff(sample.unit, prepend=-1))
    if len(firsts) < _FLEET:
        return 0.0
    units, bounds = sample_rows(len(firsts), _MOST_UNITS), np.append(firsts, len(points))
    closest = np.empty((len(units), len(firsts)))
    for row, unit in enumerate(units):
        own = slice(bounds[unit], bounds[unit + 1])
        table = cdist(points[own], points)
        table[:, own][np.abs(sample.rows[own, None] - sample.rows[own]) < _LONG_AGO] = np.inf
        closest[row] = np.minimum.reduceat(table.min(axis=0), firsts)
    itself = np.arange(len(units)), units
    to_own = np.median(np.nan_to_num(closest[itself], posinf=0))
    closest[itself] = np.inf
    to_others = np.median(np.partition(closest, _LIKE_UNITS - 1)[:, _LIKE_UNITS - 1])
    return float(np.sqrt(max(to_others**2 - to_own**2, 0)))


class _Groups:
    """Groups of points, with their moments and how many points each unit has in them."""

    def __init__(
        self, points: np.ndarray, label: np.ndarray, sample: Sample, separation: float, unit_spacing: float
    ) -> None:
        self.points, self.label, self.sample = points, label, sample
        self.separation, self.unit_spacing = separation, unit_spacing
        count, width = label.max() + 1, points.shape[1]
        self.means, self.covariances = np.empty((count, width)), np.empty((count, width, width))
        self.unit_sizes = np.bincount(sample.unit)
        self.visits = np.empty((count, len(self.unit_sizes)))
        self.sizes, self.n_units, self.purities = np.empty((3, count))
        for group in range(count):
            self._measure(group)

    def joined(self) -> np.ndarray:
        """Each point's group, once no pair is left whose distinctness is below one."""
        alive = np.arange(len(self.means))
        distinctness = np.full((len(alive), len(alive)), np.inf)
        for group in alive[1:]:
            distinctness[group, :group] = distinctness[:group, group] = self._distinctness(
                group, alive[:group]
            )
        while distinctness.min() < 1:
            kept, gone = divmod(int(distinctness.argmin()), len(distinctness))
            self.label[self.label == gone], alive = kept, alive[alive != gone]
            self._measure(kept)
            distinctness[gone] = distinctness[:, gone] = np.inf
            distinctness[kept, alive] = distinctness[alive, kept] = self._distinctness(kept, alive)
        return self.label

    def _measure(self, group: int) -> None:
        own = self.points[self.label == group]
        self.means[group] = own.mean(axis=0)
        centred = own - self.means[group]
        self.covariances[group] = centred.T @ centred / max(len(own) - 1, 1)
        self.visits[group] = np.bincount(
            self.sample.unit[self.label == group], minlength=len(self.unit_sizes)
        )
        self.sizes[group], self.n_units[group] = len(own), np.count_nonzero(self.visits[group])
        self.purities[group] = np.square(self.visits[group] / len(own)).sum()

    def _distinctness(self, group: int, others: np.ndarray) -> np.ndarray:
        gaps = self.means[others] - self.means[group]
        result = self._along(gaps, gaps, group, others)
        # A step in one sensor hides behind another's drift, but not in Fisher's direction.
        least_size = _ROWS_PER_AXIS * gaps.shape[1]
        large = np.flatnonzero(np.minimum(self.sizes[others], self.sizes[group]) >= least_size)
        if large.size:
            scatter = self.covariances[others[large]] + self.covariances[group] + _HORIZON * self.sample.drift
            fisher = np.linalg.solve(scatter + _RIDGE * np.eye(gaps.shape[1]), gaps[large, :, None])[..., 0]
            result[large] = np.maximum(result[large], self._along(fisher, gaps[large], group, others[large]))
        return np.where(others == group, np.inf, result)

    def _along(self, directions: np.ndarray, gaps: np.ndarray, group: int, others: np.ndarray) -> np.ndarray:
        directions = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-30)
        own, own_evidence = self._spread(np.array([group]), directions)
        theirs, their_evidence = self._spread(others, directions)
        better_known = np.where(own_evidence > their_evidence, own, theirs)
        spread = np.minimum((own + theirs) / 2, _WIDEST * better_known)
        # A few units that sit still look tight, but so do any from the edge of a crowd.
        mixtures, in_both = self._company(group, others)
        few, many = np.sort([self.n_units[others], np.full(len(others), self.n_units[group])], axis=0)
        crowd = np.where(self.n_units[group] > self.n_units[others], own, theirs)
        doubt = np.where(in_both | (many < _FLEET), 0, 1 / np.sqrt(few))
        spread += doubt * np.maximum(_EDGE * crowd - spread, 0)
        by_units = np.where(in_both, 0, _UNIT_SPACINGS * self.unit_spacing * mixtures)
        needed = np.max([self.separation * spread, self._by_noise(group, others), by_units], axis=0)
        return np.asarray((gaps * directions).sum(axis=1) / needed)

    def _spread(self, groups: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Standard deviations along the directions, and the independent readings that they rest on.

        A short stretch of a wandering level looks tight only because it has had no time to spread.
        """
        drift = ((directions @ self.sample.drift) * directions).sum(axis=1)
        covariances = self.covariances[groups]
        turned = (
            directions @ covariances[0] if len(groups) == 1 else (directions[:, None] @ covariances)[:, 0]
        )
        variance = np.abs((turned * directions).sum(axis=1)) + drift / 2 + 1e-30
        evidence = self.n_units[groups] + self.sizes[groups] * self.sample.weight * drift / (4 * variance)
        return np.sqrt(variance * (1 + _DOUBT / evidence)), evidence

    def _by_noise(self, group: int, others: np.ndarray) -> np.ndarray:
        """The distance between means that noise explains."""
        inverse_sizes = (1 / self.sizes[others] + 1 / self.sizes[group]) / self.sample.weight
        return np.asarray(np.sqrt(_LEAST_DISTANCE**2 + (self.points.shape[1] + _SPARE_AXES) * inverse_sizes))

    def _company(self, group: int, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How unlike the groups' mixtures of units are, and whether some unit has been in both.

        Such a unit shows that the groups differ by more than their units.
        """
        units = np.flatnonzero(self.visits[group])
        own, theirs = self.visits[group, units], self.visits[others[:, None], units]
        overlap = theirs @ own / (self.sizes[others] * self.sizes[group])
        mixtures = np.sqrt(np.abs(self.purities[others] + self.purities[group] - 2 * overlap))
        return mixtures, (np.minimum(own, theirs) >= _VISIT * self.unit_sizes[units]).any(axis=1)
