"""Turn the clusters' positions into small numbers: on tracks, residuals to a track model; elsewhere, differences in time order.

Nothing is lost, unless the settings round charges and widths or drop loopers. A shared cluster is stored with its owner.
"""

from numpy import float32, int8

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import local
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Ranges, Settings, Table, Total, column, setting
from reco.tpc.charge_map import pad_row_of
from reco.tpc.compression import tables
from reco.tpc.compression.tables import CHUNK_SECTORS
from reco.tpc.compression.track_model import BEND, STATE_SIZE, expect, first_bend, observe, packed_q_over_pt, pad_step
from reco.tpc.detector import Chamber, PadRows
from reco.tpc.fit import Assignments, TrackHits, Tracks
from reco.tpc.packing import POSITION_STEPS, TIME_BITS, TIME_MASK, Clusters

STRAY, ATTACHED, DROPPED = range(3)
ROUNDING = {"encoding.charge_bits": 4, "encoding.width_bits": 3}  # ALICE's
WITHOUT_LOOPERS = {"encoding.min_pt": 0.05, "encoding.max_leg": 0}


class Losses(Settings):
    charge_bits = setting(16, "Charges are rounded to so many significant bits.", limits=(1, 16))
    width_bits = setting(8, "So are widths.", limits=(1, 8))
    min_pt = setting(0.0, "The clusters of softer tracks are dropped.", "GeV", limits=(0, 1e3))
    max_leg = setting(255, "So are those on a looper's later legs than this.", limits=(0, 255))


class Fates(Table, rows=Clusters):
    """How each cluster is stored."""

    fate = column(int8, "0 as a stray, 1 on a trail, 2 not at all.")


class Pairings(Ranges, rows=1):
    """One for each chunk with each track."""


class TrailNumbers(Ranges, rows=Total(Pairings)):
    """Counts 1 if the track has clusters to store in the chunk. Its start is the trail's number."""


class TrailRanges(Ranges, rows=Total(Pairings)):
    """Those clusters' stretch of the residuals."""


class StrayRanges(Ranges, rows=PadRows):
    """Each pad row's stretch of the strays."""


class Stored(Ranges, rows=2):
    """How many clusters are stored on trails, and how many as strays."""


class TrailHeads(tables.TrailHeads, rows=Total(TrailNumbers)):
    __doc__ = tables.TrailHeads.__doc__


class RowStrays(tables.RowStrays, rows=PadRows):
    __doc__ = tables.RowStrays.__doc__


class Residuals(tables.Residuals, rows=Total(Stored)):
    __doc__ = tables.Residuals.__doc__


def rows_of(track: int, tracks: Tracks) -> range:
    return range(tracks.first_hit[track], tracks.first_hit[track] + tracks.n_hits[track])


def first_cluster_from(pad_row: int, clusters: Clusters, chamber: Chamber) -> int:
    low, high = 0, len(clusters)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if pad_row_of(middle, clusters, chamber) < pad_row else (low, middle)
    return low


@kernel(over=Tracks)
def decide_fates(i: int, tracks: Tracks, listed: TrackHits, assignments: Assignments, losses: Losses, fates: Out[Fates]) -> None:
    """A track decides for the clusters that it owns."""
    for k in rows_of(i, tracks):
        if assignments.track[listed.hit[k]] == i:
            dropped = (tracks.ok[i] and tracks.pt[i] < losses.min_pt) or listed.leg[k] > losses.max_leg
            fates.fate[listed.hit[k]] = DROPPED if dropped else ATTACHED


@kernel(over=Pairings)
def count_pairings(i: int, tracks: Tracks, chamber: Chamber, pairings: Out[Pairings]) -> None:
    """Pairing c * tracks + t is chunk c with track t."""
    pairings.count[i] = ((2 * chamber.sectors[0] - 1) // CHUNK_SECTORS + 1) * len(tracks)


def is_on_trail(pairing: int, cluster: int, tracks: Tracks, clusters: Clusters, assignments: Assignments, fates: Fates) -> bool:
    in_chunk = clusters.sector[cluster] // CHUNK_SECTORS == pairing // len(tracks)
    return in_chunk and assignments.track[cluster] == pairing % len(tracks) and fates.fate[cluster] == ATTACHED


@kernel(over=TrailRanges)
def count_trails(
    i: int,
    tracks: Tracks,
    listed: TrackHits,
    clusters: Clusters,
    assignments: Assignments,
    fates: Fates,
    numbers: Out[TrailNumbers],
    trails: Out[TrailRanges],
) -> None:
    """Count a track's clusters in a chunk."""
    count = 0
    for k in rows_of(i % len(tracks), tracks):
        count += is_on_trail(i, listed.hit[k], tracks, clusters, assignments, fates)
    numbers.count[i], trails.count[i] = count > 0, count


@kernel(over=PadRows)
def count_strays(
    i: int, clusters: Clusters, fates: Fates, chamber: Chamber, ranges: Out[StrayRanges], strays: Out[RowStrays]
) -> None:
    """Count a row's clusters that no track owns."""
    count = 0
    for cluster in range(first_cluster_from(i, clusters, chamber), first_cluster_from(i + 1, clusters, chamber)):
        count += fates.fate[cluster] == STRAY
    ranges.count[i], strays.clusters[i] = count, count


def total_of(ranges: Ranges) -> int:
    return ranges.start[len(ranges) - 1] + ranges.count[len(ranges) - 1] if len(ranges) else 0


@kernel(over=Stored)
def count_stored(i: int, trails: TrailRanges, strays: StrayRanges, stored: Out[Stored]) -> None:
    """The strays come after the trails."""
    stored.count[i] = total_of(trails) if i == 0 else total_of(strays)


def rounded(value: int, bits: int, largest: int) -> int:
    """The nearest with so many significant bits, upwards in a tie, unless that is too large."""
    step = 1
    while value >= step << bits:
        step *= 2
    nearest = (value + step // 2) // step * step
    return nearest if nearest <= largest else nearest - step


def store(cluster: int, pad: int, time: int, clusters: Clusters, losses: Losses, k: int, residuals: Residuals) -> None:
    residuals.packed_pad[k] = pad & 0xFFFF
    residuals.time_and_flags[k] = clusters.time_and_flags[cluster] >> TIME_BITS << TIME_BITS | time & TIME_MASK
    residuals.q_tot[k] = rounded(clusters.q_tot[cluster], losses.charge_bits, 0xFFFF)
    residuals.q_max[k] = rounded(clusters.q_max[cluster], losses.charge_bits, 0xFFFF)
    residuals.sigma_pad[k] = rounded(clusters.sigma_pad[cluster], losses.width_bits, 0xFF)
    residuals.sigma_time[k] = rounded(clusters.sigma_time[cluster], losses.width_bits, 0xFF)


@kernel(over=TrailRanges, always_exact=True)
def encode_trails(
    i: int,
    trails: TrailRanges,
    numbers: TrailNumbers,
    tracks: Tracks,
    listed: TrackHits,
    clusters: Clusters,
    assignments: Assignments,
    fates: Fates,
    chamber: Chamber,
    pad_rows: PadRows,
    losses: Losses,
    heads: Out[TrailHeads],
    residuals: Out[Residuals],
) -> None:
    """Run the track model along a trail, and store by how much it misses each cluster."""
    if not numbers.count[i]:
        return
    track, trail, state, k = i % len(tracks), numbers.start[i], local(STATE_SIZE, float32), trails.start[i]
    heads.clusters[trail], heads.q_over_pt[trail] = trails.count[i], packed_q_over_pt(float(tracks.q[track]) / tracks.pt[track])
    state[BEND], last_row, last_pad, last_time = first_bend(heads.q_over_pt[trail], chamber), -1, 0, 0
    for place in rows_of(track, tracks):
        cluster = listed.hit[place]
        if is_on_trail(i, cluster, tracks, clusters, assignments, fates):
            pad_row, pad, time = (
                pad_row_of(cluster, clusters, chamber),
                clusters.packed_pad[cluster],
                clusters.time_and_flags[cluster] & TIME_MASK,
            )
            expected_pad, expected_later = expect(last_row, last_pad, pad_row, chamber, pad_rows, state)
            store(cluster, pad - expected_pad, time - last_time - expected_later, clusters, losses, k, residuals)
            residuals.sector[k] = (clusters.sector[cluster] - max(last_row, 0) // chamber.rows[0]) % (2 * chamber.sectors[0])
            residuals.row[k] = (clusters.row[cluster] - max(last_row, 0) % chamber.rows[0]) % chamber.rows[0]
            observe(last_row, pad_row, pad, time - last_time, chamber, pad_rows, state)
            last_row, last_pad, last_time, k = pad_row, pad, time, k + 1


@kernel(over=PadRows)
def encode_strays(
    i: int,
    strays: StrayRanges,
    stored: Stored,
    clusters: Clusters,
    fates: Fates,
    chamber: Chamber,
    pad_rows: PadRows,
    losses: Losses,
    residuals: InOut[Residuals],
) -> None:
    """A row's clusters are in order of time already, so each stray's follows closely on the last."""
    k, last_pad, last_time = stored.start[1] + strays.start[i], 0, 0
    for cluster in range(first_cluster_from(i, clusters, chamber), first_cluster_from(i + 1, clusters, chamber)):
        if fates.fate[cluster] == STRAY:
            pad, time = clusters.packed_pad[cluster], clusters.time_and_flags[cluster] & TIME_MASK
            step = pad_step(last_pad, pad, pad_rows.pads[i] * POSITION_STEPS)
            store(cluster, step, time - last_time, clusters, losses, k, residuals)
            last_pad, last_time, k = pad, time, k + 1


ENCODING = Processor(
    "encoding",
    [decide_fates, count_pairings, Scan(Pairings), count_trails, Scan(TrailNumbers), Scan(TrailRanges), count_strays]
    + [Scan(StrayRanges), count_stored, Scan(Stored), encode_trails, encode_strays],
    f"{__doc__}\n{tables.__doc__}",
)
ENCODED = [TrailHeads, RowStrays, Residuals, Fates]
