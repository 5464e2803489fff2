"""Each operation gives what NumPy or plain Python gives, on awkward values, in every place."""

import math

import numpy as np
import pytest
from hardware import GPU, OPENCL
from random_kernels import INPUTS, OUTPUTS, kernel_of, outputs_of

from reco.engine.language import library_maths
from reco.engine.table import canonical_bits

a, b, x, y, w = (INPUTS[name] for name in "abxyw")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["python", "cpu", GPU, pytest.param(*OPENCL.values, marks=[*OPENCL.marks, pytest.mark.slow])])
def place(request):
    return request.param


def values_of(expressions, column, place):
    body = "\n".join(f"out.{column}[i, {k}] = {expression}" for k, expression in enumerate(expressions))
    return dict(zip(expressions, outputs_of(kernel_of(body, bounds_checks=False), place)[column].T, strict=False))


def require_same(expected, column, place):
    for expression, found in values_of(expected, column, place).items():
        wanted = np.asarray(expected[expression]).astype(found.dtype)
        assert canonical_bits(found).tolist() == canonical_bits(wanted).tolist(), expression


def saturated(values):
    return np.clip(np.nan_to_num(values.astype(float), nan=0), -(2.0**62), 2.0**62).astype(np.int64)


def test_whole_numbers_wrap_and_round_down(place):
    expected = {f"a {sign} b": eval(f"a {sign} b") for sign in ("+", "-", "*", "//", "%", "<<", ">>")}
    expected |= {
        "a // 8 + a % 8": a // 8 + a % 8,
        "a ** (b & 7)": a ** (b & 7),
        "abs(a)": abs(np.maximum(a, 1 - 2**63)),
        "a + 1 > a": a + 1 > a,
    }
    require_same(expected | {"given.u[i] > -1": np.ones_like(a)}, "whole", place)


def test_casts_saturate_and_then_keep_the_lowest_bits(place):
    expected = {
        "int(x)": saturated(x),
        "math.floor(x)": saturated(np.floor(x)),
        "math.ceil(w)": saturated(np.ceil(w)),
        "round(x)": saturated(np.rint(x)),
        "np.uint32(x)": saturated(x).astype(np.uint32),
        "np.int8(a)": a.astype(np.int8),
        "np.uint32(a) * np.uint32(2654435761) >> 16": (a & 0xFFFFFFFF) * 2654435761 >> 16,
        "rk.float_to_bits(x - x)": canonical_bits(x - x),
        "math.isnan(math.sin(math.inf))": np.ones_like(a),  # all constant, so the compiler works it out
        "rk.count_bits(a)": np.bitwise_count(a.view(np.uint64)),
    }
    require_same(expected, "whole", place)


def test_floats_are_float32_unless_a_float64_is_named(place):
    a32, b32 = a.astype(np.float32), b.astype(np.float32)
    expected = {
        "x % y": x % y,
        "x // y": x // y,
        "x % 0.08": x % np.float32(0.08),
        "x * y + x": x * y + x,
        "a * x": a32 * x,
        "a / b": a32 / b32,
        "x ** 3": x * (x * x),
        "rk.sqrt(x) / y": np.sqrt(x) / y,
        "min(x, y)": np.where(y < x, y, x),
        "2.0 * math.pi * w + 0.1": 2.0 * math.pi * w + 0.1,
        "w * float(0.1)": w * float(np.float32(0.1)),
        "w % x": w % x.astype(float),
    }
    require_same(expected, "real", place)


@pytest.mark.parametrize("names", [library_maths.NAMES[:OUTPUTS], (*library_maths.NAMES[OUTPUTS:], "pow")])
def test_library_maths_is_accurate_and_has_the_special_values(names, place):
    calls = [f"math.{name}(w, y)" if name in ("hypot", "atan2", "pow") else f"math.{name}(w)" for name in names]
    for name, found in zip(names, values_of(calls, "real", place).values(), strict=True):
        function = getattr(np, name)
        wanted = function(*(w, y.astype(float))[: function.nin])
        is_compared = ~(np.isfinite(w) & (abs(w) > library_maths.LARGEST_ANGLE)) | (name not in ("sin", "cos", "tan"))
        tolerance = 1e-12 if name == "pow" else 2e-15
        np.testing.assert_allclose(found[is_compared], wanted[is_compared], rtol=tolerance, atol=1e-320, err_msg=name)


PROGRAM = """
total = 0
for k, step in enumerate(range(i % 5, -4, -2)):
    if k > 0:
        total += step * previous
    previous = step + 0.5
    if step == -2:
        break
out.real[i, 0] = total
for last in range(i % 3 + 1):
    last *= 2
out.real[i, 1] = last
values = rk.local(3, np.int64)
values[0], values[1], values[2] = 5, 6, 7
place = 2
values[place], place = values[place - 1], place - 1
out.real[i, 2] = 100 * values[2] + place
out.real[i, 3] = out.calls[i] + 10 * counted(0, i, out) + 100 * counted(0, i, out) + 1000 * out.calls[i]
values[counted(-13, i, out)] += counted(1, i, out)
out.real[i, 4] = values[0]
out.real[i, 5] = i < 3 and values[i] or -1
half, kernel, φ = *Pair(second=1.5, first=2), sum((1, 2))
for one, other in zip(reversed((half, kernel, φ)), range(1, 9)):
    out.real[i, 6] += one * other
"""


def test_statements_run_as_in_plain_python(place):
    kernel = kernel_of(PROGRAM)
    given = type("Given", (), INPUTS)
    out = type("Out", (), {"real": np.zeros((len(a), OUTPUTS)), "calls": [0] * len(a)})
    for i in range(len(a)):
        kernel.function(i, given, out)
    assert outputs_of(kernel, place)["real"].tolist() == out.real.tolist()


def test_a_choice_between_two_zeros_keeps_its_sign(place):
    expected = {
        "min(0.0, x)": np.where(x < 0, x, 0),
        "max(-0.0, x)": np.where(x > 0, x, np.float32(-0.0)),
        "max(np.float64(-0.0), w)": np.where(w > 0, w, -0.0),
        "w if w < 0.0 else 0.0": np.where(w < 0, w, 0),
        "np.maximum(np.float64(-0.0), np.float64(x))": np.where(x < 0, np.float32(-0.0), x),
    }
    require_same(expected, "real", place)


def test_a_truth_value_as_a_floats_bits_is_the_least_float(place):
    require_same({"rk.bits_to_float((x > y) + 0)": (x > y).astype(np.int32).view(np.float32)}, "real", place)


@pytest.mark.parametrize(("expression", "limit"), [("max(-2.0, abs({}))", -2.0), ("min(2.0, -abs({}))", 2.0)])
def test_a_limit_that_only_nan_reaches_is_kept(place, expression, limit):
    def expected(values):
        return np.where(np.isnan(values), limit, -np.sign(limit) * abs(values))

    require_same({expression.format("x"): expected(x)}, "single", place)
    require_same({expression.format("x"): expected(x), expression.format("w"): expected(w)}, "real", place)
