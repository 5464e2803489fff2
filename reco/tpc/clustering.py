"""Make a cluster of the 5 × 5 cells around each peak, and pack it into 12 bytes.

A digit next to peaks is shared equally among those. Any other is shared among the peaks two cells away that are connected
to it. Shares are whole numbers of 1/840 ADC, which every count up to eight divides, so the sums are exact.
"""

from numpy import int32

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add, sqrt
from reco.engine.steps import Processor
from reco.engine.table import Out, Ranges, Settings, Table, Total, column, setting
from reco.tpc.charge_map import Charges, PadWords, RowTiles, Tiles
from reco.tpc.detector import Chamber, PadRows
from reco.tpc.packing import (
    EDGE,
    POSITION_STEPS,
    SINGLE,
    SPLIT_IN_PAD,
    SPLIT_IN_TIME,
    TIME_BITS,
    WIDTH_STEPS,
    LooseClusters,
    PackedCluster,
    copy_cluster,
)
from reco.tpc.peaks import Image, Peaks, Ripples, charge_beside, digit_beside, sign

WHOLE = 840
NEAR = 256  # what a neighbouring peak adds to a digit's count; one further off adds 1
EDGE_PADS = 2


class ClusterCuts(Settings):
    min_charge = setting(5, "A cluster has more charge than this.", "ADC", limits=(0, 65535))


class Claimants(Table, rows=Charges):
    """The peaks that want a share of each digit."""

    peaks = column(int32, "256 for each that is next to it, and 1 for each that is two cells away.")


class PeakClusters(PackedCluster, Ranges, rows=Peaks):
    """Each peak's cluster. It counts 1 if it is kept."""


class KeptPeaks(Table, rows=Total(PeakClusters), cleared=False):
    """The peaks that give a cluster."""

    peak = column(int32, "A row of the peaks.")


def is_outer(pads: int, bins: int) -> bool:
    return max(abs(pads), abs(bins)) == 2


def connected_digit(image: Image, pads: int, bins: int) -> int:
    """A digit of the outer ring counts only if the cell between it and the peak has charge too. Else -1."""
    digit = digit_beside(image, pads, bins)
    return -1 if digit >= 0 and is_outer(pads, bins) and digit_beside(image, sign(pads), sign(bins)) < 0 else digit


@kernel(over=Peaks)
def claim_digits(
    i: int,
    peaks: Peaks,
    ripples: Ripples,
    rows: RowTiles,
    tiles: Tiles,
    words: PadWords,
    charges: Charges,
    claimants: Out[Claimants],
) -> None:
    """Each peak tells the digits around it that it wants a share."""
    if ripples.suppressed[i]:
        return
    image = Image(peaks.pad_row[i], peaks.pad[i], peaks.time[i], rows, tiles, words, charges)
    for pads in range(-2, 3):
        for bins in range(-2, 3):
            digit = connected_digit(image, pads, bins)
            if digit >= 0:
                atomic_add(claimants.peaks, digit, 1 if is_outer(pads, bins) else NEAR)


def share_of(image: Image, pads: int, bins: int, claimants: Claimants) -> tuple[int, bool]:
    """What a peak gets of a cell's charge, and whether others get some too."""
    digit = connected_digit(image, pads, bins)
    if digit < 0 or (is_outer(pads, bins) and claimants.peaks[digit] >= NEAR):
        return 0, False
    sharers = claimants.peaks[digit] if is_outer(pads, bins) else claimants.peaks[digit] // NEAR
    return image.charges.adc[digit] * (WHOLE if sharers == 1 else WHOLE // sharers), sharers > 1


def centre_and_width(total: int, first: int, second: int) -> tuple[int, int]:
    """Packed, from the sums of charge times the offset's powers 0, 1 and 2."""
    centre, width = float(first) / float(total), sqrt(float(second * total - first * first)) / float(total)
    return int((centre + 2.0) * float(POSITION_STEPS) + 0.5) - 2 * POSITION_STEPS, int(width * float(WIDTH_STEPS) + 0.5)


@kernel(over=Peaks)
def sum_clusters(
    i: int,
    peaks: Peaks,
    ripples: Ripples,
    rows: RowTiles,
    tiles: Tiles,
    words: PadWords,
    charges: Charges,
    claimants: Claimants,
    chamber: Chamber,
    pad_rows: PadRows,
    cuts: ClusterCuts,
    made: Out[PeakClusters],
) -> None:
    """A cluster's charge, centre and widths are the moments of its shares."""
    if ripples.suppressed[i]:
        return
    image = Image(peaks.pad_row[i], peaks.pad[i], peaks.time[i], rows, tiles, words, charges)
    total, by_pad, by_pad2, by_bin, by_bin2, flags = 0, 0, 0, 0, 0, 0
    for pads in range(-2, 3):
        for bins in range(-2, 3):
            q, split = share_of(image, pads, bins, claimants)
            total, by_pad, by_pad2 = total + q, by_pad + q * pads, by_pad2 + q * pads * pads
            by_bin, by_bin2 = by_bin + q * bins, by_bin2 + q * bins * bins
            flags |= SPLIT_IN_PAD * (split and pads != 0) | SPLIT_IN_TIME * (split and bins != 0)
    pad, made.sigma_pad[i] = centre_and_width(total, by_pad, by_pad2)
    time, made.sigma_time[i] = centre_and_width(total, by_bin, by_bin2)
    inwards = 1 if image.pad < EDGE_PADS else -1 if image.pad >= pad_rows.pads[image.pad_row] - EDGE_PADS else 0
    if pad * inwards > 0:  # the charge that would have balanced it fell beyond the last pad
        pad = 0
    flags |= EDGE * (inwards != 0) | SINGLE * (made.sigma_pad[i] == 0 or made.sigma_time[i] == 0)
    made.sector[i], made.row[i] = image.pad_row // chamber.rows[0], image.pad_row % chamber.rows[0]
    made.packed_pad[i] = image.pad * POSITION_STEPS + pad
    made.time_and_flags[i] = flags << TIME_BITS | image.time * POSITION_STEPS + time
    made.q_max[i], made.q_tot[i] = charge_beside(image, 0, 0), min((total + WHOLE // 2) // WHOLE, 0xFFFF)
    made.count[i] = total > cuts.min_charge * WHOLE


@kernel(over=Peaks)
def list_kept_peaks(i: int, made: PeakClusters, kept: Out[KeptPeaks]) -> None:
    """Close the gaps that dropped peaks have left."""
    if made.count[i]:
        kept.peak[made.start[i]] = i


@kernel(over=KeptPeaks)
def gather_clusters(i: int, kept: KeptPeaks, made: PeakClusters, loose: Out[LooseClusters]) -> None:
    """Fetch each kept peak's cluster."""
    copy_cluster(made, kept.peak[i], loose, i)


CLUSTERING = Processor("clustering", [claim_digits, sum_clusters, Scan(PeakClusters), list_kept_peaks, gather_clusters], __doc__)
