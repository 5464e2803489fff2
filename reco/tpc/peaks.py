"""Find the peaks in each row's image of pad against time, and drop those that are only ripples on a higher one.

A peak is at least as high as its four neighbours at a lower pad or, on its own pad, an earlier time, and higher than the
other four. So of two equal neighbours exactly one can be a peak: that on the higher pad, or else in the later bin.
"""

from typing import NamedTuple

from numpy import int8, int16, int32, int64, uint8

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import count_bits
from reco.engine.steps import Processor
from reco.engine.table import Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.maths import lowest_bit
from reco.tpc.charge_map import FRAGMENT, Charges, PadWords, RowTiles, Tiles, digit_at, word_at

RIVAL_PADS, RIVAL_BINS = 2, 3  # how far off a higher peak may lie


class PeakCuts(Settings):
    min_adc = setting(3, "A peak is higher than this.", "ADC", limits=(0, 65535))
    valley_depth = setting(10, "A valley between two peaks is deeper than this, below the lower.", "ADC", limits=(0, 65535))
    valley_share = setting(76 / 255, "It is also deeper than this share of that peak.", limits=(0, 1))


class PeakWords(Ranges, rows=PadWords):
    """The peaks of a pad in one time fragment."""

    bits = column(int64, "Bit k is set if there is a peak in the fragment's bin k.")


class Peaks(Table, rows=Total(PeakWords), cleared=False):
    """Local maxima of the charge."""

    pad_row = column(int16, "The peak's row.")
    pad = column(uint8, "Its pad.")
    time = column(int32, "Its time bin.")


class Ripples(Table, rows=Peaks):
    """The peaks that give no cluster."""

    suppressed = column(int8, "1 if a higher peak is near, with no valley in between.")


class Image(NamedTuple):
    """One row of the charge map, seen from one of its cells."""

    pad_row: int
    pad: int
    time: int
    rows: RowTiles
    tiles: Tiles
    words: PadWords
    charges: Charges


def digit_beside(image: Image, pads: int, bins: int) -> int:
    return digit_at(image.pad_row, image.pad + pads, image.time + bins, image.rows, image.tiles, image.words)


def charge_beside(image: Image, pads: int, bins: int) -> int:
    digit = digit_beside(image, pads, bins)
    return image.charges.adc[digit] if digit >= 0 else 0


def sign(offset: int) -> int:
    return max(-1, min(offset, 1))


def is_peak(image: Image, charge: int) -> bool:
    for pads in (0, -1, 1):  # its own pad first, which is the nearest in memory and settles most cases
        for bins in range(-1, 2):
            wins_ties = pads < 0 or (pads == 0 and bins <= 0)
            if charge + wins_ties <= charge_beside(image, pads, bins):
                return False
    return True


@kernel(over=PadWords)
def find_peaks(
    i: int, rows: RowTiles, tiles: Tiles, words: PadWords, charges: Charges, cuts: PeakCuts, found: Out[PeakWords]
) -> None:
    """Compare each of a word's digits with its eight neighbours."""
    bits, peaks = words.bits[i], 0
    for digit in range(words.start[i], words.start[i] + words.count[i]):
        k, bits = lowest_bit(bits), bits & bits - 1
        image = Image(words.pad_row[i], words.pad[i], words.fragment[i] * FRAGMENT + k, rows, tiles, words, charges)
        if charges.adc[digit] > cuts.min_adc and is_peak(image, charges.adc[digit]):
            peaks |= 1 << k
    found.bits[i], found.count[i] = peaks, count_bits(peaks)


@kernel(over=PadWords)
def list_peaks(i: int, words: PadWords, found: PeakWords, peaks: Out[Peaks]) -> None:
    """From bits to rows."""
    bits = found.bits[i]
    for peak in range(found.start[i], found.start[i] + found.count[i]):
        peaks.pad_row[peak], peaks.pad[peak] = words.pad_row[i], words.pad[i]
        peaks.time[peak], bits = words.fragment[i] * FRAGMENT + lowest_bit(bits), bits & bits - 1


def has_valley(image: Image, pads: int, bins: int, cuts: PeakCuts) -> bool:
    """On the way from a peak to another, so many pads and bins away."""
    charge, lowest = charge_beside(image, 0, 0), charge_beside(image, sign(pads), sign(bins))
    if abs(bins) == RIVAL_BINS:
        lowest = min(lowest, charge_beside(image, sign(pads), 2 * sign(bins)))
    return charge - lowest > cuts.valley_depth and float(charge - lowest) > cuts.valley_share * float(charge)


@kernel(over=Peaks)
def suppress_noise(
    i: int,
    peaks: Peaks,
    found: PeakWords,
    rows: RowTiles,
    tiles: Tiles,
    words: PadWords,
    charges: Charges,
    cuts: PeakCuts,
    ripples: Out[Ripples],
) -> None:
    """A peak is noise if a higher one is near, and no valley parts them."""
    image = Image(peaks.pad_row[i], peaks.pad[i], peaks.time[i], rows, tiles, words, charges)
    for pads in range(-RIVAL_PADS, RIVAL_PADS + 1):
        for bins in range(-RIVAL_BINS, RIVAL_BINS + 1):
            word = word_at(image.pad_row, image.pad + pads, image.time + bins, rows, tiles)
            if word >= 0 and found.bits[word] >> (image.time + bins) % FRAGMENT & 1 and (pads or bins):
                if charge_beside(image, pads, bins) > charge_beside(image, 0, 0) and not has_valley(image, pads, bins, cuts):
                    ripples.suppressed[i] = 1


PEAK_FINDING = Processor("peak_finding", [find_peaks, Scan(PeakWords), list_peaks, suppress_noise], __doc__)
