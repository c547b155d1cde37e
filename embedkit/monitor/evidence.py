"""From a unit's readings to one score for each, with the columns behind it."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from embedkit.core.kernels import kernel
from embedkit.core.modelfile.codec import storable
from embedkit.monitor.events import MOST_COLUMNS
from embedkit.monitor.units import with_rows
from embedkit.novelty.detector import Detector
from embedkit.novelty.temporal.shifts import ShiftMemory

# A reading's own score is above 1 for one ordinary reading in a hundred, so an alarm asks for more.
_SINGLE_LIMIT = 2.0
_LASTING_LIMIT = 1.2  # for the scores' running mean
_SCORE_WEIGHT = 0.1
_STUCK_SCORE = 2.0  # it does not grow, or a column that is stuck for good would hide a later fault

_OWN_SCORE, _SHIFTS, _STUCK = range(3)
_KIND_OF_TERM = np.array(["unusual", "shift", "shift", "step"], object)


class Evidence(NamedTuple):
    """One entry for each reading. Only those with a score above 1 have the other fields filled in."""

    score: np.ndarray  # 1 at the limit; NaN for a reading that says nothing
    kind: np.ndarray  # as in `Event`
    columns: np.ndarray  # (m, 3) the leading ones, by position; -1 for none
    shares: np.ndarray  # (m, 3) theirs

    @classmethod
    def blank(cls, m: int) -> "Evidence":
        columns, shares = np.full((m, MOST_COLUMNS), -1), np.zeros((m, MOST_COLUMNS))
        return cls(np.full(m, np.nan), np.full(m, "unusual", object), columns, shares)


def fingerprint(detector: Detector) -> str:
    """Equal for detectors under which a unit's memory means the same."""
    shifts = detector.temporal and detector.temporal.shifts
    parts = (shifts.mean, shifts.axes) if shifts else (detector.scale.scores,)
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()


@storable("unit_memory")
@dataclass
class Memory:
    """The traces of each unit's earlier readings, by slot."""

    fingerprint: str
    arrays: list[np.ndarray]  # the scores' running means; then, with a baseline, for stuck columns and shifts

    @classmethod
    def blank(cls, detector: Detector) -> "Memory":
        arrays = [np.zeros(0)]
        if baseline := detector.temporal:
            arrays += [baseline.stuck.blank_memory(0), *baseline.shifts.blank_memory(0)]
        return cls(fingerprint(detector), arrays)

    def suits(self, other: "Memory") -> bool:
        """Whether it can stand in for `other`. Kernels trust the shapes, which may come from a file."""
        layouts = [[(a.shape[1:], a.dtype) for a in memory.arrays] for memory in (self, other)]
        return self.fingerprint == other.fingerprint and layouts[0] == layouts[1]

    def weigh(
        self,
        detector: Detector,
        values: np.ndarray,
        scores: np.ndarray,
        slots: np.ndarray,
        after_pause: np.ndarray,
    ) -> Evidence:
        """Take in float64 readings with their own `scores`, in the given order."""
        self.arrays = [with_rows(array, int(slots.max()) + 1) for array in self.arrays]
        sources = np.zeros((3, len(values)))
        if baseline := detector.temporal:
            followed = detector.followed(values)
            stuck = baseline.stuck.scan(followed, slots, self.arrays[1]) > 1
            if stuck.any():
                sources[_STUCK], followed[stuck] = _STUCK_SCORE * stuck.any(axis=1), np.nan
                values, scores = _without(stuck, values, scores, detector)
            shifts = baseline.shifts.scan(followed, slots, ShiftMemory(*self.arrays[2:]), after_pause)
            sources[_SHIFTS] = shifts.score
        lasting = _running_means(np.minimum(scores, _SINGLE_LIMIT), slots, self.arrays[0])
        sources[_OWN_SCORE] = np.maximum(scores / _SINGLE_LIMIT, lasting / _LASTING_LIMIT)

        evidence = Evidence.blank(len(values))
        evidence.score[:] = sources.max(axis=0)  # NaN for a reading that is all gaps, as its own score is
        above = np.flatnonzero(evidence.score > 1)
        if not above.size or not detector.has_columns:  # precomputed distances have no columns
            return evidence
        source, blame = sources[:, above].argmax(axis=0), np.zeros((len(above), values.shape[1]))
        if baseline and (rows := above[source == _SHIFTS]).size:
            evidence.kind[rows] = _KIND_OF_TERM[shifts.term[rows]]
            found = baseline.shifts.contributions(shifts.term[rows], shifts.vector[rows])
            blame[source == _SHIFTS] = detector.by_input_column(found) * ~np.isnan(values[rows])
        if (rows := above[source == _STUCK]).size:
            evidence.kind[rows], blame[source == _STUCK] = "stuck", detector.by_input_column(stuck[rows])
        # A reading that stands out alone has the cause that `contributions` gives it.
        if (alone := (source == _OWN_SCORE) | ((source == _SHIFTS) & (scores[above] > 1))).any():
            blame[alone] = detector.contributions(values[above[alone]])
        _note_leading(evidence, above, blame)
        return evidence


def _without(
    stuck: np.ndarray, values: np.ndarray, scores: np.ndarray, detector: Detector
) -> tuple[np.ndarray, np.ndarray]:
    """The readings and their scores with stuck columns as gaps, lest those put the blame on the others."""
    if stuck.shape != values.shape:  # they are principal components
        return values, scores
    values, scores, rows = np.where(stuck, np.nan, values), scores.copy(), stuck.any(axis=1)
    scores[rows] = np.nan_to_num(detector.assess(values[rows]).score)
    return values, scores


def _note_leading(evidence: Evidence, rows: np.ndarray, blame: np.ndarray) -> None:
    leading = np.argsort(-blame, axis=1, kind="stable")[:, :MOST_COLUMNS]
    totals = blame.sum(axis=1, keepdims=True)
    shares = np.take_along_axis(blame, leading, axis=1) / np.where(totals > 0, totals, 1)
    evidence.columns[rows, : leading.shape[1]] = np.where(shares > 0, leading, -1)
    evidence.shares[rows, : leading.shape[1]] = shares


@kernel
def _running_means(scores: np.ndarray, slots: np.ndarray, latest: np.ndarray) -> np.ndarray:
    means = np.empty(len(scores))
    for row in range(len(scores)):
        if not np.isnan(scores[row]):
            latest[slots[row]] += _SCORE_WEIGHT * (scores[row] - latest[slots[row]])
        means[row] = latest[slots[row]]
    return means
