"""From unusual rows to numbered groups: connected components of the pools, where they stand apart."""

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from embedkit.novelty.groups.pooling import Displacements, Pools, lengths

SMALLEST_GROUP = 10
FAR = 1.5  # a score that needs no support from a row's neighbours

_CORE = 1.15  # a group has `SMALLEST_GROUP` rows that score this high
_COHESION = (1.3, 3.0), (0.75, 0.3)  # by a group's mean score, the share of neighbours that must be in it
_MEMBER = 0.5  # that share for a single row
_LEAST_SHARE = 0.35  # of its group's mean score, that a row needs
_GAP_RANK = 4  # a row's usual gap is the distance to this member of its pool
_LINK = 2.0  # rows farther apart than this many of their usual gaps are not linked
_SAME_WAY = 0.7  # nor are rows whose pooled displacements have a lower cosine


def number_groups(
    strength: np.ndarray, pools: Pools, displacements: Displacements, fringe: float
) -> np.ndarray:
    """Number the connected sets of rows above `fringe` that have a core and stand apart; -1 elsewhere."""
    # A small group's pools reach into other groups, across a gap that is wide for both.
    gaps = np.maximum(pools.distances[:, :_GAP_RANK].max(axis=1), displacements.spreads)
    is_near = pools.distances <= _LINK * np.minimum(gaps[:, None], gaps[pools.members])
    unusual = strength > fringe
    labels = _components(unusual[:, None] & unusual[pools.members] & is_near, pools, displacements)

    # The thin edge of a known cluster is unusual too, but its rows have as many neighbours inward.
    inside = ((labels[pools.members] == labels[:, None]) & is_near).sum(axis=1) / is_near.sum(axis=1).clip(1)
    counts = np.bincount(labels)
    mean_strength = np.bincount(labels, strength.clip(max=_COHESION[0][1])) / counts
    is_cohesive = np.bincount(labels, inside) / counts >= np.interp(mean_strength, *_COHESION)
    # Known rows beside a far group score a little for having some of its rows in their pools.
    least = np.minimum(np.bincount(labels, strength) / counts * _LEAST_SHARE, FAR)
    is_member = ((inside >= _MEMBER) & (strength >= least[labels])) | (strength > FAR)
    sizes, cores = np.bincount(labels, is_member), np.bincount(labels, is_member & (strength > _CORE))
    groups = np.flatnonzero(is_cohesive & (cores >= SMALLEST_GROUP))
    numbers, evidence = np.full(len(sizes), -1), np.bincount(labels, strength)
    numbers[groups[np.lexsort((-evidence[groups], -sizes[groups]))]] = np.arange(len(groups))
    return np.where(is_member, numbers[labels], -1)


def _components(is_link: np.ndarray, pools: Pools, displacements: Displacements) -> np.ndarray:
    """Connect rows to those members of their pools that are linked and are displaced the same way."""
    headings = pools.mean(displacements.vectors)
    headings /= np.maximum(lengths(headings), 1e-30)[:, None]
    for slot, members in enumerate(pools.members.T):
        rows = np.flatnonzero(is_link[:, slot])
        is_link[rows, slot] = np.einsum("ij,ij->i", headings[rows], headings[members[rows]]) > _SAME_WAY
    ends, m = (np.nonzero(is_link)[0], pools.members[is_link]), len(is_link)
    links = scipy.sparse.coo_array((np.ones(len(ends[0]), bool), ends), (m, m))
    return np.asarray(connected_components(links, directed=False)[1])
