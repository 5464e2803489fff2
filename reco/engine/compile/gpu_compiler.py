"""From C to a GPU's code, by NVRTC or hiprtc as CuPy offers them. NVRTC needs no GPU.

CuPy's own route would flush tiny numbers to zero, whatever the options say.
"""

import re
from typing import Any, NamedTuple

from reco.engine.compile.c.entry import Form
from reco.engine.compile.c.file import OPTIONS, c_file
from reco.engine.compile.c.names import identifier
from reco.engine.errors import RecoError
from reco.engine.kernel import Kernel
from reco.engine.language.types import FLOAT64

# With one register more, a quarter fewer threads fit the GPU. So a kernel that needs only a few more keeps those in memory.
USUAL_REGISTERS = 128
SPARED_REGISTERS = 24
FIRST_WITH_A_CACHE = (12, 9)  # of NVRTC's versions


class Compiled(NamedTuple):
    binary: bytes
    ptx: str  # empty for HIP
    log: str

    @property
    def registers(self) -> int:
        """For each thread. It is 0 if the compiler does not say."""
        return max(map(int, re.findall(r"[Uu]sed (\d+) registers", self.log)), default=0)

    @property
    def needs_opaque(self) -> bool:
        """Whether it has code that NVIDIA's compiler gets wrong, as opaque.h describes."""
        return _orders_zeros(self.ptx) or _limits_a_magnitude_in_vain(self.ptx)


def _orders_zeros(ptx: str) -> bool:
    """`x if x < 0.0 else 0.0` has become one instruction, for which -0.0 is less than 0.0. Likewise with max."""
    return bool(re.search(r"\b(min\.[^;]*0[fd]0|max\.[^;]*0[fd]8)0+\b", ptx))


def _limits_a_magnitude_in_vain(ptx: str) -> bool:
    """|x| is compared with a negative number, or -|x| with a positive one."""
    magnitudes = set(re.findall(r"\babs\.f32\s+(%\w+)", ptx))
    negated = {result for result, given in re.findall(r"\bneg\.f32\s+(%\w+), (%\w+)", ptx) if given in magnitudes}
    compared = re.findall(r"\b(?:setp|min|max)\.\S*f32\s+%\w+, (%\w+), 0f(\w)", ptx)
    return any(value in (magnitudes if first_digit >= "8" else negated) for value, first_digit in compared)


def dialect_for(architecture: str) -> str:
    """An architecture is named as its maker does: sm_90 or gfx942. compute_90 gives only PTX."""
    return "hip" if architecture.startswith("gfx") else "cuda"


def version() -> tuple:
    from cupy.cuda import nvrtc

    return nvrtc.getVersion()


def is_amd() -> bool:
    from cupy.cuda import runtime

    return runtime.is_hip


def entry_name(kernel: Kernel) -> str:
    """A profiler shows it. No name that comes from Python gets its ending."""
    return f"{identifier(kernel.function.__name__)}__kernel"


def source(
    kernel: Kernel, math: str, architecture: str, checked: bool = False, form: Form = Form.GRAPH, opaque: bool = False
) -> str:
    choices: dict[str, Any] = {"checked": checked, "form": form, "entry_name": entry_name(kernel), "opaque": opaque}
    return c_file([kernel], kernel.math_in(math), dialect_for(architecture), **choices).text


def options(math: str, architecture: str) -> list[str]:
    dialect = dialect_for(architecture)
    if dialect == "hip":
        return [f"--offload-arch={architecture}", "-O3", *OPTIONS[dialect, math]]
    return [f"--gpu-architecture={architecture}", "--std=c++17", "-w", "--ptxas-options=-v", *OPTIONS[dialect, math]]


def compiled(text: str, math: str, architecture: str) -> Compiled:
    result = _compiled(text, architecture, options(math, architecture))
    if USUAL_REGISTERS < result.registers <= USUAL_REGISTERS + SPARED_REGISTERS:
        return _compiled(text, architecture, [*options(math, architecture), f"--maxrregcount={USUAL_REGISTERS}"])
    return result


def _compiled(text: str, architecture: str, flags: list[str]) -> Compiled:
    from cupy.cuda import nvrtc

    if dialect_for(architecture) == "cuda" and version() >= FIRST_WITH_A_CACHE:
        flags = [*flags, "--no-cache"]  # from its own cache it gives no log, and so no count of registers
    program = nvrtc.createProgram(text, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, flags)
        if dialect_for(architecture) == "hip":
            return Compiled(nvrtc.getPTX(program), "", "")  # for hiprtc, that is CuPy's name for the code object
        binary = b"" if architecture.startswith("compute") else nvrtc.getCUBIN(program)
        return Compiled(binary, nvrtc.getPTX(program).decode(), nvrtc.getProgramLog(program))
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program).strip()
        raise RecoError(f"The GPU's compiler fails for {architecture}. `reco doctor` checks the install.\n{log}") from error
    finally:
        nvrtc.destroyProgram(program)


def has_float64(kernel: Kernel) -> bool:
    """Between float32 and float64 the compiler mistakes zeros in ways that `Compiled.needs_opaque` cannot see."""
    return any(getattr(node, "type", None) is FLOAT64 for function in kernel.typed().functions for node in function.nodes)


def compiled_kernel(kernel: Kernel, math: str, architecture: str, checked: bool = False, form: Form = Form.GRAPH) -> Compiled:
    """Only the rare kernel that needs it gets opaque.h, since that hinders the compiler."""
    math = kernel.math_in(math)
    opaque = math == "exact" and dialect_for(architecture) == "cuda" and has_float64(kernel)
    result = compiled(source(kernel, math, architecture, checked, form, opaque), math, architecture)
    if math == "exact" and result.needs_opaque:
        return compiled(source(kernel, math, architecture, checked, form, opaque=True), math, architecture)
    return result


def inspected(kernel: Kernel, math: str, capability: tuple[int, int]) -> tuple[str, int]:
    """A kernel's PTX for an NVIDIA card, and the registers that each of its threads takes."""
    architecture = "sm_{}{}".format(*capability)
    result = compiled_kernel(kernel, math, architecture)
    return result.ptx, result.registers
