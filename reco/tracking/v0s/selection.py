"""Keep the best candidate of each pair of tracks."""

import numpy as np

from reco import kernels as rk
from reco.engine.table import Columns
from reco.tracking.v0s.fit import V0Candidates, V0Columns
from reco.tracking.v0s.lists import LISTERS, DaughterLists, TimeListers
from reco.tracking.v0s.meetings import DaughterPairs, key_of


class V0Rows(rk.Ranges, rows=V0Candidates):
    """Counts 1 for each candidate that is kept. Its start is the V0's row."""


class V0s(V0Columns, rows=rk.Total(V0Rows), cleared=False):
    """Decays of K-shorts, lambdas and anti-lambdas, and pairs that look so by chance.

    They are in the order of their times' first vertices, then of their positive daughters, and then of their negative ones.
    As an Awkward array they also have `px`, `py`, `pz` and `pt`, and the Armenteros variables `alpha` and `qt`.
    """

    @classmethod
    def derived(cls, columns: Columns) -> Columns:
        positive, negative = columns["momenta"].transpose(1, 0, 2)
        total = positive + negative
        p2 = np.square(total).sum(axis=1)
        alpha = ((positive - negative) * total).sum(axis=1) / p2  # how unevenly the daughters share the momentum
        qt = np.sqrt(np.square(np.cross(positive, negative)).sum(axis=1) / p2)  # what each has across it
        px, py, pz = total.T.copy()
        return {"px": px, "py": py, "pz": pz, "pt": np.hypot(px, py), "alpha": alpha, "qt": qt}


def total_chi2(i: int, candidates: V0Candidates) -> float:
    return candidates.chi2[i] + candidates.pointing_chi2[i]


def is_best_of_pair(i: int, candidates: V0Candidates, pairs: DaughterPairs, listers: TimeListers, lists: DaughterLists) -> bool:
    """Look the same two daughters up at each time."""
    if not candidates.hypothesis[i]:
        return False
    for first_lister in range(0, len(lists), 2 * LISTERS):
        key = key_of(rk.range_of(first_lister, listers), pairs.positive[i], pairs.negative[i])
        other = rk.lower_bound(pairs.key, key, 0, len(pairs))
        if other < len(pairs) and pairs.key[other] == key and candidates.hypothesis[other]:
            excess = total_chi2(i, candidates) - total_chi2(other, candidates)
            if excess > 0.0 or (excess == 0.0 and other < i):
                return False
    return True


def copy_v0(i: int, row: int, candidates: V0Candidates, v0s: rk.Out[V0s]) -> None:
    v0s.x[row], v0s.y[row], v0s.z[row] = candidates.x[i], candidates.y[i], candidates.z[i]
    v0s.chi2[row] = candidates.chi2[i]
    v0s.distance[row] = candidates.distance[i]
    v0s.mass_k0s[row] = candidates.mass_k0s[i]
    v0s.mass_lambda[row] = candidates.mass_lambda[i]
    v0s.mass_antilambda[row] = candidates.mass_antilambda[i]
    v0s.hypothesis[row] = candidates.hypothesis[i]
    v0s.vertex[row] = candidates.vertex[i]
    v0s.decay_length[row] = candidates.decay_length[i]
    v0s.decay_length_error[row] = candidates.decay_length_error[i]
    v0s.cos_pointing[row] = candidates.cos_pointing[i]
    v0s.pointing_chi2[row] = candidates.pointing_chi2[i]
    for daughter in range(2):
        v0s.daughters[row, daughter] = candidates.daughters[i, daughter]
        for axis in range(3):
            v0s.momenta[row, daughter, axis] = candidates.momenta[i, daughter, axis]
    for axis in range(3):
        for other in range(3):
            v0s.covariance[row, axis, other] = candidates.covariance[i, axis, other]


SELECTION = rk.select(is_best_of_pair, over=V0Candidates, via=V0Rows, into=copy_v0, names=["mark_v0s", "list_v0s"])
