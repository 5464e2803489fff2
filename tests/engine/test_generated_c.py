"""Every built-in kernel's C compiles for NVIDIA's and AMD's cards, with no operation that would change the bits."""

import re

import hiprtc
import llvmlite.binding
import numpy as np
import pytest
from hardware import NVRTC, ptx
from random_kernels import kernel_of
from toy import Numbers, Results, scale

import reco
from reco import kernels as rk
from reco.barrel.calibration.rounds import residual_chain
from reco.barrel.calibration.solving import starting_point
from reco.engine.compile import gpu_compiler
from reco.engine.compile.c.entry import Form
from reco.engine.compile.c.file import c_file
from reco.engine.language import ir
from reco.engine.places.cpu import CPU_PROGRAMS
from reco.family import FAMILIES
from reco.io.chains import variants
from reco.tpc.simulation import simulation_chain

pytestmark = pytest.mark.slow
CHAINS = [chain for name in FAMILIES for _, chain in variants(name)]
CHAINS.append(simulation_chain(reco.chain("tpc").detector))
BARREL = reco.chain("barrel")
CHAINS.append(residual_chain(BARREL, BARREL.detector.replace(calibration=starting_point(BARREL.detector.tpc))))
KERNELS = list(dict.fromkeys(kernel for chain in CHAINS for kernel in chain.kernels if kernel.compiled))
PARTS = [pytest.param(KERNELS[first::4], id=f"quarter {first + 1}") for first in range(4)]
PRODUCT_AND_SUM = "out.real[i, 0] = x * y + x"


def fused_on_purpose(kernel):
    return "fma" in kernel.typed().operations


@NVRTC
@pytest.mark.parametrize("kernels", PARTS)
def test_every_kernel_compiles_for_cuda_without_float64_or_approximations(kernels):
    file = c_file(kernels, "exact", "cuda", form=Form.BATCH, annotated=True)
    code = gpu_compiler.compiled(file.text, "exact", "compute_90").ptx  # with no machine code, which takes as long again
    bodies = {part.partition("(")[0].strip(): part for part in code.split(".entry ")[1:]}
    for kernel, entry in file.entries.items():
        forbidden = [".f64", ".approx", ".ftz", *([] if fused_on_purpose(kernel) else ["fma."])]
        assert not [word for word in forbidden if word in bodies[entry.name]], kernel.name
        assert not re.search(r"\b(add|sub|mul)\.f32", bodies[entry.name]), f"the assembler could fuse in {kernel.name}"


@NVRTC
def test_no_choice_between_two_zeros_becomes_an_instruction_that_orders_them():
    @rk.kernel(over=Numbers)
    def choose(i: int, numbers: Numbers, results: rk.Out[Results]) -> None:
        results.y[i] = min(0.0, numbers.x[i]) * max(-0.0, numbers.x[0])

    exported = gpu_compiler.compiled(reco.export(choose, "cuda"), "exact", "compute_90").ptx
    assert not re.search(r"(min|max)\.f", ptx(choose) + exported)
    assert "opaque" not in reco.export(scale, "cuda")


@NVRTC
def test_a_tuple_may_stand_in_a_macros_argument():
    assert "popc" in ptx(
        kernel_of("out.whole[i, 0] = rk.count_bits(int(Pair(x, y).first)) + rk.atomic_max(out.calls, i, (a, b)[1])")
    )


def first_x(points: rk.Table) -> float:
    return points.x[0]


@NVRTC
def test_one_helper_serves_two_tables_of_one_name():
    def kernel_with_its_own_table():
        class Points(rk.Table):
            x = rk.column(np.float32, "")

        @rk.kernel(over=Points)
        def spread(i: int, points: rk.InOut[Points]) -> None:
            points.x[i] = first_x(points)

        return spread

    source = c_file([kernel_with_its_own_table(), kernel_with_its_own_table()], "exact", "cuda").text
    assert gpu_compiler.compiled(source, "exact", "compute_90").ptx.count(".entry ") == 2


@NVRTC
def test_only_fast_maths_fuses_on_cuda():
    assert "fma." in ptx(kernel_of(PRODUCT_AND_SUM), "fast")
    assert "fma." not in ptx(kernel_of(PRODUCT_AND_SUM, always_exact=True), "fast")


def test_the_track_model_is_exact_even_in_fast_maths():
    kernels = [kernel for kernel in KERNELS if kernel.name in ("encode_trails", "replay_trails")]
    assert len(kernels) == 2
    for kernel in kernels:
        assert CPU_PROGRAMS["emulated"].key(kernel, "fast") == CPU_PROGRAMS["emulated"].key(kernel, "exact")


def test_no_built_in_kernel_can_read_a_variable_that_has_no_value():
    """Without bounds checks nothing would notice."""
    sites = (site for kernel in KERNELS for _, site in kernel.typed().sites)
    assert not [site for site in sites if isinstance(site, ir.Require) and "before it has a value" in site.message]


def freedoms_on_hip(source, math, architecture):
    """What AMD's compiler, at the end of its optimisation, may still fuse or approximate."""
    bitcode = hiprtc.compiled(source, gpu_compiler.options(math, architecture), as_bitcode=True)
    code = str(llvmlite.binding.parse_bitcode(bitcode))
    return set(re.findall(r"\bf(?:add|sub|mul|div) [a-z ]*?(contract|fast|afn|arcp|reassoc)|(fmuladd)", code))


@hiprtc.HIPRTC
@pytest.mark.parametrize("architecture", ["gfx906", "gfx90a", "gfx942"])
def test_every_kernel_compiles_for_hip_without_fused_operations(architecture):
    source = c_file(KERNELS, "exact", "hip", form=Form.GRAPH).text
    assert hiprtc.compiled(source, gpu_compiler.options("exact", architecture)).startswith(b"\x7fELF")
    assert not freedoms_on_hip(source, "exact", architecture)
    checked = gpu_compiler.source(kernel_of(PRODUCT_AND_SUM), "fast", architecture, checked=True)
    assert freedoms_on_hip(checked, "fast", architecture)


@NVRTC
def test_the_assembler_does_not_see_a_magnitude_that_it_would_take_to_pass_a_limit():
    def compiled(expression):
        return ptx(kernel_of(f"out.whole[i, 0] = int({expression})"))

    assert "abs.f32" not in compiled("rk.exp(abs(x))") + compiled("min(1.0, -abs(x))")
    assert "abs.f32" in compiled("max(1.0, abs(x))")
