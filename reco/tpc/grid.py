"""Sort each row's hits into a grid of cells in y and z, with about one hit in each, so that a search reads only those near it.

Within a cell the hits stay in order of arrival. No search depends on that: each takes its best hit by a total order.
"""

from typing import NamedTuple

from numpy import float32, int32

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Ranges, Table, Total, column
from reco.parallel.buckets import Cursors
from reco.tpc.detector import PadRows
from reco.tpc.hits import Hits

COLUMNS = 8  # cells across a row
NEIGHBOURHOOD = 60.0  # mm in z, either way
LONGEST_CELL = 300.0  # mm in z, so that a busy collision in a long, quiet frame still spreads over many


class Grids(Ranges, rows=PadRows):
    """Each pad row's cells: slices in z, each of eight columns in y."""

    first_z = column(float32, "Where the first slice begins.", "mm")
    slices_per_mm = column(float32, "The inverse of a slice's length.", "1/mm")
    columns_per_mm = column(float32, "The inverse of a column's width.", "1/mm")


class GridCells(Ranges, rows=Total(Grids)):
    """Each cell's stretch of the grid's hits."""

    most_pairs = 1e10


class CellCursors(Cursors, rows=GridCells):
    """How far each cell is filled."""


class GridHits(Table, rows=Total(GridCells), cleared=False, unordered=True):
    """The hits, cell by cell, with what a search reads of them."""

    hit = column(int32, "A row of the hits.")
    local_y = column(float32, "The position along the row.", "mm")
    z = column(float32, "The position along the beam.", "mm")


class Window(NamedTuple):
    """The cells that a search must read: `columns` neighbours in each of `slices`."""

    first_cell: int
    slices: int
    columns: int


def column_of(pad_row: int, y: float, grids: Grids) -> int:
    return min(max(int(y * grids.columns_per_mm[pad_row] + 0.5 * float(COLUMNS)), 0), COLUMNS - 1)


def slice_of(pad_row: int, z: float, grids: Grids) -> int:
    return min(max(int((z - grids.first_z[pad_row]) * grids.slices_per_mm[pad_row]), 0), grids.count[pad_row] // COLUMNS - 1)


def window(pad_row: int, y: float, z: float, half_y: float, half_z: float, grids: Grids) -> Window:
    left, right = column_of(pad_row, y - half_y, grids), column_of(pad_row, y + half_y, grids)
    low, high = slice_of(pad_row, z - half_z, grids), slice_of(pad_row, z + half_z, grids)
    return Window(grids.start[pad_row] + low * COLUMNS + left, high - low + 1, right - left + 1)


def hits_in_slice(k: int, area: Window, cells: GridCells) -> range:
    """Rows of the grid's hits. Neighbouring columns are neighbours in memory too."""
    first = area.first_cell + k * COLUMNS
    last = first + area.columns - 1
    return range(cells.start[first], cells.start[last] + cells.count[last])


def first_hit_from(pad_row: int, hits: Hits) -> int:
    low, high = 0, len(hits)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if hits.pad_row[middle] < pad_row else (low, middle)
    return low


@kernel(over=PadRows)
def size_grids(i: int, pad_rows: PadRows, hits: Hits, grids: Out[Grids]) -> None:
    """A row's grid spans its hits, and has about as many cells as it has hits."""
    first, end = first_hit_from(i, hits), first_hit_from(i + 1, hits)
    low = high = hits.z[first] if first < end else 0.0
    for hit in range(first, end):
        low, high = min(low, hits.z[hit]), max(high, hits.z[hit])
    slices = max((end - first) // COLUMNS, min(int((high - low) / LONGEST_CELL), end - first)) + 1
    grids.count[i], grids.first_z[i], grids.slices_per_mm[i] = slices * COLUMNS, low, float(slices) / (high - low + 1.0)
    grids.columns_per_mm[i] = float(COLUMNS) / (float(pad_rows.pads[i]) * pad_rows.pad_width[i])


def cell_of(hit: int, hits: Hits, grids: Grids) -> int:
    return window(hits.pad_row[hit], hits.local_y[hit], hits.z[hit], 0.0, 0.0, grids).first_cell


@kernel(over=Hits)
def count_cell_hits(i: int, hits: Hits, grids: Grids, cells: Out[GridCells]) -> None:
    """Count each cell's hits."""
    atomic_add(cells.count, cell_of(i, hits, grids), 1)


@kernel(over=Hits)
def fill_cells(i: int, hits: Hits, grids: Grids, cells: GridCells, cursors: Out[CellCursors], placed: Out[GridHits]) -> None:
    """Each hit takes the next free place in its cell."""
    cell = cell_of(i, hits, grids)
    k = cells.start[cell] + atomic_add(cursors.filled, cell, 1)
    placed.hit[k], placed.local_y[k], placed.z[k] = i, hits.local_y[i], hits.z[i]


@kernel(over=Hits)
def measure_crowding(i: int, grids: Grids, cells: GridCells, hits: InOut[Hits]) -> None:
    """Count the hits in a stretch of the row around this one. That tells how often a search finds one by chance."""
    pad_row, z = hits.pad_row[i], hits.z[i]
    low, high = slice_of(pad_row, z - NEIGHBOURHOOD, grids), slice_of(pad_row, z + NEIGHBOURHOOD, grids)
    first, last = grids.start[pad_row] + low * COLUMNS, grids.start[pad_row] + (high + 1) * COLUMNS - 1
    length = max(float(high + 1 - low) / grids.slices_per_mm[pad_row], 2.0 * NEIGHBOURHOOD)
    found = cells.start[last] + cells.count[last] - cells.start[first]
    hits.crowding[i] = float(found) * grids.columns_per_mm[pad_row] / (float(COLUMNS) * length)


GRID = Processor("grid", [size_grids, Scan(Grids), count_cell_hits, Scan(GridCells), fill_cells, measure_crowding], __doc__)
