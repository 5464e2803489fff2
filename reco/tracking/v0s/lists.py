"""List the positive and the negative daughters once for each time at which there was a collision.

Only those of one time are paired, so the work grows in proportion to a time frame's length, and not with its square.
A time is known by its first primary vertex.
"""

from numpy import float32, int32

from reco import kernels as rk
from reco.tracking.kalman import Q_OVER_PT
from reco.tracking.physics import PION_MASS
from reco.tracking.v0s.daughters import Daughters, Origins, TimedDaughters, daughter_helix, may_come_at
from reco.tracking.vertex_fit import helix_near
from reco.tracking.vertices import VertexColumns

LISTERS = 4096  # threads that list the daughters of one time and one charge


class ListCuts(rk.Settings):
    min_pt = rk.setting(0.06, "A track that is softer on its first hit is no daughter.", "GeV", limits=(0, 1e4))
    max_distance = rk.setting(
        4.0, "How far the daughters may miss each other, and their sum the collisions.", "sigma", limits=(0, 1e9)
    )
    max_overshoot = rk.setting(
        15.0, "How far beyond a daughter's first hit they may meet, since that hit may be a wrong one.", "mm", limits=(0, 1e4)
    )


class TimeListers(rk.Ranges, rows=Origins):
    """Counts the threads of each time: first those for its positive daughters, and then as many for the negative."""


class DaughterLists(rk.Ranges, rows=rk.Total(TimeListers)):
    """The daughters that each of those threads lists."""


class ListedDaughters(rk.Table, rows=rk.Total(DaughterLists), cleared=False):
    """The daughters by time, charge and row, with all that the cheap tests need."""

    daughter = rk.column(int32, "Its likelier row of the daughters.")
    time = rk.column(int32, "The first primary vertex of the time.")
    impact_chi2 = rk.column(float32, "By how much it misses its primary vertex.")
    moment = rk.column(float32, "Its angular momentum about the beam.", "GeV mm")
    moment_variance = rk.column(float32, "The variance of that.", "GeV² mm²")
    z0 = rk.column(float32, "Its z at the z axis, for this time.", "mm")
    cot = rk.column(float32, "Of its polar angle.")
    z_slack = rk.column(float32, "How far its z may lie from z0 + cot × radius.", "mm")
    reach = rk.column(float32, "The largest radius at which it may have started.", "mm")
    pt = rk.column(float32, "The transverse momentum.", "GeV")
    energy = rk.column(float32, "As a pion.", "GeV")


class TimedOrigins(rk.Group):
    origins: Origins
    listers: TimeListers


class Listing(rk.Group):
    listers: TimeListers
    origins: Origins
    timed: TimedDaughters
    cuts: ListCuts


def note_origin(i: int, t0: float, is_first: bool, vertices: VertexColumns, timed: rk.InOut[TimedOrigins]) -> None:
    """The first primary vertex of each time stands for all the others."""
    origins, listers = timed
    origins.position[i, 0], origins.position[i, 1], origins.position[i, 2] = vertices.x[i], vertices.y[i], vertices.z[i]
    origins.z_error[i] = vertices.z_error[i]
    origins.t0[i] = t0
    listers.count[i] = 2 * LISTERS if is_first else 0


def share_of_lister(i: int, daughters: Daughters) -> range:
    return range(i % LISTERS * len(daughters) // LISTERS, (i % LISTERS + 1) * len(daughters) // LISTERS)


def is_listed_by(i: int, daughter: int, t0: float, listing: Listing) -> bool:
    daughters, times = listing.timed
    q = 1 if i // LISTERS % 2 == 0 else -1
    if not (daughters.is_likelier[daughter] and daughters.ok[daughter] and daughters.q[daughter] == q):
        return False
    return abs(daughters.state[daughter, Q_OVER_PT]) * listing.cuts.min_pt <= 1.0 and may_come_at(t0, daughter, times)


@rk.kernel(over=DaughterLists)
def count_listed_daughters(i: int, listing: Listing, lists: rk.Out[DaughterLists]) -> None:
    """Count the daughters of one charge that may come from a collision at this time."""
    t0 = listing.origins.t0[rk.range_of(i, listing.listers)]
    for daughter in share_of_lister(i, listing.timed.daughters):
        lists.count[i] += is_listed_by(i, daughter, t0, listing)


def list_daughter(daughter: int, time: int, row: int, listing: Listing, listed: rk.InOut[ListedDaughters]) -> None:
    daughters, cuts = listing.timed.daughters, listing.cuts
    helix = daughter_helix(listing.origins.t0[time], daughter, listing.timed)
    perigee = helix_near(0.0, 0.0, helix)
    reach = rk.hypot(helix.x, helix.y) + cuts.max_overshoot
    pt = 1.0 / abs(daughters.state[daughter, Q_OVER_PT])
    # The arc to a radius differs from that radius if the track misses the z axis, and if it bends.
    arc_slack = 2.0 * rk.hypot(perigee.x, perigee.y) + reach * rk.square(helix.curvature * reach) * (1 / 12)
    listed.daughter[row] = daughter
    listed.time[row] = time
    listed.impact_chi2[row] = daughters.impact_chi2[daughter]
    listed.moment[row] = daughters.moment[daughter]
    listed.moment_variance[row] = rk.square(daughters.moment_error[daughter])
    listed.z0[row] = perigee.z
    listed.cot[row] = helix.cot
    listed.z_slack[row] = cuts.max_distance * daughters.z_error[daughter] + abs(helix.cot) * arc_slack
    listed.reach[row] = reach
    listed.pt[row] = pt
    listed.energy[row] = rk.hypot(PION_MASS, pt * rk.hypot(1.0, helix.cot))


@rk.kernel(over=DaughterLists)
def list_daughters(i: int, lists: DaughterLists, listing: Listing, listed: rk.Out[ListedDaughters]) -> None:
    """List them, each with its z for this time."""
    time = rk.range_of(i, listing.listers)
    row = lists.start[i]
    for daughter in share_of_lister(i, listing.timed.daughters):
        if is_listed_by(i, daughter, listing.origins.t0[time], listing):
            list_daughter(daughter, time, row, listing, listed)
            row += 1


LISTING = [rk.Scan(TimeListers), count_listed_daughters, rk.Scan(DaughterLists), list_daughters]
