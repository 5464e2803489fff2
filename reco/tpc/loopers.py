"""Join the legs of loopers: particles too soft to leave the chamber, which spiral towards the pads.

Each half turn is found as a leg of its own, and those on the way in look like the opposite charge on the way out. Two legs
belong together if they lie on one circle and one goes on in z where the other leaves off. Bids settle it, as in merging.
"""

from reco.engine.kernel import kernel
from reco.engine.steps import Processor
from reco.engine.table import Out, Settings, setting
from reco.parallel.maths import PI, TWO_PI, square, wrap_angle
from reco.tpc.detector import Chamber, side_of
from reco.tpc.hits import Hits
from reco.tpc.merging import NO_MATCH, Choice, Joins, Offers, accept_offer, better, make_offer
from reco.tpc.segments import BinnedSegments, SegmentBins, SegmentFits, Segments, bin_near
from reco.tracking.kalman import COT, Q_OVER_PT
from reco.tracking.physics import curvature


class LooperCuts(Settings):
    max_pt = setting(0.19, "A stiffer track leaves the chamber.", "GeV", limits=(0, 1e3))
    max_chi2 = setting(16.0, "The largest sum of the squared differences below, each in units of its tolerance.", limits=(0, 1e9))
    distance_tolerance = setting(15.0, "For where two legs pass the beam, sideways and in z.", "mm", limits=(1e-3, 1e6))
    angle_tolerance = setting(0.04, "For their direction there, and their cot(theta).", limits=(1e-6, 1e3))
    share_tolerance = setting(0.06, "For their radius and their advance in z, as a share.", limits=(1e-6, 1e3))


class LegOffers(Offers, rows=Segments):
    """Whom each leg wants to join, and who wants it. A leg's first segment stands for it."""


class LegJoins(Joins, rows=Segments):
    """Each looper's legs as a list, away from the central electrode."""


def is_leg(i: int, fits: SegmentFits, joins: Joins, cuts: LooperCuts) -> bool:
    return joins.previous[i] < 0 and abs(fits.state[i, Q_OVER_PT]) * cuts.max_pt > 1.0


@kernel(over=Segments)
def match_legs(
    i: int,
    fits: SegmentFits,
    joins: Joins,
    bins: SegmentBins,
    binned: BinnedSegments,
    hits: Hits,
    chamber: Chamber,
    cuts: LooperCuts,
    offers: Out[LegOffers],
) -> None:
    """A leg that goes out is followed by one that passes the beam a turn later. One that comes in shares that place."""
    if not is_leg(i, fits, joins, cuts):
        return
    side, q_over_pt, cot = side_of(hits.pad_row[fits.inner[i]], chamber), fits.state[i, Q_OVER_PT], fits.state[i, COT]
    pitch = max(side * cot, 0.0) * TWO_PI / abs(curvature(q_over_pt, chamber.field[0]))
    phi, height, best = wrap_angle(fits.phi[i] + PI), fits.height[i] + pitch, Choice(-1, NO_MATCH, 0.0)
    for k in range(9):
        near = bin_near(k, phi, height, bins)
        for place in range(bins.start[near], bins.start[near] + bins.count[near]):
            j = binned.segment[place]
            later = fits.height[j] > fits.height[i] or (pitch == 0.0 and side * fits.state[j, COT] > 0.0)
            if later and is_leg(j, fits, joins, cuts) and side_of(hits.pad_row[fits.inner[j]], chamber) == side:
                chi2 = square((fits.d0[j] + fits.d0[i]) / cuts.distance_tolerance)
                chi2 += square((fits.height[j] - height) / (cuts.distance_tolerance + cuts.share_tolerance * pitch))
                chi2 += (square(wrap_angle(fits.phi[j] - phi)) + square(fits.state[j, COT] + cot)) / square(cuts.angle_tolerance)
                chi2 += square((fits.state[j, Q_OVER_PT] / q_over_pt + 1.0) / cuts.share_tolerance)
                if chi2 <= cuts.max_chi2 and fits.state[j, COT] * cot < 0.0:
                    best = better(best, Choice(j, chi2, 0.0))
    make_offer(i, best, offers)


@kernel(over=Segments)
def join_legs(i: int, offers: LegOffers, legs: Out[LegJoins]) -> None:
    """Each leg accepts the best bid for it. Two flat legs may choose each other: then only the lower row comes first."""
    other = offers.wanted[i]
    if not (other > i and offers.wanted[other] == i):
        accept_offer(i, offers, legs)


LOOPERS = Processor("loopers", [match_legs, join_legs], __doc__)
