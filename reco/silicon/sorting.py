"""Put the cells in one canonical order, whatever order they arrived in: by module, then ch0, ch1 and time.

It is a bucket sort. Each module gets as many buckets as it has cells, so a flooded module sorts as fast as a quiet one.
Cells on masked modules, or on none, are dropped. Of several cells at one address, the one with the largest charge counts, and the
others are marked as duplicates.
"""

from numpy import float32, int8, int32, uint16

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add
from reco.engine.steps import Processor
from reco.engine.table import Out, Ranges, Table, Total, column


class Cells(Table):
    """The input: one row for each pixel or strip that fired, in any order."""

    module = column(int32, "The cell's module: a row of the detector's tables; -1 for a raw word that holds no pixel.")
    ch0 = column(uint16, "The channel along the module's u axis.")
    ch1 = column(uint16, "The channel along the module's v axis.")
    time = column(uint16, "The frame or bunch crossing, or 0 if the input has none.")
    charge = column(float32, "The collected charge, in the input's units.")


class Sensors(Table):
    """What sorting and clustering need to know of each module."""

    channels0 = column(int32, "How many channels there are along u.")
    channels1 = column(int32, "How many channels there are along v.")
    masked = column(int8, "1 if the module's cells are ignored.")


class ModuleCells(Ranges, rows=Sensors):
    """Each module's stretch of the sorted cells."""


class Buckets(Ranges, rows=Total(ModuleCells)):
    """Equal parts of a module's addresses, and the cells that fall in each."""

    most_pairs = 2e9


class BucketCursors(Table, rows=Buckets):
    """How far each bucket is filled."""

    filled = column(int32, "How many cells have taken their place in the bucket.")


class BucketedCells(Table, rows=Total(ModuleCells), cleared=False, unordered=True):
    """The cells, bucket by bucket. Within a bucket they are in order of arrival."""

    cell = column(int32, "The row of the input cells.")


class SortedCells(Cells, rows=Total(ModuleCells), cleared=False):
    """The cells in canonical order."""

    cell = column(int32, "The row of the input cells.")
    duplicate = column(int8, "1 if an earlier row has the same address.")


def is_live(i: int, cells: Cells, sensors: Sensors) -> bool:
    return cells.module[i] >= 0 and not sensors.masked[cells.module[i]]


@kernel(over=Cells)
def count_cells(i: int, cells: Cells, sensors: Sensors, modules: Out[ModuleCells]) -> None:
    """Count each module's cells. A sum of integers is the same in any order."""
    if is_live(i, cells, sensors):
        atomic_add(modules.count, cells.module[i], 1)


def bucket_of(i: int, cells: Cells, sensors: Sensors, modules: ModuleCells) -> int:
    module = cells.module[i]
    address = cells.ch0[i] * sensors.channels1[module] + cells.ch1[i]
    addresses = sensors.channels0[module] * sensors.channels1[module]
    # Rounding may move a border between buckets, but never changes their order.
    share = float(address) / float(addresses)
    return modules.start[module] + min(int(share * float(modules.count[module])), modules.count[module] - 1)


@kernel(over=Cells)
def count_buckets(i: int, cells: Cells, sensors: Sensors, modules: ModuleCells, buckets: Out[Buckets]) -> None:
    """Count each bucket's cells."""
    if is_live(i, cells, sensors):
        atomic_add(buckets.count, bucket_of(i, cells, sensors, modules), 1)


@kernel(over=Cells)
def fill_buckets(
    i: int,
    cells: Cells,
    sensors: Sensors,
    modules: ModuleCells,
    buckets: Buckets,
    cursors: Out[BucketCursors],
    bucketed: Out[BucketedCells],
) -> None:
    """Each cell takes the next free place in its bucket. Which place that is depends on thread order."""
    if is_live(i, cells, sensors):
        bucket = bucket_of(i, cells, sensors, modules)
        bucketed.cell[buckets.start[bucket] + atomic_add(cursors.filled, bucket, 1)] = i


def address_of(i: int, cells: Cells) -> int:
    return cells.ch0[i] << 32 | cells.ch1[i] << 16 | cells.time[i]


@kernel(over=BucketedCells)
def sort_buckets(
    i: int,
    bucketed: BucketedCells,
    cells: Cells,
    sensors: Sensors,
    modules: ModuleCells,
    buckets: Buckets,
    ordered: Out[SortedCells],
) -> None:
    """Each cell counts those in its bucket that come before it, and so knows its row. Arrival no longer matters."""
    cell = bucketed.cell[i]
    address, charge = address_of(cell, cells), cells.charge[cell]
    bucket = bucket_of(cell, cells, sensors, modules)
    row, duplicate = buckets.start[bucket], False
    for j in range(buckets.start[bucket], buckets.start[bucket] + buckets.count[bucket]):
        other = bucketed.cell[j]
        row += address_of(other, cells) < address
        if address_of(other, cells) == address and other != cell:
            if cells.charge[other] > charge or (cells.charge[other] == charge and other < cell):
                row, duplicate = row + 1, True
    ordered.module[row] = cells.module[cell]
    ordered.ch0[row] = cells.ch0[cell]
    ordered.ch1[row] = cells.ch1[cell]
    ordered.time[row] = cells.time[cell]
    ordered.charge[row] = charge
    ordered.cell[row] = cell
    ordered.duplicate[row] = duplicate


SORTING = Processor(
    "sorting", [count_cells, Scan(ModuleCells), count_buckets, Scan(Buckets), fill_buckets, sort_buckets], __doc__
)
