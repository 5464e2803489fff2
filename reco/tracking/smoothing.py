"""Judge each hit by all the others on its track, and drop the worst if it is an outlier.

It is a two-filter smoother. One filter runs outwards and one inwards. At each hit the two predictions are independent,
and neither has seen that hit, so their weighted mean is the best estimate that does not depend on it.
"""

from numpy import float32

from reco import kernels as rk
from reco.engine.kernel import kernel
from reco.engine.primitives import local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Settings, Table, column, setting
from reco.parallel.maths import is_finite, sin_cos, square, wrap_angle
from reco.tracking.association import TrackHits, TrackLists
from reco.tracking.filtering import Tracker, first_guess, predict
from reco.tracking.hits import Hits, Taken
from reco.tracking.kalman import COT, INWARDS, OUTWARDS, PHI, STATE_SIZE, D, Z, hit_covariance, update_with_hit
from reco.tracking.merging import LISTING
from reco.tracking.propagation import FieldMap, Medium, Tubes


class OutlierCuts(Settings):
    max_outlier_chi2 = setting(30.0, "A hit that lies further from the rest of its track is an outlier.", limits=(0, 1e9))
    min_hits = setting(6, "A shorter track cannot tell which of its hits is wrong, and keeps all.", limits=(4, 1000))


class OutwardStates(Table, rows=TrackHits):
    """What the hits further in predict at each of a track's hits."""

    state = column(float32, "With the pivot on the hit: d, z, phi, cot(theta) and q/pt.", shape=(5,))
    covariance = column(float32, "Of the state.", shape=(5, 5))


class Residuals(Table, rows=Hits):
    """Each hit against the other hits of its track, before outliers are dropped. Zeros for a hit on no track."""

    d = column(float32, "How far the hit lies to the left of the track.", "mm")
    z = column(float32, "How far it lies above.", "mm")
    sigma_d = column(float32, "The error of d, from the hit and the track.", "mm")
    sigma_z = column(float32, "The error of z.", "mm")
    chi2 = column(float32, "Of both, with two degrees of freedom.")


@kernel(over=TrackLists)
def filter_outwards(
    i: int, lists: TrackLists, listed: TrackHits, hits: Hits, field: FieldMap, tubes: Tubes, kept: Out[OutwardStates]
) -> None:
    """The first filter. It keeps its prediction at each hit."""
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    first, last = lists.start[i], lists.start[i] + lists.count[i] - 1
    if first_guess(hits, listed.hit, first, last, OUTWARDS, state, covariance):
        for k in range(first + 1, last + 1):
            predict(Tracker(hits, Medium(field, tubes)), listed.hit, k, last, OUTWARDS, state, covariance)
            for row in range(5):
                kept.state[k, row] = state[row]
                for other in range(5):
                    kept.covariance[k, row, other] = covariance[row, other]
            update_with_hit(hits, listed.hit[k], state, covariance)


def combined(
    k: int, kept: OutwardStates, state: rk.Array[float32], covariance: rk.Array[float32]
) -> tuple[float, float, float, float, float]:
    """The weighted mean of both predictions: D, Z and their covariance.

    With S = A + B = L Lᵀ, the mean is a + A S⁻¹ (b - a) and its covariance A S⁻¹ B. Each factor is divided by L.
    """
    lower, parts = local((5, 5), float32), local((5, 5), float32)  # the parts: A's two rows, B's two rows, and b - a
    for row in range(5):
        for other in range(row + 1):
            total = covariance[row, other] + kept.covariance[k, row, other]
            for before in range(other):
                total -= lower[row, before] * lower[other, before]
            lower[row, other] = sqrt(total) if other == row else total / lower[other, other]
        gap = kept.state[k, row] - state[row]
        parts[0, row], parts[1, row], parts[4, row] = (
            covariance[D, row],
            covariance[Z, row],
            wrap_angle(gap) if row == PHI else gap,
        )
        parts[2, row], parts[3, row] = kept.covariance[k, D, row], kept.covariance[k, Z, row]
        for part in range(5):
            for before in range(row):
                parts[part, row] -= lower[row, before] * parts[part, before]
            parts[part, row] /= lower[row, row]
    d, z, c_dd, c_dz, c_zz = state[D], state[Z], 0.0, 0.0, 0.0
    for row in range(5):
        d, z = d + parts[0, row] * parts[4, row], z + parts[1, row] * parts[4, row]
        c_dd, c_dz = c_dd + parts[0, row] * parts[2, row], c_dz + parts[0, row] * parts[3, row]
        c_zz += parts[1, row] * parts[3, row]
    return d, z, c_dd, c_dz, c_zz


def write_residual(
    hit: int, estimate: tuple[float, ...], state: rk.Array[float32], hits: Hits, residuals: Out[Residuals]
) -> None:
    d, z, c_dd, c_dz, c_zz = estimate
    sin, cos = sin_cos(state[PHI])
    v_dd, v_dz, v_zz = hit_covariance(hits, hit, sin, cos, state[COT])
    s_dd, s_dz, s_zz = c_dd + v_dd, c_dz + v_dz, c_zz + v_zz
    chi2 = (s_zz * square(d) - 2.0 * s_dz * d * z + s_dd * square(z)) / (s_dd * s_zz - square(s_dz))
    if is_finite(chi2 + s_dd + s_zz) and min(chi2, s_dd, s_zz) >= 0.0:
        residuals.d[hit], residuals.z[hit], residuals.chi2[hit] = -d, -z, chi2
        residuals.sigma_d[hit], residuals.sigma_z[hit] = sqrt(s_dd), sqrt(s_zz)


@kernel(over=TrackLists)
def smooth_tracks(
    i: int,
    lists: TrackLists,
    listed: TrackHits,
    hits: Hits,
    field: FieldMap,
    tubes: Tubes,
    kept: OutwardStates,
    residuals: Out[Residuals],
) -> None:
    """The second filter, which meets the first at each hit. At either end of the track only one of them has a say."""
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    first, last = lists.start[i], lists.start[i] + lists.count[i] - 1
    if not first_guess(hits, listed.hit, first, last, INWARDS, state, covariance):
        return
    c = kept.covariance
    estimate = kept.state[last, D], kept.state[last, Z], c[last, D, D], c[last, D, Z], c[last, Z, Z]
    write_residual(listed.hit[last], estimate, state, hits, residuals)
    for k in range(last - 1, first - 1, -1):
        predict(Tracker(hits, Medium(field, tubes)), listed.hit, k, last, INWARDS, state, covariance)
        alone = state[D], state[Z], covariance[D, D], covariance[D, Z], covariance[Z, Z]
        write_residual(listed.hit[k], combined(k, kept, state, covariance) if k > first else alone, state, hits, residuals)
        update_with_hit(hits, listed.hit[k], state, covariance)


@kernel(over=TrackLists)
def drop_outliers(
    i: int, lists: TrackLists, listed: TrackHits, residuals: Residuals, cuts: OutlierCuts, taken: InOut[Taken]
) -> None:
    """One wrong hit makes its neighbours look bad too, so only the worst goes: of equals, the innermost."""
    first, end = lists.start[i], lists.start[i] + lists.count[i]
    worst = first
    for k in range(first, end):
        worst = k if residuals.chi2[listed.hit[k]] > residuals.chi2[listed.hit[worst]] else worst
    outlier = listed.hit[worst]
    if lists.count[i] < cuts.min_hits or residuals.chi2[outlier] <= cuts.max_outlier_chi2:
        return
    if worst > first:
        taken.next[listed.hit[worst - 1]] = taken.next[outlier]
    else:
        for k in range(first + 1, end):
            taken.first[listed.hit[k]] = listed.hit[first + 1]
    taken.first[outlier], taken.next[outlier] = -1, -1


SMOOTHING = Processor("smoothing", [filter_outwards, smooth_tracks, drop_outliers, *LISTING], __doc__)
