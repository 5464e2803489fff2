"""Measure each track's ionisation: the mean of its clusters' charge for each length of path, without the largest.

A few close collisions with electrons give the charges a long tail, which would make the plain mean swing widely. Clusters
at a sector's edge are left out. A single empty row counts as the smallest charge, since its cluster was probably too faint.
"""

from numpy import float32, uint16

from reco.engine.kernel import Kernel, kernel
from reco.engine.primitives import local
from reco.engine.steps import Processor
from reco.engine.table import InOut, Settings, setting
from reco.tpc.clustering import EDGE
from reco.tpc.collecting import MergedHits, MergedTracks
from reco.tpc.detector import MOST_ROWS
from reco.tpc.fit import Passages, Tracks
from reco.tpc.hits import Hits
from reco.tracking.kalman import Local

STEPS_16 = 64.0  # for each ADC/mm, in 16 bits


class Truncation(Settings):
    low = setting(2 / 128, "This share of the sorted charges is left out at the bottom.", limits=(0, 1))
    high = setting(77 / 128, "Those beyond this share are left out too.", limits=(0, 1))


def charge_per_path(k: int, listed: MergedHits, passages: Passages, hits: Hits) -> float:
    """0 if the hit does not count."""
    hit = listed.hit[k]
    return 0.0 if passages.dropped[k] or hits.flags[hit] & EDGE else float(hits.charge[hit]) / passages.path[k]


def insert_sorted(value: float, values: Local, n: int) -> int:
    """It gives the new length. Zeros are left out."""
    if not value > 0:
        return n
    place = n
    while place > 0 and values[place - 1] > value:
        values[place], place = values[place - 1], place - 1
    values[place] = value
    return n + 1


def single_holes(first: int, end: int, listed: MergedHits, hits: Hits) -> int:
    holes = 0
    for k in range(first + 1, end):
        holes += hits.pad_row[listed.hit[k]] - hits.pad_row[listed.hit[k - 1]] == 2
    return holes


def truncated_mean(values: Local, n: int, holes: int, cuts: Truncation) -> float:
    first, end, total = int(cuts.low * float(n + holes)), int(cuts.high * float(n + holes)), 0.0
    if n == 0 or end <= first:
        return 0.0
    for k in range(first, end):
        total += float(values[max(k - holes, 0)])
    return total / float(end - first)


@kernel(over=MergedTracks)
def mean_charge(
    i: int, merged: MergedTracks, listed: MergedHits, passages: Passages, hits: Hits, cuts: Truncation, tracks: InOut[Tracks]
) -> None:
    """Sort a track's charges in the thread's own memory, and average the lower part."""
    charges, n, first, end = local(MOST_ROWS, float32), 0, merged.start[i], merged.start[i] + merged.first_leg[i] * tracks.ok[i]
    for k in range(first, end):
        n = insert_sorted(charge_per_path(k, listed, passages, hits), charges, n)
    tracks.dedx[i], tracks.n_dedx[i] = truncated_mean(charges, n, single_holes(first, end, listed, hits), cuts), n


@kernel(over=MergedTracks)
def mean_charge_16(
    i: int, merged: MergedTracks, listed: MergedHits, passages: Passages, hits: Hits, cuts: Truncation, tracks: InOut[Tracks]
) -> None:
    """The same with the charges rounded to 16 bits, which halves the memory that each thread needs."""
    charges, n, first, end = local(MOST_ROWS, uint16), 0, merged.start[i], merged.start[i] + merged.first_leg[i] * tracks.ok[i]
    for k in range(first, end):
        n = insert_sorted(min(int(charge_per_path(k, listed, passages, hits) * STEPS_16 + 0.5), 0xFFFF), charges, n)
    tracks.dedx[i], tracks.n_dedx[i] = truncated_mean(charges, n, single_holes(first, end, listed, hits), cuts) / STEPS_16, n


BY_BITS: dict[int, Kernel] = {32: mean_charge, 16: mean_charge_16}


def dedx(bits: int) -> Processor:
    return Processor("dedx", [BY_BITS[bits]], __doc__)
