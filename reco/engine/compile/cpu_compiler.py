"""All knowledge of Numba's CPU compiler: from a kernel to object code, and from object code to a callable."""

import ctypes
import pickle
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numba
from numba import types
from numba.core import codegen, compiler, ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from reco.engine.compile import lowering
from reco.engine.compile.signatures import remembered_signatures
from reco.engine.kernel import Kernel
from reco.engine.translate import Target, Translation

# words, thread order, first thread, end of the threads, where to note the running thread
SIGNATURE = types.none(*[types.CPointer(types.int64)] * 2, types.int64, types.int64, types.CPointer(types.int64))
# Numba's own convention puts two result pointers first, and returns a status.
PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
STATUS_OK = (0, -2)  # returned a value, returned None

_helpers: dict[tuple[Target, str], Any] = {}


class Expression(NamedTuple):
    file: str
    line: int
    called: Any  # a function or an operator; None for reading a column
    type: str
    argument_types: tuple[str, ...]


class _Library(codegen.JITCodeLibrary):
    """Numba optimises twice, to prune reference counts in between. A kernel has none."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _InlinedLibrary(_Library):
    """A helper only runs inlined in an entry function, so it needs no machine code of its own."""

    codegen = SimpleNamespace(set_env=lambda *_: None)  # Numba would patch that code for calls from Python

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _UnoptimisedLibrary(_InlinedLibrary):
    """Optimised only once, as part of the entry function: quicker to compile, but perhaps slower to run."""

    def _optimize_final_module(self) -> None:
        pass


def _pipeline_into(library: type) -> type:
    class Pipeline(compiler.Compiler):
        def compile_extra(self, function: Any) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

    return Pipeline


def machine() -> tuple:
    return cpu_target.target_context.codegen().magic_tuple()


def _jit(function: Any, target: Target, fingerprint: str, **options: Any) -> Any:
    # Code from the cache shares one symbol table with fresh code, so a name must stand for one content.
    function.__qualname__ = f"{function.__name__}_{'_'.join(target)}_{fingerprint[:16]}"
    like_a_gpu = target == Target("emulated", "fast")
    return numba.njit(
        fastmath={"contract", "arcp"} if like_a_gpu else False,
        error_model="numpy",
        _nrt=False,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        **options,
    )(function)


def compile_kernel(kernel: Kernel, target: Target, key: str) -> tuple[Any, list[Any]]:
    """Numba's result for the entry function, and its dispatchers of the kernel and the helpers."""
    functions = []
    pipeline = _pipeline_into(_InlinedLibrary if target.compiler == "cpu" else _UnoptimisedLibrary)

    def wrap(function: Any, fingerprint: str) -> Any:
        if (target, fingerprint) not in _helpers:
            _helpers[target, fingerprint] = _jit(function, target, fingerprint, forceinline=True, pipeline_class=pipeline)
        functions.append(_helpers[target, fingerprint])
        return functions[-1]

    thread = Translation(kernel.function, target, wrap).function
    cooperative = bool(kernel.block_threads)
    shuffled = target.compiler == "emulated"
    table_types = lowering.table_types(kernel, checked=target.compiler != "cpu")
    argument_types = lowering.argument_types(kernel, table_types)

    def entry(words: Any, order: Any, begin: int, end: int, running: Any) -> None:
        tables = lowering.grouped(lowering.unpack(words, table_types)[1], argument_types)
        for position in range(begin, end):
            if lowering.halted(words):
                return
            i = order[position] if shuffled else position
            running[0] = i
            if cooperative:
                thread(i, 0, 1, *tables)
            else:
                thread(i, *tables)

    compiled = _jit(entry, target, key, pipeline_class=_pipeline_into(_Library))
    with remembered_signatures():
        compiled.compile(SIGNATURE)
    return compiled.overloads[SIGNATURE.args], functions


@global_compiler_lock
def object_code(kernel: Kernel, target: Target, key: str) -> bytes:
    result, _ = compile_kernel(kernel, target, key)
    return pickle.dumps((result.fndesc.llvm_func_name, result.library.serialize_using_object_code()))


def expressions(kernel: Kernel, key: str) -> Iterator[Expression]:
    """Every value that a kernel and its helpers compute, as Numba typed it."""
    for function in compile_kernel(kernel, Target("emulated", "exact"), key)[1]:
        for typed in (result.type_annotation for result in function.overloads.values()):
            for assignment in (found for block in typed.blocks.values() for found in block.find_insts(ir.Assign)):
                value, called, arguments = assignment.value, None, []
                if isinstance(value, ir.Expr) and value.op == "call":
                    called, arguments = getattr(typed.typemap[value.func.name], "typing_key", None), value.args
                elif isinstance(value, ir.Expr) and value.op in ("binop", "inplace_binop"):
                    called, arguments = value.fn, [value.lhs, value.rhs]
                elif not isinstance(value, ir.Expr) or value.op != "getitem":
                    continue
                kinds = [typed.typemap[variable.name] for variable in (assignment.target, *arguments)]
                yield Expression(assignment.loc.filename, assignment.loc.line, called, str(kinds[0]), tuple(map(str, kinds[1:])))


@global_compiler_lock
def load(content: bytes) -> Callable[[int, int, int, int], int | None]:
    """A function that runs a range of threads without the GIL. It gives the thread that failed, if one did."""
    name, serialised = pickle.loads(content)
    library = cpu_target.target_context.codegen().unserialize_library(serialised)
    entry = PROTOTYPE(library.get_pointer_to_function(name))

    def run_threads(words: int, order: int, begin: int, end: int) -> int | None:
        result, error, running = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int64()
        status = entry(ctypes.byref(result), ctypes.byref(error), words, order, begin, end, ctypes.byref(running))
        return None if status in STATUS_OK else running.value

    run_threads.library = library  # type: ignore[attr-defined]
    return run_threads
