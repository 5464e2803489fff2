"""Put the cells in one canonical order, whatever order they arrived in: by module, then ch0, ch1 and time.

It is a bucket sort. Each module gets as many buckets as it has cells, so a flooded module sorts as fast as a quiet one.
Cells on masked modules, or on none, are dropped. Of several cells at one address, the one with the largest charge counts, and the
others are marked as duplicates.
"""

from numpy import float32, int8, int32, int64, uint16

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add
from reco.engine.steps import Processor
from reco.engine.table import Out, Ranges, Table, Total, column
from reco.parallel.buckets import Tickets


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


class CellTickets(Tickets, cleared=False, unordered=True):
    """Each input cell's place in its bucket, in order of arrival."""


class BucketedCells(Table, rows=Total(ModuleCells), cleared=False, unordered=True):
    """The cells, bucket by bucket. Within a bucket they are in order of arrival."""

    cell = column(int32, "The row of the input cells.")
    bucket = column(int32, "Its bucket.")
    address = column(int64, "Its ch0, ch1 and time as one number.")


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
def count_buckets(
    i: int, cells: Cells, sensors: Sensors, modules: ModuleCells, buckets: Out[Buckets], tickets: Out[CellTickets]
) -> None:
    """Count each bucket's cells. Each keeps the count that it found there, which depends on thread order."""
    bucket = bucket_of(i, cells, sensors, modules) if is_live(i, cells, sensors) else -1
    tickets.bucket[i], tickets.ticket[i] = bucket, atomic_add(buckets.count, bucket, 1) if bucket >= 0 else 0


def address_of(i: int, cells: Cells) -> int:
    return cells.ch0[i] << 32 | cells.ch1[i] << 16 | cells.time[i]


@kernel(over=Cells)
def fill_buckets(i: int, cells: Cells, tickets: CellTickets, buckets: Buckets, bucketed: Out[BucketedCells]) -> None:
    """Each cell takes the place in its bucket that its ticket names."""
    if tickets.bucket[i] >= 0:
        row = buckets.start[tickets.bucket[i]] + tickets.ticket[i]
        bucketed.cell[row], bucketed.bucket[row], bucketed.address[row] = i, tickets.bucket[i], address_of(i, cells)


@kernel(over=BucketedCells)
def sort_buckets(i: int, bucketed: BucketedCells, cells: Cells, buckets: Buckets, ordered: Out[SortedCells]) -> None:
    """Each cell counts those in its bucket that come before it, and so knows its row. Arrival no longer matters."""
    cell, address, first = bucketed.cell[i], bucketed.address[i], buckets.start[bucketed.bucket[i]]
    end, charge = first + buckets.count[bucketed.bucket[i]], cells.charge[cell]
    row, equals, duplicate = first, 0, False
    for j in range(first, end):
        row, equals = row + (bucketed.address[j] < address), equals + (bucketed.address[j] == address)
    for j in range(first, end if equals > 1 else first):
        other = bucketed.cell[j]
        if bucketed.address[j] == address and (cells.charge[other] > charge or (cells.charge[other] == charge and other < cell)):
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
