"""Small tables and kernels for testing the engine apart from any physics."""

import numpy as np

from reco import kernels as rk


class Numbers(rk.Table):
    x = rk.column(np.float32, "A number.")


class Results(rk.Table):
    y = rk.column(np.float32, "A result.")


class Repeats(rk.Ranges):
    """How often each number is copied."""


class Copies(rk.Table, rows=rk.Total(Repeats), cleared=False):
    source = rk.column(np.int32, "The number's row.")


class Picked(rk.Table, rows=rk.Appended):
    row = rk.column(np.int32, "The number's row.")
    turn = rk.column(np.int16, "Which copy.", initial=7)


class Scale(rk.Settings):
    factor = rk.setting(2.0, "A factor.", "mm", limits=(0, 10))


@rk.kernel(over=Numbers)
def scale(i: int, numbers: Numbers, settings: Scale, results: rk.Out[Results]) -> None:
    results.y[i] = settings.factor * numbers.x[i]


@rk.kernel(over=Results)
def add_one(i: int, results: rk.InOut[Results]) -> None:
    results.y[i] += 1.0


@rk.kernel(over=Numbers)
def count_copies(i: int, numbers: Numbers, repeats: rk.Out[Repeats]) -> None:
    repeats.count[i] = int(numbers.x[i])


@rk.kernel(over=Repeats)
def fill_copies(i: int, repeats: Repeats, copies: rk.Out[Copies]) -> None:
    for k in range(repeats.count[i]):
        copies.source[repeats.start[i] + k] = i


@rk.kernel(over=Numbers)
def pick(i: int, numbers: Numbers, picked: rk.Out[Picked]) -> None:
    for _ in range(int(numbers.x[i])):
        picked.row[rk.append(picked)] = i


def chain_of(*kernels, products=(Results,), **options):
    return rk.Chain([rk.Processor("toy", kernels)], inputs=[Numbers], products=products, **options)


def numbers(values):
    return rk.Event({Numbers: {"x": values}})
