"""The tracks from which vertices are found: those that come from the beam and have a precise z, sorted by that z.

If the tracks come in time slices, each slice has bins of its own, so that no vertex mixes two.
"""

from collections.abc import Callable

from numpy import float32, int32

from reco import kernels as rk
from reco.tracking.beam import Beam, BeamImpacts, distance_to_beam, has_impact
from reco.tracking.fit import Tracks

Z_BINS = 4096  # in each time slice
BIN_WIDTH = 0.2  # mm; the bins at either end also take all that lies beyond
LEAST_VARIANCE = 1e-6  # mm², which keeps the vertices' sums within an int64
BACKGROUND_REACH = 5.0  # mm to either side, over which the tracks are counted for their density
DISPLACED_ODDS = 0.3  # the odds that a track is no primary grow by this times the square of its d0's chi-square


class TrackSelection(rk.Settings):
    max_z_error = rk.setting(0.45, "A track with a larger error of z takes no part in the fit.", "mm", limits=(0, 1e3))
    max_d0 = rk.setting(4.0, "Nor does one that misses the beam by more.", "sigma", limits=(0, 1e3))
    max_pt = rk.setting(50.0, "A higher pT is uncertain, and counts as this in the sum of pT².", "GeV", limits=(0, 1e4))
    background_share = rk.setting(0.03, "The share of the others that belong to no vertex.", limits=(1e-6, 1))


class TrackSlices(rk.Table, rows=Tracks):
    """When each track was read out."""

    time_slice = rk.column(int32, "Its time slice; 0 without any.")


class ZBins(rk.Ranges, rows=Z_BINS):
    """Bins along the beam, and the precise tracks in each."""


class TrackTickets(rk.Tickets, cleared=False, unordered=True):
    """Each track's bin, and its place in the order of arrival there."""


class ArrivedTracks(rk.Table, rows=rk.Total(ZBins), cleared=False, unordered=True):
    """The precise tracks, bin by bin. Within a bin they are in order of arrival."""

    track = rk.column(int32, "A row of the tracks.")


class BeamTracks(rk.Table, rows=rk.Total(ZBins), cleared=False):
    """The precise tracks, by time slice and z0."""

    track = rk.column(int32, "A row of the tracks.")
    time_slice = rk.column(int32, "Its time slice.")
    z0 = rk.column(float32, "Where the track meets the beam.", "mm")
    variance = rk.column(float32, "Of z0, with what the beam's width adds.", "mm²")
    weight = rk.column(float32, "Its inverse, so that the sums need not divide.", "1/mm²")
    height = rk.column(float32, "The inverse of the error.", "1/mm")
    pt2 = rk.column(float32, "Its pT².", "GeV²")
    background = rk.column(float32, "The density of such tracks here that belong to no vertex.", "1/mm")


class TracksAtBeam(rk.Group):
    impacts: BeamImpacts
    beam: Beam
    selection: TrackSelection


def beam_variance(x: float, y: float, beam: Beam) -> float:
    """How well a collision's position along the unit vector (x, y) is known: from the beam's width, and the line's error."""
    line = beam.covariance
    return rk.square(beam.width[0]) + max(x * x * line[0, 0, 0] + 2.0 * x * y * line[0, 0, 1] + y * y * line[0, 1, 1], 0.0)


def d0_chi2(track: int, at_beam: TracksAtBeam) -> float:
    impacts = at_beam.impacts
    variance = impacts.var_d[track] + beam_variance(-impacts.sin[track], impacts.cos[track], at_beam.beam)
    return rk.square(distance_to_beam(track, impacts, at_beam.beam)) / variance


def z_variance(track: int, at_beam: TracksAtBeam) -> float:
    """A steep track that starts a little before or after the beam line meets it at another z."""
    impacts = at_beam.impacts
    from_beam = rk.square(impacts.cot[track]) * beam_variance(impacts.cos[track], impacts.sin[track], at_beam.beam)
    return max(impacts.var_z[track] + from_beam, LEAST_VARIANCE)


def is_prompt(track: int, at_beam: TracksAtBeam) -> bool:
    return has_impact(track, at_beam.impacts) and rk.sqrt(d0_chi2(track, at_beam)) <= at_beam.selection.max_d0


def z_bin(time_slice: int, z: float) -> int:
    return time_slice * Z_BINS + int(rk.clamp(z / BIN_WIDTH + float(Z_BINS // 2), 0.0, float(Z_BINS - 1)))


def rows_near(time_slice: int, z: float, reach: float, bins: ZBins) -> range:
    """The rows of the beam tracks in all bins that come within `reach` of z."""
    first = z_bin(time_slice, z - reach)
    last = z_bin(time_slice, z + reach)
    return range(bins.start[first], bins.start[last] + bins.count[last])


def bin_if_precise(track: int, time_slice: int, at_beam: TracksAtBeam) -> int:
    if is_prompt(track, at_beam) and rk.sqrt(at_beam.impacts.var_z[track]) <= at_beam.selection.max_z_error:
        return z_bin(time_slice, at_beam.impacts.z[track])
    return -1


def bin_of_track(i: int, at_beam: TracksAtBeam, slices: rk.Out[TrackSlices]) -> int:
    slices.time_slice[i] = 0
    return bin_if_precise(i, 0, at_beam)


def z_of_track(i: int, impacts: BeamImpacts) -> float:
    return impacts.z[i]


def write_beam_track(
    i: int, row: int, tracks: Tracks, at_beam: TracksAtBeam, slices: TrackSlices, bins: ZBins, sorted_tracks: rk.Out[BeamTracks]
) -> None:
    z0 = at_beam.impacts.z[i]
    variance = z_variance(i, at_beam)
    sorted_tracks.track[row] = i
    sorted_tracks.time_slice[row] = slices.time_slice[i]
    sorted_tracks.z0[row] = z0
    sorted_tracks.variance[row] = variance
    sorted_tracks.weight[row] = 1.0 / variance
    sorted_tracks.height[row] = 1.0 / rk.sqrt(variance)
    sorted_tracks.pt2[row] = rk.square(min(tracks.pt[i], at_beam.selection.max_pt))

    # Decays and bad fits are a share of all tracks nearby. One that nearly misses the beam is far likelier to be such.
    nearby = rows_near(slices.time_slice[i], z0, BACKGROUND_REACH, bins)
    density = float(nearby.stop - nearby.start) / (2.0 * BACKGROUND_REACH)
    displaced = 1.0 + DISPLACED_ODDS * rk.square(d0_chi2(i, at_beam))
    sorted_tracks.background[row] = at_beam.selection.background_share * density * displaced


def sorting_by_z(bin_of: Callable[..., int], counting: str) -> list[rk.Kernel]:
    """The kernels that fill the beam tracks. `counting` names the first, which is the only one to call `bin_of`."""
    return rk.group_by(
        bin_of,
        over=Tracks,
        buckets=ZBins,
        via=TrackTickets,
        into=ArrivedTracks,
        order=[z_of_track],
        sorted_into=write_beam_track,
        names=[counting, "fill_z_bins", "sort_z_bins"],
    )


SORTING_BY_Z = sorting_by_z(bin_of_track, "count_z_bins")
