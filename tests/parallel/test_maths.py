import numpy as np
import pytest
from scipy import stats
from toy import Numbers, chain_of, numbers

from reco import kernels as rk
from reco.engine.table import canonical_bits
from reco.parallel.random import normals, philox, uniforms


class Values(rk.Table):
    y = rk.column(np.float32, "Each function's value.", shape=(10,))
    whole = rk.column(np.int64, "The number as an integer, and its ordered bits.", shape=(2,))


@rk.kernel(over=Numbers)
def functions(i: int, numbers: Numbers, out: rk.Out[Values]) -> None:
    x, other = numbers.x[i], numbers.x[len(numbers) - 1 - i]
    out.y[i, 0], out.y[i, 1] = rk.sin_cos(x)
    out.y[i, 2], out.y[i, 3] = rk.log(abs(x)), rk.atan2(x, other)
    out.y[i, 4], out.y[i, 5], out.y[i, 6] = rk.asinh(x), rk.asin(x * 0.125), rk.sqrt(x)
    out.y[i, 7], out.y[i, 8], out.y[i, 9] = rk.fma(x, other, 0.1), max(x, 1.0), min(1.0, x)
    out.whole[i, 0], out.whole[i, 1] = int(x), rk.ordered_bits(x) if x == x else 0


def evaluate(x, on):
    return chain_of(functions, products=[Values]).run(numbers(x), on).columns(Values)


def test_functions_agree_with_float64(on):
    x = np.random.default_rng(1).uniform(-8, 8, 20_000).astype(np.float32)
    found, wide = evaluate(x, on)["y"], x.astype(float)
    for column, expected in enumerate([np.sin(wide), np.cos(wide), np.log(abs(wide)), np.arctan2(wide, wide[::-1])]):
        assert np.all(abs(found[:, column] - expected) <= 4 * np.spacing(abs(expected).astype(np.float32)))
    np.testing.assert_allclose(found[:, 4], np.arcsinh(wide), rtol=4e-7, atol=3e-7)
    np.testing.assert_allclose(found[:, 5], np.arcsin(wide / 8), rtol=1e-6)


def test_every_place_gives_pythons_bits_at_the_edges_too(on):
    edges = [np.nan, 0.0, -0.0, 1e-42, -1e-42, 3e9, -3e9, 1.0, -1.0, 1e18]
    x = np.append(edges, np.random.default_rng(2).normal(0, 5, 300)).astype(np.float32)
    found, expected = evaluate(x, on), evaluate(x, "python")
    defined = np.ones((len(x), 10), bool)
    defined[0, [2, 4]] = False  # the logarithm takes NaN's bits apart, and those differ between machines
    assert np.array_equal(canonical_bits(found["y"])[defined], canonical_bits(expected["y"])[defined])
    assert np.array_equal(found["whole"], expected["whole"])
    assert found["whole"][[0, 5, 6], 0].tolist() == [0, 3_000_000_000, -3_000_000_000]
    assert np.isnan(found["y"][0, 8]) and found["y"][0, 9] == 1


@pytest.mark.parametrize("seed", [1, 2])
def test_ordered_bits_sort_as_floats_do(seed):
    x = np.random.default_rng(seed).standard_cauchy(1000).astype(np.float32)
    assert np.array_equal(np.argsort(evaluate(x, "cpu")["whole"][:, 1], kind="stable"), np.argsort(x, kind="stable"))


class Draws(rk.Table):
    words = rk.column(np.int64, "Philox's two words for the largest key and counters, and a count of bits.", shape=(3,))
    values = rk.column(np.float32, "The exponential, two uniform and two Gaussian numbers.", shape=(5,))


@rk.kernel(over=Numbers)
def draw(i: int, numbers: Numbers, out: rk.Out[Draws]) -> None:
    out.words[i, 0], out.words[i, 1] = philox(0xFFFFFFFF * (i % 2), -(i % 2), -(i % 2))
    out.words[i, 2], out.values[i, 0] = rk.count_bits(i - 5), rk.exp(numbers.x[i])
    out.values[i, 1], out.values[i, 2] = uniforms(7, i, 0)
    out.values[i, 3], out.values[i, 4] = normals(7, i, 1)


def test_random_numbers_the_exponential_and_bit_counts(on):
    x = np.linspace(-80, 80, 20_000, dtype=np.float32)
    words, values = chain_of(draw, products=[Draws]).run(numbers(x), on).columns(Draws).values()
    assert words[:2, :2].tolist() == [[0xFF1DAE59, 0x6CD10DF2], [0x2C3F628B, 0xAB4FD7AD]]  # Random123's known answers
    assert np.array_equal(words[:, 2], np.bitwise_count((np.arange(len(x)) - 5).view(np.uint64)))
    assert np.all(abs(values[:, 0] - np.exp(x.astype(float))) <= 4 * np.spacing(values[:, 0]))
    assert min(stats.kstest(values[:, k], "uniform" if k < 3 else "norm").pvalue for k in range(1, 5)) > 0.01
    plain = chain_of(draw, products=[Draws]).run(numbers(x[:50]), "python").columns(Draws)
    assert np.array_equal(plain["words"], words[:50]) and np.array_equal(plain["values"], values[:50])
