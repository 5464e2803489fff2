"""Put the digits in a map in which a pad's charge at any time is found in a few steps, and mask noisy pads.

Time is cut into fragments of 60 bins, and a pad row gets room only for those fragments in which it has digits. There, each
pad has one word with a bit for each bin. The charges are stored without gaps: counting the lower bits gives a charge's place.
So the order in which digits arrive does not matter. Of several at one address, the largest counts.
"""

from typing import Any

from numpy import int8, int16, int32, int64, uint8, uint16

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_max, atomic_or, count_bits
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Ranges, Settings, Table, Total, column, setting
from reco.tpc.detector import Chamber, PadRows, Pads

FRAGMENT = 60  # time bins; they fit a word, and stay clear of its sign


class Digits(Table, cleared=False):
    """The input: one row for each sample that passed zero suppression, in any order."""

    sector = column(uint8, "The sector, first those at positive z.")
    row = column(uint8, "The row in that sector, from the inside out.")
    pad = column(uint8, "The pad in that row.")
    time = column(int32, "The time bin.")
    adc = column(uint16, "The charge above the pedestal.", "ADC")


class Frame(Table):
    """The time frame, in one row."""

    bins = column(int32, "Its length.", "time bins")


class NoisyPadCuts(Settings):
    max_occupancy = setting(0.5, "A pad that fires for this share of the frame is noisy.", limits=(0, 2))
    least_bins = setting(1000, "A shorter frame counts as this long, since one collision may fill it.", limits=(0, 2**31))
    max_streak = setting(200, "So is a pad that fires for so long without a break.", "time bins", limits=(1, 2**31))
    saturation = setting(700, "A pad that reaches this is never masked: large signals have long tails.", "ADC", limits=(0, 2**31))


class RowFragments(Ranges):
    """Each pad row's fragments."""


class Fragments(Ranges, rows=Total(RowFragments)):
    """A pad row in one time fragment. If it has digits there, it owns a word for each pad."""


class PadWords(Ranges, rows=Total(Fragments)):
    """A pad in one time fragment, and its stretch of the charges."""

    bits = column(int64, "Bit k is set if it has a digit in the fragment's bin k.")
    pad_row = column(int16, "The pad's row.")
    pad = column(uint8, "The pad.")
    fragment = column(int16, "The fragment.")


class PadStates(Table, rows=Pads):
    """Which pads are used."""

    saturated = column(int8, "1 if the pad has a very large signal.")
    masked = column(int8, "1 if it is noisy, and its digits are ignored.")


class Charges(Table, rows=Total(PadWords)):
    """The digits' charges, by pad row, fragment, pad and time."""

    adc = column(int32, "The charge.", "ADC")


def word_at(pad_row: int, pad: int, time: int, rows: RowFragments, fragments: Fragments) -> int:
    """-1 if there is none."""
    if not 0 <= time < FRAGMENT * rows.count[pad_row]:
        return -1
    fragment = rows.start[pad_row] + time // FRAGMENT
    return fragments.start[fragment] + pad if 0 <= pad < fragments.count[fragment] else -1


def digit_at(pad_row: int, pad: int, time: int, rows: RowFragments, fragments: Fragments, words: PadWords) -> int:
    """A row of the charges, or -1 if there is no digit."""
    word, bit = word_at(pad_row, pad, time, rows, fragments), 1 << time % FRAGMENT
    if word < 0 or not words.bits[word] & bit:
        return -1
    return words.start[word] + count_bits(words.bits[word] & bit - 1)


def lowest_bit(bits: int) -> int:
    return count_bits((bits & -bits) - 1)


def pad_row_of(i: int, table: Any, chamber: Chamber) -> int:
    """Of a digit or a cluster."""
    return table.sector[i] * chamber.rows[0] + table.row[i]


@kernel(over=PadRows)
def count_fragments(i: int, frame: Frame, rows: Out[RowFragments]) -> None:
    """Cut the frame into fragments."""
    rows.count[i] = (frame.bins[0] + FRAGMENT - 1) // FRAGMENT


@kernel(over=Digits)
def open_fragments(
    i: int, digits: Digits, chamber: Chamber, pad_rows: PadRows, rows: RowFragments, fragments: Out[Fragments]
) -> None:
    """A digit asks for room for its fragment. All that ask write the same number."""
    pad_row = pad_row_of(i, digits, chamber)
    fragments.count[rows.start[pad_row] + digits.time[i] // FRAGMENT] = pad_rows.pads[pad_row]


@kernel(over=Digits)
def mark_digits(
    i: int,
    digits: Digits,
    chamber: Chamber,
    pad_rows: PadRows,
    rows: RowFragments,
    fragments: Fragments,
    cuts: NoisyPadCuts,
    words: Out[PadWords],
    states: Out[PadStates],
) -> None:
    """Each digit sets its bit."""
    pad_row, pad, time = pad_row_of(i, digits, chamber), digits.pad[i], digits.time[i]
    if digits.adc[i] > 0:
        atomic_or(words.bits, word_at(pad_row, pad, time, rows, fragments), 1 << time % FRAGMENT)
    if digits.adc[i] >= cuts.saturation:
        states.saturated[pad_rows.first_pad[pad_row] + pad] = 1


def activity(pad_row: int, pad: int, rows: RowFragments, fragments: Fragments, words: PadWords) -> tuple[int, int]:
    """In how many bins a pad fires, and in how many at most without a break."""
    fired, longest, streak, last = 0, 0, 0, -1
    for fragment in range(rows.count[pad_row]):
        word = word_at(pad_row, pad, fragment * FRAGMENT, rows, fragments)
        bits = words.bits[word] if word >= 0 else 0
        while bits:
            time = fragment * FRAGMENT + lowest_bit(bits)
            streak = streak + 1 if time == last + 1 else 1
            fired, longest, last, bits = fired + 1, max(longest, streak), time, bits & bits - 1
    return fired, longest


@kernel(over=Pads)
def mask_noisy_pads(
    i: int,
    pads: Pads,
    pad_rows: PadRows,
    frame: Frame,
    rows: RowFragments,
    fragments: Fragments,
    cuts: NoisyPadCuts,
    words: InOut[PadWords],
    states: InOut[PadStates],
) -> None:
    """Clear the bits of a pad that fires too often, and count those of the others."""
    pad_row = pads.pad_row[i]
    pad = i - pad_rows.first_pad[pad_row]
    fired, streak = activity(pad_row, pad, rows, fragments, words)
    noisy = streak >= cuts.max_streak or float(fired) >= cuts.max_occupancy * float(max(frame.bins[0], cuts.least_bins))
    states.masked[i] = noisy and not states.saturated[i]
    for fragment in range(rows.count[pad_row]):
        word = word_at(pad_row, pad, fragment * FRAGMENT, rows, fragments)
        if word >= 0:
            words.bits[word] = 0 if states.masked[i] else words.bits[word]
            words.count[word] = count_bits(words.bits[word])
            words.pad_row[word], words.pad[word], words.fragment[word] = pad_row, pad, fragment


@kernel(over=Digits)
def fill_charges(
    i: int, digits: Digits, chamber: Chamber, rows: RowFragments, fragments: Fragments, words: PadWords, charges: Out[Charges]
) -> None:
    """Each digit finds its place."""
    digit = digit_at(pad_row_of(i, digits, chamber), digits.pad[i], digits.time[i], rows, fragments, words)
    if digit >= 0:
        atomic_max(charges.adc, digit, digits.adc[i])


CHARGE_MAP = Processor(
    "charge_map",
    [
        count_fragments,
        Scan(RowFragments),
        open_fragments,
        Scan(Fragments),
        mark_digits,
        mask_noisy_pads,
        Scan(PadWords),
        fill_charges,
    ],
    __doc__,
)
