"""Small random kernels, and the awkward values to run them on."""

import hashlib
import linecache
import math
import re
import textwrap
from typing import NamedTuple

import numpy as np

from reco import kernels as rk
from reco.engine.table import canonical_bits

OUTPUTS = 12
WHOLES = [0, 1, -1, 2, -2, 3, 7, -7, 31, 32, 63, 64, 65, 255, 2**24 + 1, 2**31, -(2**31), 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.5, 0.08, 1e-40, -1e-45, 3e38, -7.7e9, 2.0**63, 100.3, math.inf, -math.inf, math.nan]


class Inputs(rk.Table):
    a = rk.column(np.int64, "")
    b = rk.column(np.int64, "")
    c = rk.column(np.int32, "")
    u = rk.column(np.uint32, "")
    x = rk.column(np.float32, "")
    y = rk.column(np.float32, "")
    w = rk.column(np.float64, "")


class Outputs(rk.Table):
    whole = rk.column(np.int64, "", shape=(OUTPUTS,))
    real = rk.column(np.float64, "", shape=(OUTPUTS,))
    single = rk.column(np.float32, "", shape=(OUTPUTS,))
    narrow = rk.column(np.int16, "")
    calls = rk.column(np.int32, "")


class Pair(NamedTuple):
    first: float
    second: float = 0.25


def counted(value, i, out):
    """It has an effect, so the order of evaluation shows."""
    out.calls[i] = 3 * out.calls[i] + 1
    return value + out.calls[i]


def either(condition, one, other):
    if condition:
        return one
    return other


def first_above(given, row):
    """No value is above infinity, so it runs off the table's end."""
    while True:
        if given.x[row] > math.inf:
            return row
        row += 1


def awkward_inputs():
    """Every pair of the awkward values, and then ordinary ones."""
    random = np.random.default_rng(1)

    def pairs(values, ordinary):
        first, second = (grid.ravel() for grid in np.meshgrid(values, values))
        return [np.concatenate([column, ordinary(512 - len(column))]) for column in (first, second)]

    a, b = pairs(np.array(WHOLES), lambda count: random.integers(-40, 40, count))
    x, y = pairs(np.array(FLOATS), lambda count: random.normal(0, 5, count))
    narrow = {"c": random.permutation(a).astype(np.int32), "u": random.permutation(b).astype(np.uint32)}
    return {"a": a, "b": b, **narrow, "x": x.astype(np.float32), "y": y.astype(np.float32), "w": random.permutation(x) * 1.1}


INPUTS = awkward_inputs()
HEAD = """
def generated(i: int, given: Inputs, out: rk.Out[Outputs]):
    a, b, x, y = given.a[i], given.b[i], given.x[i], given.y[i]
"""


def kernel_of(body, **options):
    """The body has the row's a, b, x, y and w."""
    head = HEAD.rstrip() + (
        "; w = given.w[i]\n" if re.search(r"\bw\b", body) else "\n"
    )  # float64 changes how a kernel is compiled
    source = head + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ") + "\n"
    file = f"<test {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = dict(globals())
    exec(compile(source, file, "exec"), names)
    return rk.kernel(over=Inputs, **options)(names["generated"])


def outputs_of(kernel, on):
    chain = rk.Chain([rk.Processor("test", [kernel])], inputs=[Inputs], products=[Outputs])
    return chain.start(rk.Event({Inputs: INPUTS}), on).finish().columns("outputs")


def bits_of(outputs):
    return {name: canonical_bits(values).tolist() for name, values in outputs.items()}


# W stands for a whole number, N for any number, and C for a condition.
FORMS = {
    "W": [
        *(f"(W {sign} W)" for sign in ("+", "-", "*", "//", "%", "<<", ">>", "&", "|", "^")),
        *(
            "(-W)",
            "(~W)",
            "abs(W)",
            "min(W, W)",
            "max(W, W, W)",
            "((a ^ W) ** (W & 7))",
            "(W if C else W)",
            "(W or W)",
            "(C + W)",
        ),
        *(f"{cast}(N)" for cast in ("int", "round", "math.floor", "math.ceil", "np.int8", "np.uint16", "np.int32", "np.uint32")),
        *("rk.count_bits(W)", "rk.float_to_bits(N)", "counted(W, i, out)", "divmod(W, W)[1]", "(W, W, W)[W % 3 - 1]"),
        *("(5, -3, 9)[W % 3]", "scratch[W % 4]", "rk.atomic_add(scratch, W & 3, W)", "rk.atomic_max(out.calls, i, W)"),
    ],
    "N": [
        *(f"(N {sign} N)" for sign in ("+", "-", "*", "/", "//", "%", "+", "*")),
        "((x + N) ** N)",
        *(
            "(-N)",
            "abs(N)",
            "min(N, N)",
            "max(N, N)",
            "np.maximum(N, N)",
            "(N ** 2)",
            "(N ** -3)",
            "(N if C else N)",
            "(N and N)",
        ),
        *(f"{name}(N)" for name in ("float", "np.float64", "rk.sqrt", "np.floor", "np.rint", "math.sin", "math.exp", "math.log")),
        *("math.atan2(N, N)", "math.copysign(N, N)", "math.fmod(N, N)", "rk.fma(N, N, N)", "rk.bits_to_float(W)", "(N * N + N)"),
        *(
            "either(C, N, N)",
            "(0.1, math.inf, 2)[W % 3]",
            "Pair(N).first",
            "Pair(second=N, first=N)[1]",
            "rk.sin_cos(float(N))[0]",
            "rk.exp(float(N))",
            "W",
        ),
    ],
    "C": [
        *(f"(N {sign} N)" for sign in ("<", "<=", ">", ">=", "==", "!=")),
        *(
            "(W < W)",
            "(W + 1 > W)",
            "(N < N <= N)",
            "(C and C)",
            "(C or C)",
            "(not N)",
            "(C ^ C)",
            "math.isnan(N)",
            "(W in (0, W))",
        ),
    ],
}
LEAVES = {
    "W": ["a", "b", "m", "n", "given.c[i]", "given.u[i]", "out.calls[i]"] * 3 + [f"({value})" for value in (*WHOLES[:12], 2**40)],
    "N": ["x", "y", "p", "q", "w", "a"] * 2 + ["0.1", "(-0.0)", "3", "(1 / 3)", "math.pi", "math.inf", "1e-41", "(-2.0)"],
    "C": ["(a < b)", "(x > y)", "(i & 1 == 0)"],
}
SIMPLE = ["m = W", "n += W", "p = N", "q *= N", "m, n = n, W", "p, q = Pair(N, N)", "scratch[W & 3] += W", "out.narrow[i] = W"]
FLOAT32_STAND_INS = {
    r"\bw\b": "x",
    r"out\.real": "out.single",
    r"np\.float64|math\.sin\b": "abs",
    r"math\.(exp|log|atan2)": r"rk.\1",
    r"\) \*\* (?!2\)|-3\))": ") - ",
}
BLOCKS = ["if C:", "if C:", "for k in range(W % 4):", "for m in range(W % 9, -3, -1 - W % 3):", "for k, p in enumerate((N, N)):"]


def filled(random, form, depth):
    """The form, with a random expression for each W, N and C."""
    pieces = []
    for letter in form:
        if letter in FORMS:
            letter = filled(random, random.choice(FORMS[letter]), depth - 1) if depth > 0 else random.choice(LEAVES[letter])
        pieces.append(letter)
    return "".join(pieces)


def statements(random, depth, in_loop=False):
    lines = []
    for _ in range(random.randint(1, 3)):
        if depth and random.random() < 0.6:
            head = filled(random, random.choice(BLOCKS), 1)
            inner = statements(random, depth - 1, in_loop or head.startswith("for"))
            lines += [head, *(f"    {line}" for line in inner)]
        elif in_loop and random.random() < 0.3:
            lines += [filled(random, "if C:", 1), f"    {random.choice(['break', 'continue'])}"]
        else:
            lines.append(filled(random, random.choice(SIMPLE), 2))
    return lines


def without_float64(body):
    """A GPU's compiler may simplify such a kernel more freely."""
    for pattern, stand_in in FLOAT32_STAND_INS.items():
        body = re.sub(pattern, stand_in, body)
    return body


def random_body(random):
    lines = ["m, n, p, q = b, 1, 0, y", "scratch = rk.local(4, np.int32)", "for k in range(4):", "    scratch[k] = a >> k"]
    lines += statements(random, 2)
    for k in range(OUTPUTS // 2):
        lines.append(filled(random, f"out.whole[i, {k}] = W", random.randint(1, 3)))
        lines.append(filled(random, f"out.real[i, {k}] = N", random.randint(1, 3)))
    return "\n".join([*lines, "out.whole[i, 6], out.whole[i, 7], out.real[i, 6], out.real[i, 7] = m, n, p, q"])
