"""Join the legs of loopers: particles too soft to leave the chamber, which spiral towards the pads.

Each half turn is found as a leg of its own, and those on the way in look like the opposite charge on the way out. Two legs
belong together if they lie on one circle and one goes on in z where the other leaves off. Bids settle it, as in merging.

A slow kaon or proton comes back on a smaller circle, which touches the first at the point furthest from the beam. That loss of
momentum also tells which leg came first, even if the particle flies towards the central electrode or across it.
"""

from numpy import int64

from reco import kernels as rk
from reco.tpc.detector import Chamber
from reco.tpc.hits import Hits, side_of_hit
from reco.tpc.segment_merging import NO_MATCH, THREADS, Choice, Joins, Offers, accept_offer, better, make_offer
from reco.tpc.segments import BIN_HEIGHT, NEARBY_BINS, SegmentFits, SegmentGrid, Segments, segments_near
from reco.tracking import physics
from reco.tracking.association import rank
from reco.tracking.kalman import COT, Q_OVER_PT

HEIGHT_OFFSETS = (0.0, -3.0 * BIN_HEIGHT, 3.0 * BIN_HEIGHT)


class LooperCuts(rk.Settings):
    max_pt = rk.setting(0.2, "A track with a higher pT leaves the chamber.", "GeV", limits=(0, 1e3))
    max_chi2 = rk.setting(16.0, "The largest sum of the squared differences, each over its tolerance below.", limits=(0, 1e9))
    distance_tolerance = rk.setting(15.0, "For where two legs pass the beam, sideways and in z.", "mm", limits=(1e-3, 1e6))
    angle_tolerance = rk.setting(0.04, "For their direction there, and their cot(theta).", limits=(1e-6, 1e3))
    share_tolerance = rk.setting(0.06, "For their radius and their advance in z, as a share.", limits=(1e-6, 1e3))
    heavy_charge = rk.setting(25.0, "Legs that ionise more may be a slow kaon's or proton's.", "ADC/mm", limits=(0, 1e9))
    loss_tolerance = rk.setting(1e-3, "The share by which their radii may then differ more, for each ADC/mm.", limits=(0, 1))
    min_loss = rk.setting(0.025, "The least share of its radius that such a particle loses between two legs.", limits=(0, 1))


class LegOffers(Offers, rows=Segments):
    """Whom each leg wants to join, and who wants it. A leg's first segment stands for it."""


class LegJoins(Joins, rows=Segments):
    """Each looper's legs as a list, in the order of flight."""


def is_leg(i: int, fits: SegmentFits, joins: Joins, cuts: LooperCuts) -> bool:
    """Whether a segment is the first of a track that is soft enough to loop."""
    return joins.previous[i] < 0 and abs(fits.state[i, Q_OVER_PT]) * cuts.max_pt > 1.0


def radius_of(i: int, fits: SegmentFits, chamber: Chamber) -> float:
    """Positive if the leg turns anticlockwise."""
    return 1.0 / physics.curvature_of(fits.state[i, Q_OVER_PT], chamber.field[0])


def direction_chi2(i: int, j: int, loss: float, fits: SegmentFits, cuts: LooperCuts) -> float:
    """Leg j is fitted as if it flew the other way. So it should pass the beam backwards, and with the opposite cot(theta)."""
    phi_residual = rk.wrap_angle(fits.phi[j] - fits.phi[i] - rk.PI)
    cot_residual = fits.state[j, COT] + fits.state[i, COT]
    return (rk.square(phi_residual) + rk.square(cot_residual)) / rk.square(cuts.angle_tolerance + 0.25 * loss)


def same_circle_chi2(i: int, j: int, pitch: float, fits: SegmentFits, cuts: LooperCuts) -> float:
    """How badly leg j fits as the next after leg i, if the particle keeps its momentum. It should lie higher by the pitch."""
    d0_residual = fits.d0[j] + fits.d0[i]
    height_residual = fits.height[j] - (fits.height[i] + pitch)
    radius_residual = fits.state[j, Q_OVER_PT] / fits.state[i, Q_OVER_PT] + 1.0  # as a share
    chi2 = rk.square(d0_residual / cuts.distance_tolerance)
    chi2 += rk.square(height_residual / (cuts.distance_tolerance + cuts.share_tolerance * pitch))
    chi2 += rk.square(radius_residual / cuts.share_tolerance)
    return chi2 + direction_chi2(i, j, 0.0, fits, cuts)


def smaller_circle_chi2(i: int, j: int, fits: SegmentFits, hits: Hits, chamber: Chamber, cuts: LooperCuts) -> float:
    """How badly leg j fits as the way back of a particle that has slowed since it went out along leg i."""
    radius, next_radius = radius_of(i, fits, chamber), radius_of(j, fits, chamber)
    loss = 1.0 + next_radius / radius
    charge = min(fits.charge[i], fits.charge[j])
    if not (charge > cuts.heavy_charge and cuts.min_loss <= loss < 1.0):
        return NO_MATCH
    side = side_of_hit(fits.inner[i], hits, chamber)
    cot = 0.5 * (fits.state[i, COT] - fits.state[j, COT])
    pitch = side * cot * rk.PI * abs(radius - next_radius)
    rise = fits.height[j] - fits.height[i]
    # Heights turn back at the central electrode. Where it lies is unknown, so any rise up to the whole fall is possible.
    crosses = side_of_hit(fits.inner[j], hits, chamber) != side
    height_residual = max(abs(rise) + pitch, 0.0) if crosses else rise - pitch
    turning_point_residual = fits.d0[i] + fits.d0[j] + 2.0 * (radius + next_radius)

    tolerance = cuts.distance_tolerance + 0.5 * loss * abs(radius)  # the radius also shrinks within each leg
    chi2 = rk.square(turning_point_residual / tolerance)
    chi2 += rk.square(height_residual / (tolerance + cuts.share_tolerance * abs(pitch)))
    chi2 += rk.square(loss / (cuts.share_tolerance + cuts.loss_tolerance * charge))
    return chi2 + direction_chi2(i, j, loss, fits, cuts)


@rk.block_kernel(over=Segments, threads=THREADS)
def match_legs(
    i: int,
    thread: int,
    threads: int,
    fits: SegmentFits,
    joins: Joins,
    grid: SegmentGrid,
    hits: Hits,
    chamber: Chamber,
    cuts: LooperCuts,
    offers: rk.Out[LegOffers],
) -> None:
    """Each leg bids for the next. After a leg on the way out, that passes the beam a turn later; else at the same height."""
    if not is_leg(i, fits, joins, cuts):
        return
    side = side_of_hit(fits.inner[i], hits, chamber)
    cot = fits.state[i, COT]
    pitch = max(side * cot, 0.0) * rk.TWO_PI * abs(radius_of(i, fits, chamber))  # 0 for a leg on the way in
    phi = rk.wrap_angle(fits.phi[i] + rk.PI)
    best = Choice(-1, NO_MATCH, 0.0)
    searches = 3 if fits.charge[i] > cuts.heavy_charge else 1  # a heavy particle's next leg may lie further off
    for k in range(searches * NEARBY_BINS):
        offset = HEIGHT_OFFSETS[k // NEARBY_BINS]
        entries = segments_near(k % NEARBY_BINS, phi, fits.height[i] + pitch + offset, grid.bins)
        for entry in range(entries.start + thread, entries.stop, threads):
            j = grid.binned.segment[entry]
            if not is_leg(j, fits, joins, cuts):
                continue
            chi2 = smaller_circle_chi2(i, j, fits, hits, chamber, cuts)
            is_later = fits.height[j] > fits.height[i] or (pitch == 0.0 and side * fits.state[j, COT] > 0.0)
            if is_later and fits.state[j, COT] * cot < 0.0 and side_of_hit(fits.inner[j], hits, chamber) == side:
                chi2 = min(chi2, same_circle_chi2(i, j, pitch, fits, cuts))
            if chi2 <= cuts.max_chi2:
                best = better(best, Choice(j, chi2, 0.0))
    ranks = rk.shared(THREADS, int64)
    make_offer(i, thread, threads, best, ranks, offers)


def stiffness(i: int, fits: SegmentFits) -> int:
    """It ranks legs by pT, and equals by the lower row."""
    return rank(-abs(fits.state[i, Q_OVER_PT]), i)


@rk.kernel(over=Segments)
def join_legs(i: int, fits: SegmentFits, offers: LegOffers, legs: rk.Out[LegJoins]) -> None:
    """Each leg accepts the best bid for it. If two flat legs choose each other, that with the higher pT came first."""
    chosen = offers.wanted[i]
    leads_a_mutual_pair = chosen >= 0 and offers.wanted[chosen] == i and stiffness(i, fits) > stiffness(chosen, fits)
    if not leads_a_mutual_pair:
        accept_offer(i, offers, legs)


LOOPERS = rk.Processor("loopers", [match_legs, join_legs], __doc__)
