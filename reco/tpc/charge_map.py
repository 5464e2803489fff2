"""Put the digits in a map in which a pad's charge at any time is found in a few steps, and mask noisy pads.

Time is cut into fragments of 60 bins, and a row's fragment into tiles of 60 pads. A tile has a bit for each pad. Only a pad
whose bit is set gets a word, with a bit for each bin, and only a bin whose bit is set gets a charge. Counting the lower bits
gives the place of either. So memory grows with the digits: 3,600 empty cells cost one tile of 16 bytes.

The order in which digits arrive does not matter. Of several at one address, the largest counts.
"""

from typing import Any

from numpy import int8, int16, int32, int64, uint8, uint16

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add, atomic_max, atomic_or, count_bits
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.maths import lowest_bit
from reco.tpc.detector import Chamber, PadRows, Pads

FRAGMENT, TILE_PADS = 60, 60  # time bins and pads; they fit a word, and stay clear of its sign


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


class RowTiles(Ranges):
    """Each pad row's tiles, fragment by fragment."""

    across = column(int32, "How many tiles make one fragment.")
    fragments = column(int32, "How many fragments the frame has.")


class Tiles(Ranges, rows=Total(RowTiles)):
    """Up to 60 pads in one time fragment, and their stretch of the words."""

    bits = column(int64, "Bit k is set if the tile's pad k has digits.")


class PadWords(Ranges, rows=Total(Tiles)):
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


def tile_at(pad_row: int, pad: int, time: int, rows: RowTiles) -> int:
    return rows.start[pad_row] + time // FRAGMENT * rows.across[pad_row] + pad // TILE_PADS


def place_of_bit(k: int, bits: int, start: int) -> int:
    """The row that bit k stands for, if the lowest set bit stands for `start`; -1 if it is not set."""
    return start + count_bits(bits & (1 << k) - 1) if bits >> k & 1 else -1


def word_at(pad_row: int, pad: int, time: int, rows: RowTiles, tiles: Tiles) -> int:
    """A row of the words, or -1 if the pad has no digit in that time's fragment."""
    if not (0 <= time < FRAGMENT * rows.fragments[pad_row] and 0 <= pad < TILE_PADS * rows.across[pad_row]):
        return -1
    tile = tile_at(pad_row, pad, time, rows)
    return place_of_bit(pad % TILE_PADS, tiles.bits[tile], tiles.start[tile])


def digit_at(pad_row: int, pad: int, time: int, rows: RowTiles, tiles: Tiles, words: PadWords) -> int:
    """A row of the charges, or -1 if there is no digit."""
    word = word_at(pad_row, pad, time, rows, tiles)
    return place_of_bit(time % FRAGMENT, words.bits[word], words.start[word]) if word >= 0 else -1


def pad_row_of(i: int, table: Any, chamber: Chamber) -> int:
    """Of a digit or a cluster."""
    return table.sector[i] * chamber.rows[0] + table.row[i]


@kernel(over=PadRows)
def count_tiles(i: int, frame: Frame, pad_rows: PadRows, rows: Out[RowTiles]) -> None:
    """Cut a row into tiles."""
    rows.fragments[i], rows.across[i] = (frame.bins[0] - 1) // FRAGMENT + 1, (pad_rows.pads[i] - 1) // TILE_PADS + 1
    rows.count[i] = rows.fragments[i] * rows.across[i]


@kernel(over=Digits)
def mark_pads(i: int, digits: Digits, chamber: Chamber, rows: RowTiles, tiles: Out[Tiles]) -> None:
    """Each digit sets its pad's bit. Whoever finds it unset counts the pad, so that it is counted once."""
    tile, bit = tile_at(pad_row_of(i, digits, chamber), digits.pad[i], digits.time[i], rows), 1 << digits.pad[i] % TILE_PADS
    if not atomic_or(tiles.bits, tile, bit) & bit:
        atomic_add(tiles.count, tile, 1)


@kernel(over=Digits)
def mark_digits(
    i: int,
    digits: Digits,
    chamber: Chamber,
    pad_rows: PadRows,
    rows: RowTiles,
    tiles: Tiles,
    cuts: NoisyPadCuts,
    words: Out[PadWords],
    states: Out[PadStates],
) -> None:
    """Each digit sets its bit."""
    pad_row, pad, time = pad_row_of(i, digits, chamber), digits.pad[i], digits.time[i]
    if digits.adc[i] > 0:
        atomic_or(words.bits, word_at(pad_row, pad, time, rows, tiles), 1 << time % FRAGMENT)
    if digits.adc[i] >= cuts.saturation:
        states.saturated[pad_rows.first_pad[pad_row] + pad] = 1


def activity(pad_row: int, pad: int, rows: RowTiles, tiles: Tiles, words: PadWords) -> tuple[int, int]:
    """In how many bins a pad fires, and in how many at most without a break."""
    fired, longest, streak, last = 0, 0, 0, -1
    for fragment in range(rows.fragments[pad_row]):
        word = word_at(pad_row, pad, fragment * FRAGMENT, rows, tiles)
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
    rows: RowTiles,
    tiles: Tiles,
    cuts: NoisyPadCuts,
    words: InOut[PadWords],
    states: InOut[PadStates],
) -> None:
    """Clear the bits of a pad that fires too often, and count those of the others."""
    pad_row = pads.pad_row[i]
    pad = i - pad_rows.first_pad[pad_row]
    fired, streak = activity(pad_row, pad, rows, tiles, words)
    noisy = streak >= cuts.max_streak or float(fired) >= cuts.max_occupancy * float(max(frame.bins[0], cuts.least_bins))
    states.masked[i] = noisy and not states.saturated[i]
    for fragment in range(rows.fragments[pad_row]):
        word = word_at(pad_row, pad, fragment * FRAGMENT, rows, tiles)
        if word >= 0:
            words.bits[word] = 0 if states.masked[i] else words.bits[word]
            words.count[word] = count_bits(words.bits[word])
            words.pad_row[word], words.pad[word], words.fragment[word] = pad_row, pad, fragment


@kernel(over=Digits)
def fill_charges(
    i: int, digits: Digits, chamber: Chamber, rows: RowTiles, tiles: Tiles, words: PadWords, charges: Out[Charges]
) -> None:
    """Each digit finds its place."""
    digit = digit_at(pad_row_of(i, digits, chamber), digits.pad[i], digits.time[i], rows, tiles, words)
    if digit >= 0:
        atomic_max(charges.adc, digit, digits.adc[i])


CHARGE_MAP = Processor(
    "charge_map",
    [
        count_tiles,
        Scan(RowTiles),
        mark_pads,
        Scan(Tiles),
        mark_digits,
        mask_noisy_pads,
        Scan(PadWords),
        fill_charges,
    ],
    __doc__,
)
