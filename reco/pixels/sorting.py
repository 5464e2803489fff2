"""Put the cells in one canonical order, whatever order they arrived in: by module, then ch0, ch1 and time.

It is a bucket sort. Each module gets as many buckets as it has cells, so a flooded module sorts as fast as a quiet one.
Cells on masked modules, or on none, are dropped.

Of several cells at one address, the one with the largest charge comes first, and of equal charges the one in the lower
input row. The others are marked as duplicates.
"""

from numpy import float32, int8, int32, int64, uint16

from reco import kernels as rk

CHANNEL_BITS = 17  # one more than a channel has, so that a position just beyond a module's edge is no other cell's
MOST_MODULES = 2 ** (63 - 2 * CHANNEL_BITS)  # that a position has room for
WINDOW = 16  # rows; a CPU compares so many positions at once, without a branch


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
    first = rk.column(int32, "The first row of its bucket.")
    position = rk.column(int64, "Its module, ch0 and ch1 as one number.")


class SortedCells(Cells, rows=rk.Total(ModuleCells), cleared=False):
    """The cells in canonical order."""

    cell = rk.column(int32, "The row of the input cells.")
    duplicate = rk.column(int8, "1 if an earlier row has the same address.")
    position = rk.column(int64, "Its module, ch0 and ch1 as one number, which never falls from row to row.")


def is_live(i: int, cells: Cells, sensors: Sensors) -> bool:
    return cells.module[i] >= 0 and not sensors.masked[cells.module[i]]


@rk.kernel(over=Cells)
def count_cells(i: int, cells: Cells, sensors: Sensors, modules: rk.Out[ModuleCells]) -> None:
    """Count each module's cells. A sum of integers is the same in any order."""
    # A module's cells mostly come in a row, and atomics on one counter wait for each other. So only the two ends of such a
    # run add to the count: the first cell subtracts its row, and the last adds the row after its own.
    module = cells.module[i]
    if 0 < i < len(cells) - 1 and cells.module[i - 1] == module == cells.module[i + 1]:
        return
    is_first = i == 0 or cells.module[i - 1] != module
    is_last = i + 1 == len(cells) or cells.module[i + 1] != module
    if is_live(i, cells, sensors):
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


def position_of(module: int, ch0: int, ch1: int) -> int:
    """One number that orders the cells, but for their times."""
    return (module << CHANNEL_BITS | ch0) << CHANNEL_BITS | ch1


def parts_of(position: int) -> tuple[int, int, int]:
    """Its module, ch0 and ch1."""
    return position >> 2 * CHANNEL_BITS, (position >> CHANNEL_BITS) & 0xFFFF, position & 0xFFFF


def count_below(position: int, first: int, positions: rk.Column) -> int:
    """How many positions are lower than this one, in the window that starts at row `first`."""
    count = 0
    for k in range(WINDOW):
        count += positions[first + k] < position
    return count


def store_bucketed(i: int, row: int, cells: Cells, tickets: CellTickets, bucketed: rk.Out[BucketedCells]) -> None:
    bucketed.cell[row] = i
    bucketed.first[row] = row - tickets.ticket[i]
    bucketed.position[row] = position_of(cells.module[i], cells.ch0[i], cells.ch1[i])


BUCKETING = rk.group_by(
    bucket_of, over=Cells, buckets=Buckets, via=CellTickets, into=store_bucketed, names=["count_buckets", "fill_buckets"]
)


def wins_address(cell: int, rival: int, cells: Cells) -> bool:
    """The tie rule for two cells at one address."""
    if cells.charge[cell] != cells.charge[rival]:
        return cells.charge[cell] > cells.charge[rival]
    return cell < rival


def rows_from(first: int, bucketed: BucketedCells) -> range:
    """Those of the bucket that starts there, and perhaps a few more. These do no harm, since their positions are higher."""
    end = first + WINDOW
    while end < len(bucketed) and bucketed.first[end] == first:
        end += WINDOW
    return range(first, min(end, len(bucketed)))


def count_in_bucket(position: int, first: int, bucketed: BucketedCells) -> tuple[int, int]:
    """How many of the bucket's cells have a lower position, and how many have this one."""
    if first + WINDOW < len(bucketed) and bucketed.first[first + WINDOW] != first:  # most buckets fit in one window
        n_lower = count_below(position, first, bucketed.position)
        return n_lower, count_below(position + 1, first, bucketed.position) - n_lower

    n_lower = 0
    n_equal = 0
    for j in rows_from(first, bucketed):
        n_lower += bucketed.position[j] < position
        n_equal += bucketed.position[j] == position
    return n_lower, n_equal


def count_rivals(i: int, bucketed: BucketedCells, cells: Cells) -> tuple[int, int]:
    """Of the cells at this one's position: how many have an earlier time, and how many win its address."""
    cell = bucketed.cell[i]
    n_earlier = 0
    n_winners = 0
    j = bucketed.first[i]
    while j < len(bucketed) and bucketed.first[j] == bucketed.first[i]:
        if bucketed.position[j] == bucketed.position[i]:
            rival = bucketed.cell[j]
            n_earlier += cells.time[rival] < cells.time[cell]
            if cells.time[rival] == cells.time[cell] and wins_address(rival, cell, cells):
                n_winners += 1
        j += 1
    return n_earlier, n_winners


@rk.kernel(over=BucketedCells)
def sort_buckets(i: int, bucketed: BucketedCells, cells: Cells, ordered: rk.Out[SortedCells]) -> None:
    """Each cell counts those in its bucket that come before it, and so knows its row. Arrival no longer matters."""
    cell = bucketed.cell[i]
    position = bucketed.position[i]
    n_lower, n_equal = count_in_bucket(position, bucketed.first[i], bucketed)
    n_earlier, n_winners = count_rivals(i, bucketed, cells) if n_equal > 1 else (0, 0)

    row = bucketed.first[i] + n_lower + n_earlier + n_winners
    ordered.position[row] = position
    ordered.module[row], ordered.ch0[row], ordered.ch1[row] = parts_of(position)
    ordered.time[row] = cells.time[cell]
    ordered.charge[row] = cells.charge[cell]
    ordered.cell[row] = cell
    ordered.duplicate[row] = n_winners > 0


SORTING = rk.Processor("sorting", [count_cells, rk.Scan(ModuleCells), *BUCKETING, sort_buckets], __doc__)
