"""All knowledge of Numba: its code generator makes this processor's object code of LLVM's, and loads that."""

import ctypes
import pickle
from collections.abc import Callable
from ctypes import c_bool, c_int64, c_void_p
from typing import Any

import llvmlite.binding
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

# words, thread order, first thread, end of the threads, whether this core is alone, where to note the site of a failure
PROTOTYPE = ctypes.CFUNCTYPE(c_int64, c_void_p, c_void_p, c_int64, c_int64, c_bool, c_void_p)


class _Library(codegen.JITCodeLibrary):
    """Numba optimises twice, to prune reference counts in between. A kernel has none."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


def machine() -> tuple:
    return cpu_target.target_context.codegen().magic_tuple()


@global_compiler_lock
def object_code(text: str, symbol: str) -> bytes:
    module = llvmlite.binding.parse_assembly(text)
    module.triple = machine()[0]
    module.verify()
    library = _Library(cpu_target.target_context.codegen(), symbol)
    library.enable_object_caching()
    library.add_llvm_module(module)
    return pickle.dumps((symbol, library.serialize_using_object_code()))


@global_compiler_lock
def load(content: bytes) -> Callable[[int, int, int, int, bool], tuple[int, int] | None]:
    """A function that runs a range of threads without the GIL. If one fails, it gives that thread and the site."""
    symbol, serialised = pickle.loads(content)
    library = cpu_target.target_context.codegen().unserialize_library(serialised)
    entry = PROTOTYPE(library.get_pointer_to_function(symbol))

    def run_threads(words: int, order: int, begin: int, end: int, alone: bool) -> tuple[int, int] | None:
        site = c_int64()
        failed = entry(words, order, begin, end, alone, ctypes.byref(site))
        return None if failed < 0 else (failed, site.value)

    run_threads.library = library  # type: ignore[attr-defined]
    return run_threads
