"""Turn raw 32-bit words, as CMS's pixel detector sends them, into cells with calibrated charge.

    bits 31-26: link | 25-21: chip | 20-16: double column | 15-8: pixel | 7-0: ADC

In CMS's first barrel, bits 20-15 hold the column and bits 14-8 the row. Word i becomes cell i. A word that holds no
pixel leaves a cell on module -1, which sorting skips, so it cannot disturb its neighbours.
"""

from typing import NamedTuple

from numpy import float32, int8, int32, uint16, uint32

from reco import kernels as rk
from reco.pixels.sorting import Cells, Sensors

CHIP_ROWS, CHIP_COLUMNS = 80, 52
LINKS = 48  # of a board, numbered from 1
CHIPS_PER_LINK = 8  # also numbered from 1
FIRST_ERROR_CODE = 25  # in place of a chip's number
PIXEL, FILLER, ERROR_WORD, UNKNOWN_CHIP, DEAD_CHIP, BAD_ADDRESS = range(6)
WORD_KINDS = ("pixels", "fillers", "error words", "of an unknown chip", "of a dead chip", "with a bad address")


class Words(rk.Table):
    """The input: raw words, in any order."""

    word = rk.column(uint32, "Its 32 bits.")
    board = rk.column(uint16, "The read-out board that sent it.")


class Cabling(rk.Table):
    """Where each chip sits, and its calibration. Its row is 384 × board + 8 × (link - 1) + chip."""

    module = rk.column(int32, "The chip's module, or -1 if nothing is connected here.")
    corner = rk.column(int32, "The ch0 and ch1 of its row 0 and column 0.", "cells", shape=(2,))
    step = rk.column(int8, "1 or -1: how ch0 runs with the row, and ch1 with the column.", shape=(2,))
    plain_address = rk.column(int8, "1 if its words hold row and column as they are.")
    dead = rk.column(int8, "1 if its words are dropped.")
    pedestal = rk.column(float32, "The ADC value of no charge.")
    gain = rk.column(float32, "The charge of one ADC count.")


class WordCounts(rk.Table, rows=len(WORD_KINDS)):
    """Pixels, fillers, error words, and words of an unknown chip, of a dead chip, and with a bad address."""

    words = rk.column(int32, "How many there are of this kind.")


class Decoded(NamedTuple):
    """What a word holds. Only for a pixel do the fields after `kind` mean anything."""

    kind: int
    chip: int  # a row of the cabling
    ch0: int
    ch1: int


def pixel_on_chip(word: int, chip: int, cabling: Cabling) -> tuple[int, int]:
    """The pixel's row and column."""
    if cabling.plain_address[chip]:
        return (word >> 8) & 0x7F, (word >> 15) & 0x3F
    double_column = (word >> 16) & 0x1F
    pixel = (word >> 8) & 0xFF  # numbered in a zigzag down the double column
    return CHIP_ROWS - (pixel >> 1), 2 * double_column + (pixel & 1)


def decode_word(word: int, board: int, cabling: Cabling, sensors: Sensors) -> Decoded:
    if word == 0:
        return Decoded(FILLER, 0, 0, 0)
    link = word >> 26
    chip_on_link = (word >> 21) & 0x1F
    if chip_on_link >= FIRST_ERROR_CODE:
        return Decoded(ERROR_WORD, 0, 0, 0)

    chip = (board * LINKS + link - 1) * CHIPS_PER_LINK + chip_on_link
    is_in_cabling = 1 <= link <= LINKS and 1 <= chip_on_link <= CHIPS_PER_LINK and chip < len(cabling)
    if not is_in_cabling or cabling.module[chip] < 0:
        return Decoded(UNKNOWN_CHIP, 0, 0, 0)
    if cabling.dead[chip]:
        return Decoded(DEAD_CHIP, 0, 0, 0)

    row, column = pixel_on_chip(word, chip, cabling)
    module = cabling.module[chip]
    ch0 = cabling.corner[chip, 0] + cabling.step[chip, 0] * row
    ch1 = cabling.corner[chip, 1] + cabling.step[chip, 1] * column
    is_on_chip = 0 <= row < CHIP_ROWS and column < CHIP_COLUMNS
    is_on_module = 0 <= ch0 < sensors.channels0[module] and 0 <= ch1 < sensors.channels1[module]
    return Decoded(PIXEL if is_on_chip and is_on_module else BAD_ADDRESS, chip, ch0, ch1)


@rk.kernel(over=Words)
def decode_words(
    i: int, words: Words, cabling: Cabling, sensors: Sensors, cells: rk.Out[Cells], counts: rk.Out[WordCounts]
) -> None:
    """Look up a word's chip, find its pixel on the module, and turn ADC counts into charge."""
    # All words count as pixels until they prove otherwise. If each pixel added 1, the threads would queue for that row.
    if i == 0:
        rk.atomic_add(counts.words, PIXEL, len(words))

    word = int(words.word[i])
    decoded = decode_word(word, int(words.board[i]), cabling, sensors)
    if decoded.kind != PIXEL:
        rk.atomic_add(counts.words, PIXEL, -1)
        rk.atomic_add(counts.words, decoded.kind, 1)
        cells.module[i] = -1
        return
    chip = decoded.chip
    adc = float(word & 0xFF)
    cells.module[i] = cabling.module[chip]
    cells.ch0[i], cells.ch1[i] = decoded.ch0, decoded.ch1
    cells.charge[i] = max(cabling.gain[chip] * (adc - cabling.pedestal[chip]), 0.0)


DECODING = rk.Processor("decoding", [decode_words], __doc__)
