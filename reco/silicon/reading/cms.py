"""One raw event of CMS's Phase-1 pixel detector with its cabling map, as the pixel-standalone project dumps it."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from reco.engine.errors import RecoError
from reco.io.unpack import unpacked
from reco.pixels.decoding import CHIP_COLUMNS, CHIP_ROWS
from reco.silicon.bare_modules import BareModules
from reco.silicon.event import RawEvent

SUFFIXES = (".bin", ".bin.gz")
MAP_ROWS = 57_600
MODULES = 1_856
CHIPS_IN_A_ROW = 8
MODULE_CHANNELS = np.array([2 * CHIP_ROWS, CHIPS_IN_A_ROW * CHIP_COLUMNS])
FIRST_RING_AT_POSITIVE_Z = 5  # of the eight along a barrel, counted from 1
MAP_COLUMNS = ("board", "link", "chip", "raw_id", "position", "module")
HEADER = np.dtype(
    [*((name, "<u4", MAP_ROWS) for name in MAP_COLUMNS), ("bad", "u1", MAP_ROWS), ("padding", "u1", 128), ("words", "<u4")]
)


def _chips_on_modules(position: np.ndarray, turned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each chip's corner and step, as the table of the cabling has them.

    A module has two rows of eight chips, and the second row is the first turned by 180°. CMS also turns whole modules:
    the forward ones, and those at negative z in all barrels but the first. That exchanges the two rows.
    """
    corner = np.stack([np.full(len(position), 2 * CHIP_ROWS - 1), CHIP_COLUMNS * (position % CHIPS_IN_A_ROW)], axis=1)
    step = np.array([-1, 1])
    is_turned = ((position >= CHIPS_IN_A_ROW) != turned)[:, None]
    return np.where(is_turned, MODULE_CHANNELS - 1 - corner, corner), np.where(is_turned, -step, step)


def read_dump(path: Path, number: int) -> RawEvent:
    content = unpacked(path)
    header = np.frombuffer(content.ljust(HEADER.itemsize, b"\0"), HEADER, 1)[0]
    count = int(header["words"])
    if len(content) != (size := HEADER.itemsize + 4 * count + count // 2) or count % 2:
        raise RecoError(f"{path} is no whole CMS pixel dump: it has {len(content):,} bytes, and its header calls for {size:,}.")
    words = np.frombuffer(content, "<u4", count, HEADER.itemsize)
    boards = np.repeat(np.frombuffer(content, "u1", offset=HEADER.itemsize + 4 * count), 2)  # one for every two words

    raw_id = header["raw_id"]
    in_barrel = (raw_id >> 25 & 7) == 1
    in_first_barrel = in_barrel & ((raw_id >> 20 & 15) == 1)
    at_positive_z = in_barrel & ((raw_id >> 2 & 0x3FF) >= FIRST_RING_AT_POSITIVE_Z)
    position = header["position"].astype(int)
    known = (header["module"] < MODULES) & (position < 2 * CHIPS_IN_A_ROW)
    corner, step = _chips_on_modules(np.where(known, position, 0), turned=~(in_first_barrel | at_positive_z))
    cabling = {
        "module": np.where(known, header["module"].astype(int), -1),
        "corner": corner,
        "step": step,
        "plain_address": in_first_barrel,
        "dead": header["bad"] != 0,
        "pedestal": np.zeros(MAP_ROWS),  # the dump has no calibration, so charges stay in ADC counts
        "gain": np.ones(MAP_ROWS),
    }
    channels = np.tile(MODULE_CHANNELS, (MODULES, 1))
    return RawEvent({"word": words, "board": boards}, BareModules("CMS pixels", channels, cabling), number=number, sources=[path])
