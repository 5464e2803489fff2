"""Put a whole C file together, for one kernel or several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from reco.engine.compile.c.declarations import Declarations, identity
from reco.engine.compile.c.entry import EntryWriter, Form
from reco.engine.compile.c.functions import FunctionWriter
from reco.engine.compile.c.names import HEADERS
from reco.engine.kernel import Kernel

DIALECTS = ("cuda", "hip", "opencl")
GENERAL = ("reco.engine.", "reco.parallel.maths", "reco.parallel.random")  # their functions stand in the header
NO_FUSING = {
    "cuda": "// For exact results, compile with --fmad=false. CUDA has no pragma for that.\n",
    "hip": "#pragma clang fp contract(off)\n",
    "opencl": "#pragma OPENCL FP_CONTRACT OFF\n",
}
OPTIONS = {
    ("cuda", "exact"): ["--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"],
    ("cuda", "fast"): ["--use_fast_math"],
    ("hip", "exact"): ["-ffp-contract=off", "-fno-gpu-flush-denormals-to-zero", "-fhip-fp32-correctly-rounded-divide-sqrt"],
    ("hip", "fast"): ["-ffp-contract=fast", "-fgpu-flush-denormals-to-zero", "-fno-hip-fp32-correctly-rounded-divide-sqrt"],
    ("opencl", "exact"): ["-cl-fp32-correctly-rounded-divide-sqrt"],
    ("opencl", "fast"): ["-cl-mad-enable", "-cl-denorms-are-zero"],
}


class CFile(NamedTuple):
    header: str  # the dialect, the tables, the constants, and the functions of the language and of our portable maths
    body: str  # the kernels and their other helpers
    entries: dict[Kernel, EntryWriter]

    @property
    def text(self) -> str:
        return f"{self.header}\n{self.body}"


def c_file(
    kernels: Sequence[Kernel],
    math: str,
    dialect: str,
    *,
    checked: bool = False,
    form: Form = Form.PLAIN,
    annotated: bool = False,
    entry_name: str | None = None,
    opaque: bool = False,
) -> CFile:
    """checked: with bounds checks. That and `entry_name` are for a single kernel.
    opaque: hide what NVIDIA's compiler would simplify wrongly. See opaque.h.
    """
    programs = {kernel: kernel.typed(kernel.math_in(math)) for kernel in kernels}
    shared = Declarations(list(programs.values()), dialect, checked, opaque)
    in_header: list[str] = []
    in_body: list[str] = []
    writers = {}
    entries = {}
    for kernel, program in programs.items():
        site_numbers = {id(site): number for number, (_, site) in enumerate(program.sites)}
        for function in program.functions:
            if identity(function) not in writers:
                writer = writers[identity(function)] = FunctionWriter(shared, function, site_numbers, annotated)
                is_general = all(str(one.python.__module__).startswith(GENERAL) for one in function.functions)
                (in_header if is_general and function is not program else in_body).append(writer.text())
        name = entry_name or shared.names.new(f"launch_{kernel.name}")
        entries[kernel] = EntryWriter(shared, kernel, program, name, form)
        in_body.append(entries[kernel].text(writers[identity(program)].shared_arrays))
    header = [NO_FUSING[dialect]] if math == "exact" else []
    header += [HEADERS["opencl" if dialect == "opencl" else "cuda"], HEADERS["common"], *([HEADERS["checks"]] if checked else [])]
    header += [HEADERS["opaque"]] if opaque else []
    return CFile("\n".join([*header, *shared.types, *shared.constants, "", *in_header]), "\n".join(in_body), entries)
