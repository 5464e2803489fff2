"""The columns that are entropy-coded, in the order of decoding, and the context of each. They are part of the file format."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reco.engine.table import Columns, Table
from reco.tpc.compression.entropy import tokens_of
from reco.tpc.compression.tables import Residuals, RowStrays, TrailHeads
from reco.tpc.packing import SPLIT_IN_PAD, SPLIT_IN_TIME, TIME_BITS, TIME_MASK

Tables = dict[type[Table], Columns]


class Sizes(NamedTuple):
    """How many trails and pad rows a chunk has, and how many clusters on trails and off them."""

    trails: int
    rows: int
    attached: int
    strays: int


class Coded(NamedTuple):
    length: Callable[[Sizes], int]
    contexts: int = 1
    context: Callable[[Columns, Sizes], np.ndarray] | None = None  # from the columns before it


def _n_clusters(sizes: Sizes) -> int:
    return sizes.attached + sizes.strays


def _charge_ratio(columns: Columns) -> np.ndarray:
    """How much more charge a cluster has than its peak, in eighths of a doubling."""
    return np.clip(tokens_of(columns["q_tot"]).astype(np.int16) - tokens_of(columns["q_max"]), 0, 31)


def _width_class(values: np.ndarray) -> np.ndarray:
    return np.minimum((values.astype(np.int16) + 4) // 5, 7)


def _residual_context(width: str) -> Callable[[Columns, Sizes], np.ndarray]:
    """A residual is larger for a wide or split cluster, and after a gap in the trail."""

    def context(columns: Columns, sizes: Sizes) -> np.ndarray:
        on_trails = slice(sizes.attached)
        is_split = (columns["flags"][on_trails] & (SPLIT_IN_PAD | SPLIT_IN_TIME)) > 0
        is_in_next_row = columns["row_step"] == 1
        is_far = columns["row_step"] > 16
        return _width_class(columns[width][on_trails]) + 8 * is_split + 16 * is_in_next_row + 32 * is_far

    return context


CODED = {
    "trail_length": Coded(lambda sizes: sizes.trails),
    "q_over_pt": Coded(lambda sizes: sizes.trails),
    "row_strays": Coded(lambda sizes: sizes.rows),
    "q_tot": Coded(_n_clusters, 2, lambda _, sizes: np.arange(_n_clusters(sizes)) < sizes.attached),
    "q_max": Coded(_n_clusters, 112, lambda c, _: tokens_of(c["q_tot"])),
    "sigma_pad": Coded(_n_clusters, 128, lambda c, _: _charge_ratio(c) + 32 * np.minimum(tokens_of(c["q_max"]) // 14, 3)),
    "sigma_time": Coded(_n_clusters, 256, lambda c, _: _charge_ratio(c) + 32 * _width_class(c["sigma_pad"])),
    "flags": Coded(_n_clusters, 64, lambda c, _: _width_class(c["sigma_pad"]) + 8 * _width_class(c["sigma_time"])),
    "row_step": Coded(lambda sizes: sizes.attached),
    "sector_step": Coded(lambda sizes: sizes.attached, 4, lambda c, _: np.minimum(c["row_step"], 3)),
    "pad_residual": Coded(lambda sizes: sizes.attached, 48, _residual_context("sigma_pad")),
    "time_residual": Coded(lambda sizes: sizes.attached, 48, _residual_context("sigma_time")),
    "time_step": Coded(lambda sizes: sizes.strays),
    "pad_step": Coded(lambda sizes: sizes.strays, 16, lambda c, _: np.minimum(tokens_of(c["time_step"]) // 8, 15)),
}
CHARGES_AND_WIDTHS = ("q_tot", "q_max", "sigma_pad", "sigma_time")


def context_of(name: str, columns: Columns, sizes: Sizes) -> np.ndarray:
    coded = CODED[name]
    return np.zeros(coded.length(sizes), np.uint8) if coded.context is None else coded.context(columns, sizes).astype(np.uint8)


def _to_zigzag(values: np.ndarray, bits: int) -> np.ndarray:
    """Signed numbers of `bits` bits, ordered by size: 0, -1, 1, -2 and so on become 0, 1, 2, 3."""
    values = values.astype(np.uint32)
    all_bits = np.uint32(2**bits - 1)
    is_negative = (values >> (bits - 1)) & 1
    return ((values << 1) ^ (is_negative * all_bits)) & all_bits


def _from_zigzag(values: np.ndarray, bits: int) -> np.ndarray:
    all_bits = np.uint32(2**bits - 1)
    is_negative = values & 1
    return ((values >> 1) ^ (is_negative * all_bits)) & all_bits


def to_columns(tables: Tables) -> tuple[Columns, Sizes]:
    """A chunk's tables as the columns of CODED."""
    heads = tables[TrailHeads]
    strays = tables[RowStrays]["clusters"]
    residuals = tables[Residuals]
    sizes = Sizes(len(heads["clusters"]), len(strays), int(heads["clusters"].sum()), int(strays.sum()))
    on_trails = slice(sizes.attached)
    of_strays = slice(sizes.attached, None)
    pad = _to_zigzag(residuals["packed_pad"], 16)
    time = residuals["time_and_flags"] & TIME_MASK
    columns = {
        "trail_length": heads["clusters"],
        "q_over_pt": _to_zigzag(heads["q_over_pt"], 8),
        "row_strays": strays,
        **{name: residuals[name] for name in CHARGES_AND_WIDTHS},
        "flags": residuals["time_and_flags"] >> TIME_BITS,
        "row_step": residuals["row"][on_trails],
        "sector_step": residuals["sector"][on_trails],
        "pad_residual": pad[on_trails],
        "time_residual": _to_zigzag(time[on_trails], TIME_BITS),
        "time_step": time[of_strays],
        "pad_step": pad[of_strays],
    }
    return columns, sizes


def _typed(table: type[Table], columns: Columns) -> Columns:
    """Numbers wrap around, so that the unsigned ones become signed where the table's are."""
    return {name: columns[name].astype(column.dtype) for name, column in table.table_columns.items()}


def to_tables(columns: Columns, sizes: Sizes) -> Tables:
    """Undo `to_columns`."""
    if int(columns["trail_length"].sum()) != sizes.attached or int(columns["row_strays"].sum()) != sizes.strays:
        raise ValueError("its trails and rows do not hold its clusters")
    time = np.concatenate([_from_zigzag(columns["time_residual"], TIME_BITS), columns["time_step"] & TIME_MASK])
    residuals = {
        "sector": np.pad(columns["sector_step"], (0, sizes.strays)),
        "row": np.pad(columns["row_step"], (0, sizes.strays)),
        "time_and_flags": (columns["flags"] << TIME_BITS) | time,
        "packed_pad": _from_zigzag(np.concatenate([columns["pad_residual"], columns["pad_step"]]), 16),
        **{name: columns[name] for name in CHARGES_AND_WIDTHS},
    }
    heads = {"clusters": columns["trail_length"], "q_over_pt": _from_zigzag(columns["q_over_pt"], 8)}
    return {
        TrailHeads: _typed(TrailHeads, heads),
        RowStrays: _typed(RowStrays, {"clusters": columns["row_strays"]}),
        Residuals: _typed(Residuals, residuals),
    }
