"""Put the clusters in one canonical order, whoever made them: by sector, row, time and pad, and then by their other values.

It is a bucket sort. Each row's time is cut into about as many buckets as a row has clusters.
"""

from numpy import int32

from reco import kernels as rk
from reco.tpc.charge_map import FRAGMENT, Frame, pad_row_of
from reco.tpc.detector import Chamber, PadRows
from reco.tpc.packing import POSITION_STEPS, Clusters, LooseClusters, copy_cluster, flags_of, packed_time


class RowBuckets(rk.Ranges, rows=PadRows):
    """Each pad row's buckets."""


class TimeBuckets(rk.Ranges, rows=rk.Total(RowBuckets)):
    """Equal intervals of a row's time, and the clusters that fall in each."""

    most_pairs = 1e11


class ClusterTickets(rk.Tickets, rows=LooseClusters, cleared=False, unordered=True):
    """Each cluster's bucket, and its place in the order of arrival there."""


class BucketedClusters(rk.Table, rows=LooseClusters, cleared=False, unordered=True):
    """The clusters, bucket by bucket."""

    cluster = rk.column(int32, "A row of the loose clusters.")


@rk.kernel(over=PadRows)
def size_buckets(i: int, loose: LooseClusters, frame: Frame, pad_rows: PadRows, rows: rk.Out[RowBuckets]) -> None:
    """No bucket is longer than ten fragments, so that a busy collision in a quiet frame still spreads over several."""
    rows.count[i] = max(len(loose) // len(pad_rows), frame.bins[0] // (10 * FRAGMENT)) + 1


def time_bucket(i: int, loose: LooseClusters, frame: Frame, chamber: Chamber, rows: RowBuckets) -> int:
    """Rounding may move a border between buckets, but never changes their order."""
    pad_row = pad_row_of(i, loose, chamber)
    share = float(packed_time(i, loose)) / float(frame.bins[0] * POSITION_STEPS)
    return rows.start[pad_row] + min(int(share * float(rows.count[pad_row])), rows.count[pad_row] - 1)


def position_key(i: int, loose: LooseClusters) -> int:
    """Time, pad and flags in one integer, so that one comparison orders by all three in turn."""
    return (packed_time(i, loose) << 24) | (loose.packed_pad[i] << 8) | flags_of(i, loose)


def shape_key(i: int, loose: LooseClusters) -> int:
    """The same for the charges and widths."""
    return (loose.q_tot[i] << 32) | (loose.q_max[i] << 16) | (loose.sigma_pad[i] << 8) | loose.sigma_time[i]


def store_cluster(i: int, row: int, loose: LooseClusters, clusters: rk.Out[Clusters]) -> None:
    copy_cluster(loose, i, clusters, row)


BUCKET_SORT = rk.group_by(
    time_bucket,
    over=LooseClusters,
    buckets=TimeBuckets,
    via=ClusterTickets,
    into=BucketedClusters,
    order=[position_key, shape_key],
    sorted_into=store_cluster,
    names=["draw_tickets", "bucket_clusters", "sort_clusters"],
)
ORDERING = rk.Processor("ordering", [size_buckets, rk.Scan(RowBuckets), *BUCKET_SORT], __doc__)
