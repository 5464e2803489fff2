"""Turn raw 32-bit words, as CMS's pixel detector sends them, into cells with calibrated charge.

    bits 31-26: link | 25-21: chip | 20-16: double column | 15-8: pixel | 7-0: ADC

In CMS's first barrel, bits 20-15 hold the column and bits 14-8 the row. Word i becomes cell i. A word that holds no
pixel leaves a cell on module -1, which sorting skips, so it cannot disturb its neighbours.
"""

from numpy import float32, int8, int32, uint16, uint32

from reco.engine.kernel import kernel
from reco.engine.primitives import atomic_add
from reco.engine.steps import Processor
from reco.engine.table import Out, Table, column
from reco.pixels.sorting import Cells, Sensors

CHIP_ROWS, CHIP_COLUMNS = 80, 52
LINKS, CHIPS_PER_LINK = 48, 8  # both are numbered from 1
FIRST_ERROR_CODE = 25  # in place of a chip's number
PIXEL, FILLER, ERROR_WORD, UNKNOWN_CHIP, DEAD_CHIP, BAD_ADDRESS = range(6)
WORD_KINDS = ("pixels", "fillers", "error words", "of an unknown chip", "of a dead chip", "with a bad address")


class Words(Table):
    """The input: raw words, in any order."""

    word = column(uint32, "Its 32 bits.")
    board = column(uint16, "The read-out board that sent it.")


class Cabling(Table):
    """Where each chip sits, and its calibration. Its row is 384 × board + 8 × (link - 1) + chip."""

    module = column(int32, "The chip's module, or -1 if nothing is connected here.")
    corner = column(int32, "The ch0 and ch1 of its row 0 and column 0.", "cells", shape=(2,))
    step = column(int8, "1 or -1: how ch0 runs with the row, and ch1 with the column.", shape=(2,))
    plain_address = column(int8, "1 if its words hold row and column as they are.")
    dead = column(int8, "1 if its words are dropped.")
    pedestal = column(float32, "The ADC value of no charge.")
    gain = column(float32, "The charge of one ADC count.")


class WordCounts(Table, rows=len(WORD_KINDS)):
    """Pixels, fillers, error words, and words of an unknown chip, of a dead chip, and with a bad address."""

    words = column(int32, "How many there are of this kind.")


def locate_word(word: int, board: int, cabling: Cabling, sensors: Sensors) -> tuple[int, int, int, int]:
    """Its kind and, for a pixel, its row of the cabling, ch0 and ch1."""
    link, number = word >> 26, word >> 21 & 0x1F
    if word == 0 or number >= FIRST_ERROR_CODE:
        return FILLER if word == 0 else ERROR_WORD, 0, 0, 0
    chip = (board * LINKS + link - 1) * CHIPS_PER_LINK + number
    if not (1 <= link <= LINKS and 1 <= number <= CHIPS_PER_LINK and chip < len(cabling) and cabling.module[chip] >= 0):
        return UNKNOWN_CHIP, 0, 0, 0
    if cabling.dead[chip]:
        return DEAD_CHIP, 0, 0, 0
    if cabling.plain_address[chip]:
        row, col = word >> 8 & 0x7F, word >> 15 & 0x3F
    else:  # pixels are numbered in a zigzag down a double column
        row, col = CHIP_ROWS - (word >> 9 & 0x7F), 2 * (word >> 16 & 0x1F) + (word >> 8 & 1)
    ch0, ch1 = cabling.corner[chip, 0] + cabling.step[chip, 0] * row, cabling.corner[chip, 1] + cabling.step[chip, 1] * col
    on_module = 0 <= ch0 < sensors.channels0[cabling.module[chip]] and 0 <= ch1 < sensors.channels1[cabling.module[chip]]
    return PIXEL if 0 <= row < CHIP_ROWS and col < CHIP_COLUMNS and on_module else BAD_ADDRESS, chip, ch0, ch1


@kernel(over=Words)
def decode_words(i: int, words: Words, cabling: Cabling, sensors: Sensors, cells: Out[Cells], counts: Out[WordCounts]) -> None:
    """Look up a word's chip, find its pixel on the module, and turn ADC counts into charge."""
    word = int(words.word[i])
    kind, chip, ch0, ch1 = locate_word(word, int(words.board[i]), cabling, sensors)
    if i == 0:  # all count as pixels at first: if each added 1 there, the threads would queue
        atomic_add(counts.words, PIXEL, len(words))
    if kind != PIXEL:
        atomic_add(counts.words, PIXEL, -1)
        atomic_add(counts.words, kind, 1)
    cells.module[i] = -1
    if kind == PIXEL:
        cells.module[i], cells.ch0[i], cells.ch1[i] = cabling.module[chip], ch0, ch1
        cells.charge[i] = max(cabling.gain[chip] * (float(word & 0xFF) - cabling.pedestal[chip]), 0.0)


DECODING = Processor("decoding", [decode_words], __doc__)
