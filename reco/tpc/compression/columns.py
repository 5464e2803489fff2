"""The columns that are entropy-coded, in the order of decoding, and the context of each. They are part of the file format."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reco.engine.table import Columns, Table
from reco.tpc.compression.entropy import tokens_of
from reco.tpc.compression.tables import Residuals, RowStrays, TrailHeads
from reco.tpc.packing import TIME_BITS, TIME_MASK

Tables = dict[type[Table], Columns]


class Sizes(NamedTuple):
    """Of a chunk."""

    trails: int
    rows: int
    attached: int
    strays: int


class Coded(NamedTuple):
    length: Callable[[Sizes], int]
    contexts: int = 1
    context: Callable[[Columns, Sizes], np.ndarray] | None = None  # from the columns before it


def _all(sizes: Sizes) -> int:
    return sizes.attached + sizes.strays


def _spread(columns: Columns) -> np.ndarray:
    """How much more charge a cluster has than its peak, in eighths of a doubling."""
    return np.clip(tokens_of(columns["q_tot"]).astype(np.int16) - tokens_of(columns["q_max"]), 0, 31)


def _width(values: np.ndarray) -> np.ndarray:
    return np.minimum((values.astype(np.int16) + 4) // 5, 7)


def _blur(width: str) -> Callable[[Columns, Sizes], np.ndarray]:
    def context(columns: Columns, sizes: Sizes) -> np.ndarray:
        on_trails = slice(sizes.attached)
        is_split, follows = columns["flags"][on_trails] & 3 > 0, np.minimum(columns["row_step"], 3) == 1
        return _width(columns[width][on_trails]) + 8 * is_split + 16 * follows + 32 * (columns["row_step"] > 16)

    return context


CODED = {
    "trail_length": Coded(lambda sizes: sizes.trails),
    "q_over_pt": Coded(lambda sizes: sizes.trails),
    "row_strays": Coded(lambda sizes: sizes.rows),
    "q_tot": Coded(_all, 2, lambda _, sizes: np.arange(_all(sizes)) < sizes.attached),
    "q_max": Coded(_all, 112, lambda c, _: tokens_of(c["q_tot"])),
    "sigma_pad": Coded(_all, 128, lambda c, _: _spread(c) + 32 * np.minimum(tokens_of(c["q_max"]) // 14, 3)),
    "sigma_time": Coded(_all, 256, lambda c, _: _spread(c) + 32 * _width(c["sigma_pad"])),
    "flags": Coded(_all, 64, lambda c, _: _width(c["sigma_pad"]) + 8 * _width(c["sigma_time"])),
    "row_step": Coded(lambda sizes: sizes.attached),
    "sector_step": Coded(lambda sizes: sizes.attached, 4, lambda c, _: np.minimum(c["row_step"], 3)),
    "pad_residual": Coded(lambda sizes: sizes.attached, 48, _blur("sigma_pad")),
    "time_residual": Coded(lambda sizes: sizes.attached, 48, _blur("sigma_time")),
    "time_step": Coded(lambda sizes: sizes.strays),
    "pad_step": Coded(lambda sizes: sizes.strays, 16, lambda c, _: np.minimum(tokens_of(c["time_step"]) // 8, 15)),
}
BODY = ("q_tot", "q_max", "sigma_pad", "sigma_time")


def context_of(name: str, columns: Columns, sizes: Sizes) -> np.ndarray:
    coded = CODED[name]
    return np.zeros(coded.length(sizes), np.uint8) if coded.context is None else coded.context(columns, sizes).astype(np.uint8)


def _folded(values: np.ndarray, bits: int) -> np.ndarray:
    """0, -1, 1, -2 and so on, wrapped within so many bits, become 0, 1, 2, 3."""
    values = values.astype(np.uint32)
    return (values << 1 ^ (values >> bits - 1 & 1) * np.uint32(2**bits - 1)) & 2**bits - 1


def _unfolded(values: np.ndarray, bits: int) -> np.ndarray:
    return (values >> 1 ^ (values & 1) * np.uint32(2**bits - 1)) & 2**bits - 1


def to_columns(tables: Tables) -> tuple[Columns, Sizes]:
    heads, strays, residuals = tables[TrailHeads], tables[RowStrays]["clusters"], tables[Residuals]
    sizes = Sizes(len(heads["clusters"]), len(strays), int(heads["clusters"].sum()), int(strays.sum()))
    n, pad, time = sizes.attached, _folded(residuals["packed_pad"], 16), residuals["time_and_flags"] & TIME_MASK
    columns = {"trail_length": heads["clusters"], "q_over_pt": _folded(heads["q_over_pt"], 8), "row_strays": strays}
    columns |= {name: residuals[name] for name in BODY} | {"flags": residuals["time_and_flags"] >> TIME_BITS}
    columns |= {"row_step": residuals["row"][:n], "sector_step": residuals["sector"][:n], "pad_residual": pad[:n]}
    return columns | {"time_residual": _folded(time[:n], TIME_BITS), "time_step": time[n:], "pad_step": pad[n:]}, sizes


def to_tables(columns: Columns, sizes: Sizes) -> Tables:
    if (int(columns["trail_length"].sum()), int(columns["row_strays"].sum())) != (sizes.attached, sizes.strays):
        raise ValueError("its trails and rows do not hold its clusters")
    time = np.concatenate([_unfolded(columns["time_residual"], TIME_BITS), columns["time_step"] & TIME_MASK])
    residuals = {name: columns[name] for name in BODY} | {"time_and_flags": columns["flags"] << TIME_BITS | time}
    residuals |= {name: np.pad(columns[f"{name}_step"], (0, sizes.strays)) for name in ("sector", "row")}
    residuals["packed_pad"] = _unfolded(np.concatenate([columns["pad_residual"], columns["pad_step"]]), 16)
    heads = {"clusters": columns["trail_length"], "q_over_pt": _unfolded(columns["q_over_pt"], 8)}
    tables: Tables = {TrailHeads: heads, RowStrays: {"clusters": columns["row_strays"]}, Residuals: residuals}
    return {
        table: {name: given[name].astype(c.dtype) for name, c in table.table_columns.items()} for table, given in tables.items()
    }
