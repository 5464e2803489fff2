"""How modules are cabled to read-out boards, and how cells become raw words."""

from __future__ import annotations

import numpy as np

from reco.engine.event import typed_columns
from reco.engine.table import Columns
from reco.pixels.decoding import CHIP_COLUMNS, CHIP_ROWS, CHIPS_PER_LINK, LINKS, Cabling

CHIP = np.array([CHIP_ROWS, CHIP_COLUMNS])
MEAN_GAIN = 0.3  # thousand electrons for one ADC count


def _chips(channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many chips cover each module along either axis, and its first row of the cabling. Row 0 has no address."""
    tiles = -(-channels // CHIP)
    return tiles, 1 + np.cumsum(tiles.prod(axis=1)) - tiles.prod(axis=1)


def standard_cabling(channels: np.ndarray) -> Columns:
    """Chips tile each module, and fill the links in turn. Gains and pedestals vary from chip to chip in a fixed pattern."""
    tiles, first = _chips(channels)
    module = np.repeat(np.arange(len(tiles)), tiles.prod(axis=1))
    chip = np.arange(len(module) + 1)
    corner = np.stack(np.divmod(chip[1:] - first[module], tiles[module, 1]), axis=1) * CHIP
    columns = {"module": np.append(-1, module), "corner": np.vstack([[0, 0], corner]), "step": np.ones((len(chip), 2))}
    columns |= {
        "plain_address": 0 * chip,
        "dead": 0 * chip,
        "pedestal": 8 + chip % 13,
        "gain": MEAN_GAIN * (0.85 + chip % 7 / 20),
    }
    return typed_columns(Cabling, columns)


def encode(cells: Columns, channels: np.ndarray, cabling: Columns) -> Columns:
    """One word for each cell, by the standard cabling. The ADC saturates at 255."""
    tiles, first = _chips(channels)
    module, (tile0, row), (tile1, column) = cells["module"], *(np.divmod(cells[f"ch{k}"].astype(int), CHIP[k]) for k in (0, 1))
    chip = first[module] + tile0 * tiles[module, 1] + tile1
    board, link, number = np.unravel_index(chip - 1, (2**16, LINKS, CHIPS_PER_LINK))
    adc = np.minimum(np.round(cells["charge"] / cabling["gain"][chip] + cabling["pedestal"][chip]), 255).astype(int)
    pixel = 2 * (CHIP_ROWS - row) + column % 2
    return {"word": (link + 1) << 26 | (number + 1) << 21 | column // 2 << 16 | pixel << 8 | adc, "board": board}
