"""Put the cells in one canonical order, whatever order they arrived in: by module, then ch0, ch1 and time.

It is a bucket sort. Each module gets as many buckets as it has cells, so a flooded module sorts as fast as a quiet one.
Cells on masked modules, or on none, are dropped.

Of several cells at one address, the one with the largest charge comes first, and of equal charges the one in the lower
input row. The others are marked as duplicates.
"""

from numpy import float32, int8, int32, int64, uint16

from reco import kernels as rk


class Cells(rk.Table):
    """The input: one row for each pixel or strip that fired, in any order."""

    module = rk.column(int32, "The cell's module: a row of the detector's tables; -1 for a raw word that holds no pixel.")
    ch0 = rk.column(uint16, "The channel along the module's u axis.")
    ch1 = rk.column(uint16, "The channel along the module's v axis.")
    time = rk.column(uint16, "The frame or bunch crossing, or 0 if the input has none.")
    charge = rk.column(float32, "The collected charge, in the input's units.")


class Sensors(rk.Table):
    """What sorting and clustering need to know of each module."""

    channels0 = rk.column(int32, "How many channels there are along u.")
    channels1 = rk.column(int32, "How many channels there are along v.")
    masked = rk.column(int8, "1 if the module's cells are ignored.")


class ModuleCells(rk.Ranges, rows=Sensors):
    """Each module's range of the sorted cells."""


class Buckets(rk.Ranges, rows=rk.Total(ModuleCells)):
    """Equal intervals of a module's addresses, and the cells that fall in each."""

    most_pairs = 2e9


class CellTickets(rk.Tickets, cleared=False, unordered=True):
    """Each input cell's place in its bucket, in order of arrival."""


class BucketedCells(rk.Table, rows=rk.Total(ModuleCells), cleared=False, unordered=True):
    """The cells, bucket by bucket. Within a bucket they are in order of arrival."""

    cell = rk.column(int32, "The row of the input cells.")
    bucket = rk.column(int32, "Its bucket.")
    address = rk.column(int64, "Its ch0, ch1 and time as one number.")


class SortedCells(Cells, rows=rk.Total(ModuleCells), cleared=False):
    """The cells in canonical order."""

    cell = rk.column(int32, "The row of the input cells.")
    duplicate = rk.column(int8, "1 if an earlier row has the same address.")


def is_live(i: int, cells: Cells, sensors: Sensors) -> bool:
    return cells.module[i] >= 0 and not sensors.masked[cells.module[i]]


@rk.kernel(over=Cells)
def count_cells(i: int, cells: Cells, sensors: Sensors, modules: rk.Out[ModuleCells]) -> None:
    """Count each module's cells. A sum of integers is the same in any order."""
    # A module's cells mostly come in a row, and atomics on one counter wait for each other. So only the two ends of such a
    # run add to the count: the first cell subtracts its row, and the last adds the row after its own.
    module = cells.module[i]
    is_first = i == 0 or cells.module[i - 1] != module
    is_last = i + 1 == len(cells) or cells.module[i + 1] != module
    if (is_first or is_last) and is_live(i, cells, sensors):
        rk.atomic_add(modules.count, module, (i + 1 if is_last else 0) - (i if is_first else 0))


def bucket_of(i: int, cells: Cells, sensors: Sensors, modules: ModuleCells) -> int:
    """A module's buckets divide its channels evenly, in the order of ch0 and then ch1."""
    if not is_live(i, cells, sensors):
        return -1
    module = cells.module[i]
    channel = cells.ch0[i] * sensors.channels1[module] + cells.ch1[i]
    n_channels = sensors.channels0[module] * sensors.channels1[module]
    n_buckets = modules.count[module]
    # Rounding may move a border between buckets, but never changes their order.
    share = float(channel) / float(n_channels)
    return modules.start[module] + min(int(share * float(n_buckets)), n_buckets - 1)


def address_at(ch0: int, ch1: int, time: int) -> int:
    """One number that orders a module's cells."""
    return ch0 << 32 | ch1 << 16 | time


def parts_of(address: int) -> tuple[int, int, int]:
    """Its ch0, ch1 and time."""
    return address >> 32, (address >> 16) & 0xFFFF, address & 0xFFFF


def address_of(i: int, cells: Cells) -> int:
    return address_at(cells.ch0[i], cells.ch1[i], cells.time[i])


def store_bucketed(i: int, row: int, cells: Cells, tickets: CellTickets, bucketed: rk.Out[BucketedCells]) -> None:
    bucketed.cell[row] = i
    bucketed.bucket[row] = tickets.bucket[i]
    bucketed.address[row] = address_of(i, cells)


BUCKETING = rk.group_by(
    bucket_of, over=Cells, buckets=Buckets, via=CellTickets, into=store_bucketed, names=["count_buckets", "fill_buckets"]
)


def wins_address(cell: int, rival: int, cells: Cells) -> bool:
    """The tie rule for two cells at one address."""
    if cells.charge[cell] != cells.charge[rival]:
        return cells.charge[cell] > cells.charge[rival]
    return cell < rival


@rk.kernel(over=BucketedCells)
def sort_buckets(i: int, bucketed: BucketedCells, cells: Cells, buckets: Buckets, ordered: rk.Out[SortedCells]) -> None:
    """Each cell counts those in its bucket that come before it, and so knows its row. Arrival no longer matters."""
    cell = bucketed.cell[i]
    address = bucketed.address[i]
    first = buckets.start[bucketed.bucket[i]]
    end = first + buckets.count[bucketed.bucket[i]]

    n_lower = 0
    n_equal = 0
    for j in range(first, end):
        n_lower += bucketed.address[j] < address
        n_equal += bucketed.address[j] == address

    # Duplicates are rare. They have a loop of their own, so that the one above needs no branch.
    n_winners = 0
    if n_equal > 1:
        for j in range(first, end):
            if bucketed.address[j] == address and wins_address(bucketed.cell[j], cell, cells):
                n_winners += 1

    row = first + n_lower + n_winners
    ordered.charge[row] = cells.charge[cell]
    ordered.module[i] = cells.module[cell]  # a bucket's cells are all on one module
    ordered.ch0[row], ordered.ch1[row], ordered.time[row] = parts_of(address)
    ordered.cell[row] = cell
    ordered.duplicate[row] = n_winners > 0


SORTING = rk.Processor("sorting", [count_cells, rk.Scan(ModuleCells), *BUCKETING, sort_buckets], __doc__)
