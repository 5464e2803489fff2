"""Rebuild the clusters' positions: a thread for each trail replays the track model, and one for each row adds up its strays."""

from numpy import float32

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import local
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Ranges
from reco.tpc.compression.tables import Residuals, RowStrays, TrailHeads
from reco.tpc.compression.track_model import BEND, STATE_SIZE, expect, first_bend, observe, pad_after
from reco.tpc.detector import Chamber, PadRows
from reco.tpc.packing import POSITION_STEPS, TIME_BITS, TIME_MASK, LooseClusters, copy_cluster


class TrailStarts(Ranges, rows=TrailHeads):
    """Each trail's stretch of the residuals."""


class StrayStarts(Ranges, rows=RowStrays):
    """Each pad row's stretch of the strays, which are the last of the residuals."""


@kernel(over=TrailHeads)
def size_trails(i: int, heads: TrailHeads, trails: Out[TrailStarts]) -> None:
    """Only the lengths are stored. A scan gives the starts."""
    trails.count[i] = heads.clusters[i]


@kernel(over=RowStrays)
def size_rows(i: int, strays: RowStrays, rows: Out[StrayStarts]) -> None:
    """The same for the rows."""
    rows.count[i] = strays.clusters[i]


@kernel(over=Residuals)
def copy_bodies(i: int, residuals: Residuals, loose: Out[LooseClusters]) -> None:
    """Charges and widths need no decoding, so each cluster copies its own."""
    copy_cluster(residuals, i, loose, i)


def place(k: int, pad_row: int, pad: int, time: int, residuals: Residuals, chamber: Chamber, loose: LooseClusters) -> None:
    loose.sector[k], loose.row[k], loose.packed_pad[k] = pad_row // chamber.rows[0], pad_row % chamber.rows[0], pad
    loose.time_and_flags[k] = residuals.time_and_flags[k] >> TIME_BITS << TIME_BITS | time


@kernel(over=TrailHeads, always_exact=True)
def replay_trails(
    i: int,
    heads: TrailHeads,
    trails: TrailStarts,
    residuals: Residuals,
    chamber: Chamber,
    pad_rows: PadRows,
    loose: InOut[LooseClusters],
) -> None:
    """Make the encoder's predictions again, and add the residuals."""
    state, sector, row = local(STATE_SIZE, float32), 0, 0
    state[BEND], last_row, last_pad, last_time = first_bend(heads.q_over_pt[i], chamber), -1, 0, 0
    for k in range(trails.start[i], trails.start[i] + trails.count[i]):
        sector, row = (sector + residuals.sector[k]) % (2 * chamber.sectors[0]), (row + residuals.row[k]) % chamber.rows[0]
        pad_row = sector * chamber.rows[0] + row
        expected_pad, expected_later = expect(last_row, last_pad, pad_row, chamber, pad_rows, state)
        pad, time = (
            expected_pad + residuals.packed_pad[k] & 0xFFFF,
            last_time + expected_later + residuals.time_and_flags[k] & TIME_MASK,
        )
        place(k, pad_row, pad, time, residuals, chamber, loose)
        observe(last_row, pad_row, pad, time - last_time, chamber, pad_rows, state)
        last_row, last_pad, last_time = pad_row, pad, time


@kernel(over=RowStrays)
def rebuild_strays(
    i: int, rows: StrayStarts, residuals: Residuals, chamber: Chamber, pad_rows: PadRows, loose: InOut[LooseClusters]
) -> None:
    """Add up a row's differences."""
    first, pad, time = len(residuals) - rows.start[len(rows) - 1] - rows.count[len(rows) - 1] + rows.start[i], 0, 0
    for k in range(first, first + rows.count[i]):
        pad = pad_after(pad, residuals.packed_pad[k], pad_rows.pads[i] * POSITION_STEPS)
        time = time + residuals.time_and_flags[k] & TIME_MASK
        place(k, i, pad, time, residuals, chamber, loose)


DECODING = Processor(
    "decoding",
    [size_trails, Scan(TrailStarts), size_rows, Scan(StrayStarts), copy_bodies, replay_trails, rebuild_strays],
    __doc__,
)
