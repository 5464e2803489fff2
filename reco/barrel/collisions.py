"""Give each of the ITS's vertices a time: that of the track whose time has the smallest error.

Among tracks that know their bunch crossing, the highest pT wins. The lower row breaks any tie.
"""

from numpy import float32, int64

from reco import kernels as rk
from reco.barrel.scopes import ItsBeam, ItsVertices
from reco.barrel.tracks import Tracks
from reco.tracking import beam
from reco.tracking.association import NO_BID, bidder, rank
from reco.tracking.vertices import VertexColumns, copy_vertex


class TimeBids(rk.Table, rows=ItsVertices):
    """The best-timed track of each vertex."""

    best_bid = rk.column(int64, "Its negated time error, or its pT if that is 0; and its inverted row.", initial=NO_BID)


class Vertices(VertexColumns, rows=ItsVertices):
    """The collisions, by falling sum of pT²."""

    t0 = rk.column(float32, "The time.", "ns")
    t0_error = rk.column(
        float32, "Its error; 0 if the bunch crossing is known, and -1 if no track is attached.", "ns", initial=-1
    )


class Beam(beam.Beam, rows=1):
    """The beam line, as the ITS was given it or measured it over the whole frame."""


@rk.kernel(over=Tracks)
def offer_times(i: int, tracks: Tracks, bids: rk.Out[TimeBids]) -> None:
    """Each track bids to time its vertex."""
    if tracks.vertex[i] >= 0:
        knows_crossing = tracks.t0_error[i] == 0.0
        quality = tracks.pt[i] if knows_crossing else -tracks.t0_error[i]
        rk.atomic_max(bids.best_bid, tracks.vertex[i], rank(quality, i))


@rk.kernel(over=ItsVertices)
def time_vertices(i: int, found: ItsVertices, bids: TimeBids, tracks: Tracks, vertices: rk.Out[Vertices]) -> None:
    """Copy a vertex, and add the winner's time."""
    copy_vertex(found, i, vertices, i)
    if bids.best_bid[i] != NO_BID:
        winner = bidder(bids.best_bid[i])
        vertices.t0[i] = tracks.t0[winner]
        vertices.t0_error[i] = tracks.t0_error[winner]


@rk.kernel(over=ItsBeam)
def copy_beam(i: int, found: ItsBeam, copy: rk.Out[Beam]) -> None:
    """The barrel's beam is the ITS's."""
    copy.x[i], copy.y[i] = found.x[i], found.y[i]
    copy.slope_x[i], copy.slope_y[i] = found.slope_x[i], found.slope_y[i]
    copy.given[i] = found.given[i]
    copy.measured[i] = found.measured[i]
    copy.n_tracks[i] = found.n_tracks[i]
    copy.width[i] = found.width[i]
    copy.error_scale[i] = found.error_scale[i]
    copy.mean_z[i] = found.mean_z[i]
    for row in range(2):
        for other in range(2):
            copy.covariance[i, row, other] = found.covariance[i, row, other]


COLLISIONS = rk.Processor("collisions", [offer_times, time_vertices, copy_beam], __doc__)
