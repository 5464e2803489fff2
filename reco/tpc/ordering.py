"""Put the clusters in one canonical order, whoever made them: by sector, row, time and pad, and then by their other values.

It is a bucket sort. Each row's time is cut into about as many buckets as a row has clusters.
"""

from numpy import int32

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add
from reco.engine.steps import Processor
from reco.engine.table import Out, Ranges, Table, Total, column
from reco.parallel.buckets import Tickets
from reco.tpc.charge_map import FRAGMENT, Frame, pad_row_of
from reco.tpc.detector import Chamber, PadRows
from reco.tpc.packing import POSITION_STEPS, TIME_BITS, TIME_MASK, Clusters, LooseClusters, copy_cluster


class RowBuckets(Ranges, rows=PadRows):
    """Each pad row's buckets."""


class TimeBuckets(Ranges, rows=Total(RowBuckets)):
    """Equal stretches of a row's time, and the clusters that fall in each."""

    most_pairs = 1e11


class ClusterTickets(Tickets, rows=LooseClusters, cleared=False, unordered=True):
    """Each cluster's bucket, and its place in the order of arrival there."""


class BucketedClusters(Table, rows=LooseClusters, cleared=False, unordered=True):
    """The clusters, bucket by bucket."""

    cluster = column(int32, "A row of the loose clusters.")


@kernel(over=PadRows)
def size_buckets(i: int, loose: LooseClusters, frame: Frame, pad_rows: PadRows, rows: Out[RowBuckets]) -> None:
    """No bucket is longer than ten fragments, so that a busy collision in a quiet frame still spreads over several."""
    rows.count[i] = max(len(loose) // len(pad_rows), frame.bins[0] // (10 * FRAGMENT)) + 1


@kernel(over=LooseClusters)
def draw_tickets(
    i: int,
    loose: LooseClusters,
    frame: Frame,
    chamber: Chamber,
    rows: RowBuckets,
    buckets: Out[TimeBuckets],
    tickets: Out[ClusterTickets],
) -> None:
    """Count each bucket's clusters. Rounding may move a border between buckets, but never changes their order."""
    pad_row = pad_row_of(i, loose, chamber)
    share = float(loose.time_and_flags[i] & TIME_MASK) / float(frame.bins[0] * POSITION_STEPS)
    bucket = rows.start[pad_row] + min(int(share * float(rows.count[pad_row])), rows.count[pad_row] - 1)
    tickets.bucket[i], tickets.ticket[i] = bucket, atomic_add(buckets.count, bucket, 1)


@kernel(over=LooseClusters)
def bucket_clusters(i: int, tickets: ClusterTickets, buckets: TimeBuckets, bucketed: Out[BucketedClusters]) -> None:
    """Each cluster takes the place on its ticket."""
    bucketed.cluster[buckets.start[tickets.bucket[i]] + tickets.ticket[i]] = i


def position_key(i: int, loose: LooseClusters) -> int:
    return (loose.time_and_flags[i] & TIME_MASK) << 24 | loose.packed_pad[i] << 8 | loose.time_and_flags[i] >> TIME_BITS


def body_key(i: int, loose: LooseClusters) -> int:
    return loose.q_tot[i] << 32 | loose.q_max[i] << 16 | loose.sigma_pad[i] << 8 | loose.sigma_time[i]


@kernel(over=LooseClusters)
def sort_clusters(
    i: int,
    loose: LooseClusters,
    tickets: ClusterTickets,
    buckets: TimeBuckets,
    bucketed: BucketedClusters,
    clusters: Out[Clusters],
) -> None:
    """Each cluster counts those in its bucket that come before it, and so knows its row. Arrival no longer matters."""
    first, position = buckets.start[tickets.bucket[i]], position_key(i, loose)
    row = first
    for k in range(first, first + buckets.count[tickets.bucket[i]]):
        other = bucketed.cluster[k]
        if other != i and position_key(other, loose) == position:
            row += body_key(other, loose) < body_key(i, loose) or (body_key(other, loose) == body_key(i, loose) and other < i)
        elif other != i:
            row += position_key(other, loose) < position
    copy_cluster(loose, i, clusters, row)


ORDERING = Processor(
    "ordering", [size_buckets, Scan(RowBuckets), draw_tickets, Scan(TimeBuckets), bucket_clusters, sort_clusters], __doc__
)
