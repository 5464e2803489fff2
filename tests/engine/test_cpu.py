"""What the CPU does in ways of its own: atomics, which take no lock while one core runs a launch, scans and vectors."""

import numpy as np
import pytest
from toy import Numbers, Picked, Repeats, chain_of, numbers

from reco import kernels as rk
from reco.engine import places
from reco.engine.memory import HOST


class Tallies(rk.Table, rows=1):
    added = rk.column(np.int64, "The sum of the row numbers.")
    halves = rk.column(np.float32, "Half the number of rows.")
    lowest = rk.column(np.int32, "The lowest of five minus the row number.")
    highest = rk.column(np.int32, "The highest of the row number minus five.")
    bits = rk.column(np.int32, "A bit for each row number's last four bits.")
    claimed = rk.column(np.int32, "1 once a thread has claimed it.")
    winners = rk.column(np.int32, "How many threads found it unclaimed.")


@rk.kernel(over=Numbers)
def tally(i: int, tallies: rk.Out[Tallies], picked: rk.Out[Picked]) -> None:
    rk.atomic_add(tallies.added, 0, i)
    rk.atomic_add(tallies.halves, 0, 0.5)
    rk.atomic_min(tallies.lowest, 0, 5 - i)
    rk.atomic_max(tallies.highest, 0, i - 5)
    rk.atomic_or(tallies.bits, 0, 1 << (i & 15))
    rk.atomic_add(tallies.winners, 0, rk.atomic_cas(tallies.claimed, 0, 0, 1) == 0)
    picked.row[rk.append(picked)] = i


@pytest.mark.parametrize("place", ["cpu:1", "cpu:3"])
def test_atomics_lose_nothing_on_one_core_or_several(place):
    n = 200_000  # enough to be shared among the cores
    run = chain_of(tally, products=[Tallies, Picked]).run(numbers(np.zeros(n)), place)
    assert [values[0] for values in run.columns(Tallies).values()] == [n * (n - 1) // 2, n / 2, 6 - n, n - 6, 0xFFFF, 1, 1]
    assert np.array_equal(np.sort(run.columns(Picked)["row"]), np.arange(n))


@pytest.mark.parametrize("counts", [[], [3, 0, 4], [2**31 - 1], [2**30] * 4, [1, -(2**31), -(2**31)]])
def test_a_scans_total_does_not_wrap_around(counts):
    count = np.array(counts, np.int32)
    assert places.place("cpu").scan(HOST.adopt(Repeats, {"count": count, "start": 0 * count})) == sum(counts)


class WindowSums(rk.Table):
    total = rk.column(np.float32, "The sum of the first 16 numbers.")
    n_lower = rk.column(np.int32, "How many of them are lower than this row's.")


@rk.kernel(over=Numbers, bounds_checks=False)
def sum_window(i: int, given: Numbers, sums: rk.Out[WindowSums]) -> None:
    total = 0.0
    for k in range(16):
        total += given.x[k]
    n_lower = 0
    for k in range(16):
        n_lower += given.x[k] < given.x[i]
    sums.total[i] = total
    sums.n_lower[i] = n_lower


def test_a_loop_as_long_as_a_vector_adds_floats_in_order():
    x = np.array([2**24, *[1] * 15], np.float32)  # each 1 is lost, unless some are added to each other first
    sums = chain_of(sum_window, products=[WindowSums]).run(numbers(x), "cpu:1").columns(WindowSums)
    assert sums["total"].tolist() == [2**24] * 16
    assert sums["n_lower"].tolist() == [15] + [0] * 15
