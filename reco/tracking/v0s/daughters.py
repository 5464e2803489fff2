"""What the search for V0s starts from, whatever the detector: the tracks that may be daughters, and the collisions."""

from numpy import float32, int8, int32

from reco import kernels as rk
from reco.tracking.beam import Beam, beam_at
from reco.tracking.filtering import LoneHitCuts
from reco.tracking.fit import Helices
from reco.tracking.kalman import COT, INWARDS, Q_OVER_PT, D, Z, inverse_sin2_theta
from reco.tracking.physics import PION_MASS, PROTON_MASS, curvature_of
from reco.tracking.propagation import Helix, Medium, Point, field_at, helix_at, propagate
from reco.tracking.states import PivotStates, store_with_pivot
from reco.tracking.vertices import VertexColumns

AS_PION, AS_PROTON, FITS = range(3)  # a daughter's rows
DAUGHTER_MASSES = (PION_MASS, PROTON_MASS)
UNATTACHED_CHI2 = 10.0  # for having no primary vertex, where a primary would have one


class DaughterCuts(LoneHitCuts):
    min_track_chi2 = rk.setting(0.0, "A track that misses its primary vertex by less is no daughter.", limits=(0, 1e9))


class DaughterRows(rk.Ranges):
    """Counts 2 for each track that may be a daughter."""

    impact_chi2 = rk.column(float32, "By how much the track misses its primary vertex, sideways and in z.")


class Daughters(PivotStates, rows=rk.Total(DaughterRows)):
    """Each of those tracks on its first hit: in an even row as a pion, and in the next as a proton."""

    track = rk.column(int32, "A row of the tracks.")
    is_likelier = rk.column(int8, "1 in the one of its two rows that the search for pairs uses.")
    q = rk.column(int8, "The charge.", "e")
    helix = rk.column(float32, "The state as x, y, z, phi, sin(phi), cos(phi), cot(theta) and the curvature.", shape=(8,))
    impact_chi2 = rk.column(float32, "By how much the track misses its primary vertex.")
    moment = rk.column(float32, "Its angular momentum about the beam, with the field's share.", "GeV mm")
    moment_error = rk.column(float32, "Its error.", "GeV mm")
    z_error = rk.column(float32, "The error of z at the beam.", "mm")
    impact_error = rk.column(float32, "That of its position there, across the track.", "mm")


class DaughterTimes(rk.Table, rows=Daughters):
    """When each daughter's collision may have been. All is 0 in a detector without time."""

    t0_min = rk.column(float32, "The earliest.", "ns")
    t0_max = rk.column(float32, "The latest.", "ns")
    t0 = rk.column(float32, "The time for which its z holds.", "ns")
    drift = rk.column(float32, "How far it rises for a later collision.", "mm/ns")


class Origins(rk.Table):
    """The primary vertices, from which V0s may come."""

    position = rk.column(float32, "Its x, y and z.", "mm", shape=(3,))
    z_error = rk.column(float32, "The error of z.", "mm")
    t0 = rk.column(float32, "Its time, or 0 in a detector without time.", "ns")


class TimedDaughters(rk.Group):
    daughters: Daughters
    times: DaughterTimes


def impact_chi2(track: int, needs_vertex: bool, tracks: Helices, vertices: VertexColumns, beam: Beam) -> float:
    """By how much a track misses the beam sideways, and its primary vertex in z."""
    sin, cos = rk.sin_cos(tracks.phi[track])
    x, y = beam_at(tracks.z0[track], beam)
    scale = rk.square(beam.error_scale[0])
    var_d = scale * tracks.covariance[track, D, D] + rk.square(beam.width[0])
    chi2 = rk.square(tracks.d0[track] + x * sin - y * cos) / var_d
    vertex = tracks.vertex[track]
    if vertex < 0:
        return chi2 + UNATTACHED_CHI2 if needs_vertex else chi2
    dz = tracks.z0[track] + (x * cos + y * sin) * rk.sinh(tracks.eta[track]) - vertices.z[vertex]
    return chi2 + rk.square(dz) / (scale * tracks.covariance[track, Z, Z] + vertices.cov_zz[vertex])


def count_rows(i: int, chi2: float, tracks: Helices, cuts: DaughterCuts, rows: rk.InOut[DaughterRows]) -> None:
    if tracks.ok[i] and chi2 >= cuts.min_track_chi2:
        rows.impact_chi2[i] = chi2
        rows.count[i] = FITS


def start_daughter(i: int, likeliest_mass: float, rows: DaughterRows, tracks: Helices, daughters: rk.InOut[Daughters]) -> None:
    track = rk.range_of(i, rows)
    daughters.track[i] = track
    daughters.is_likelier[i] = (i % FITS == AS_PROTON) == (likeliest_mass == PROTON_MASS)
    daughters.q[i] = tracks.q[track]
    daughters.impact_chi2[i] = rows.impact_chi2[track]


def store_daughter(
    i: int,
    pivot: Point,
    beam: Beam,
    medium: Medium,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
    daughters: rk.InOut[Daughters],
) -> None:
    """Store the state on the first hit. Then propagate it on, and note how it passes the beam.

    In a solenoid a track keeps its angular momentum about the beam, if the field's share q B r² / 2 is counted too.
    """
    store_with_pivot(pivot, state, covariance, i, daughters)
    for k, value in enumerate(helix_at(pivot, state)):
        daughters.helix[i, k] = value

    z = pivot.z - state[COT] * rk.hypot(pivot.x, pivot.y)
    x, y = beam_at(z, beam)
    field = field_at(z, medium.field)
    propagate(pivot, Point(x, y, z, field), INWARDS, medium, state, covariance, DAUGHTER_MASSES[i % FITS])
    pt = 1.0 / abs(state[Q_OVER_PT])
    bending = curvature_of(state[Q_OVER_PT], field) * state[D]
    var_d = covariance[D, D] + rk.square(beam.width[0])
    var_from_pt = covariance[Q_OVER_PT, Q_OVER_PT] * rk.square(pt * state[D])
    daughters.moment[i] = -pt * state[D] * (1.0 + 0.5 * bending)
    daughters.moment_error[i] = pt * rk.sqrt(var_d * rk.square(1.0 + bending) + var_from_pt)
    daughters.z_error[i] = rk.sqrt(covariance[Z, Z])
    daughters.impact_error[i] = rk.sqrt(var_d + covariance[Z, Z] / inverse_sin2_theta(state))


def may_come_at(t0: float, daughter: int, times: DaughterTimes) -> bool:
    return times.t0_min[daughter] <= t0 <= times.t0_max[daughter]


def rise_at(t0: float, daughter: int, times: DaughterTimes) -> float:
    """A track that only a TPC saw lies at another z for each time of its collision."""
    return times.drift[daughter] * (t0 - times.t0[daughter])


def daughter_helix(t0: float, i: int, timed: TimedDaughters) -> Helix:
    helix = timed.daughters.helix
    z = helix[i, 2] + rise_at(t0, i, timed.times)
    return Helix(helix[i, 0], helix[i, 1], z, helix[i, 3], helix[i, 4], helix[i, 5], helix[i, 6], helix[i, 7])
