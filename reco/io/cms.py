"""One raw event of CMS's Phase-1 pixel detector with its cabling map, as the pixel-standalone project dumps it."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from reco.engine.errors import RecoError
from reco.io.unpack import unpacked
from reco.silicon.decoding import CHIP_COLUMNS, CHIP_ROWS
from reco.silicon.event import RawEvent
from reco.silicon.readout import BareModules

SUFFIXES = (".bin", ".bin.gz")
MAP_ROWS, MODULES, CHIPS_IN_A_ROW = 57_600, 1_856, 8
MAP_COLUMNS = ("board", "link", "chip", "raw_id", "position", "module")
HEADER = np.dtype(
    [*((name, "<u4", MAP_ROWS) for name in MAP_COLUMNS), ("bad", "u1", MAP_ROWS), ("padding", "u1", 128), ("words", "<u4")]
)


def read_dump(path: Path) -> RawEvent:
    content = unpacked(path)
    header = np.frombuffer(content.ljust(HEADER.itemsize, b"\0"), HEADER, 1)[0]
    count = int(header["words"])
    if len(content) != (size := HEADER.itemsize + 4 * count + count // 2) or count % 2:
        raise RecoError(f"{path} is no whole CMS pixel dump: it has {len(content):,} bytes, and its header calls for {size:,}.")
    words = np.frombuffer(content, "<u4", count, HEADER.itemsize)
    boards = np.repeat(np.frombuffer(content, "u1", offset=HEADER.itemsize + 4 * count), 2)  # one for every two words

    # A module has two rows of eight chips, and the first row is turned round.
    position, raw_id = header["position"].astype(int), header["raw_id"]
    known, turned = (header["module"] < MODULES) & (position < 2 * CHIPS_IN_A_ROW), position < CHIPS_IN_A_ROW
    ch1 = np.where(turned, CHIP_COLUMNS * position, CHIP_COLUMNS * (2 * CHIPS_IN_A_ROW - position) - 1)
    cabling = {
        "module": np.where(known, header["module"].astype(int), -1),
        "corner": np.stack([turned * (2 * CHIP_ROWS - 1), ch1 * known], axis=1),
        "step": np.where(turned[:, None], [-1, 1], [1, -1]),
        "plain_address": (raw_id >> 25 & 7 == 1) & (raw_id >> 20 & 15 == 1),
        "dead": header["bad"] != 0,
        "pedestal": np.zeros(MAP_ROWS),  # the dump has no calibration, so charges stay in ADC counts
        "gain": np.ones(MAP_ROWS),
    }
    channels = np.tile([2 * CHIP_ROWS, CHIPS_IN_A_ROW * CHIP_COLUMNS], (MODULES, 1))
    return RawEvent({"word": words, "board": boards}, BareModules("CMS pixels", channels, cabling), sources=[path])
