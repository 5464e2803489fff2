"""All knowledge of the CUDA compiler: from a kernel to a cubin or PTX. None of it needs a GPU."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from reco.engine.compile.diagnose import explained_compile_errors
from reco.engine.kernel import Kernel
from reco.engine.translate import Target, Translation

Capability = tuple[int, int]

_helpers: dict[tuple[Target, Capability, str], Any] = {}


def versions() -> tuple:
    from cuda.bindings import nvjitlink, nvvm

    return version("numba-cuda"), nvvm.version(), nvjitlink.version()


@contextlib.contextmanager
def _numba_cuda(capability: Capability) -> Iterator[Any]:
    if "row_stack" not in vars(np):  # NumPy 2.5 removed it, and numba-cuda still refers to it
        vars(np)["row_stack"] = np.vstack
    from numba import cuda

    # Helpers are compiled for the "current" device. Naming it lets any machine compile for any card.
    device = SimpleNamespace(compute_capability=capability)
    with mock.patch("numba.cuda.dispatcher.get_current_device", lambda: device), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        yield cuda


def _intermediate_code(kernel: Kernel, math: str, capability: Capability) -> bytes:
    target, fast = Target("cuda", math), math == "fast"
    with _numba_cuda(capability) as cuda:
        from numba import types

        from reco.engine.compile import lowering
        from reco.engine.compile.signatures import remembered_signatures

        def wrap(function: Any, fingerprint: str) -> Any:
            if (key := (target, capability, fingerprint)) not in _helpers:
                _helpers[key] = cuda.jit(device=True, forceinline=True, fastmath=fast)(function)
            return _helpers[key]

        thread = Translation(kernel.function, target, wrap).function
        table_types = lowering.table_types(kernel, checked=False)
        argument_types = lowering.argument_types(kernel, table_types)

        word_count = lowering.word_offsets(table_types)[-1]
        in_batch, flags = bool(kernel.per_event), lowering.per_event_words(kernel) if kernel.per_event else (0,)

        @cuda.jit(device=True, forceinline=True)
        def own_words(words: Any) -> Any:
            """In a batch each row of the grid is an event, and a last word holds the distance between their slabs."""
            return lowering.shifted(words, flags, cuda.blockIdx.y * words[word_count]) if in_batch else words

        def thread_entry(words: Any) -> None:
            threads, tables = lowering.unpack(own_words(words), table_types)
            i = cuda.grid(1)
            if i < threads:
                thread(i, *lowering.grouped(tables, argument_types))

        def block_entry(words: Any) -> None:
            rows, tables = lowering.unpack(own_words(words), table_types)
            if cuda.blockIdx.x < rows:
                arguments = lowering.grouped(tables, argument_types)
                thread(np.int64(cuda.blockIdx.x), np.int64(cuda.threadIdx.x), np.int64(cuda.blockDim.x), *arguments)

        entry = block_entry if kernel.block_threads else thread_entry
        entry.__qualname__ = f"reco_entry_{kernel.name}"
        signature = types.none(types.UniTuple(types.int64, word_count + in_batch))
        options = {"device": False, "abi": "numba", "output": "ltoir", "fastmath": fast, "cc": capability}
        with remembered_signatures():
            return cuda.compile(entry, signature, **options)[0]


def _link(code: bytes, math: str, capability: Capability, as_ptx: bool) -> tuple[bytes, str]:
    from cuda.bindings import nvjitlink

    exact = int(math == "exact")
    options = ["-lto", "-Xptxas=-v", "-arch=sm_{}{}".format(*capability), *["-ptx"] * as_ptx]
    options += [f"-fma={1 - exact}", f"-ftz={1 - exact}", f"-prec-div={exact}", f"-prec-sqrt={exact}"]
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.LTOIR, code, len(code), "kernel")
        nvjitlink.complete(linker)
        output = bytearray((nvjitlink.get_linked_ptx_size if as_ptx else nvjitlink.get_linked_cubin_size)(linker))
        (nvjitlink.get_linked_ptx if as_ptx else nvjitlink.get_linked_cubin)(linker, output)
        log = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, log)
    finally:
        nvjitlink.destroy(linker)
    return bytes(output), log.decode()


def cubin(kernel: Kernel, math: str, capability: Capability) -> bytes:
    return _link(_intermediate_code(kernel, math, capability), math, capability, as_ptx=False)[0]


def _ptx_of(code: bytes, math: str, capability: Capability) -> str:
    return _link(code, math, capability, as_ptx=True)[0].decode().rstrip("\0")


def ptx(kernel: Kernel, math: str, capability: Capability) -> str:
    math = kernel.math_in(math)
    with explained_compile_errors(kernel):
        return _ptx_of(_intermediate_code(kernel, math, capability), math, capability)


def inspected(kernel: Kernel, math: str, capability: Capability) -> tuple[str, int]:
    """A kernel's PTX, and the registers that each of its threads takes."""
    math = kernel.math_in(math)
    with explained_compile_errors(kernel):
        code = _intermediate_code(kernel, math, capability)
    log = _link(code, math, capability, as_ptx=False)[1]
    return _ptx_of(code, math, capability), int(re.findall(r"[Uu]sed (\d+) registers", log)[0])


def entry_name(cubin: bytes) -> str:
    return re.findall(rb"\.text\.(\w*reco_entry\w*)", cubin)[0].decode()
