"""A kernel as LLVM's intermediate code, which Numba turns into the CPU's: its functions, and the loops over its threads."""

from __future__ import annotations

from reco.engine.compile.llvm_builder import Builder, Value, whole
from reco.engine.compile.llvm_function import ALONE, FunctionWriter
from reco.engine.compile.llvm_module import Module, type_text
from reco.engine.compile.words import HALT_FLAG, table_starts
from reco.engine.kernel import Kernel

OTHER_PARAMETERS = "ptr %order, i64 %begin, i64 %end, i1 zeroext %alone, ptr %site"
THREADS_PER_HALT_CHECK = 256  # between two checks, LLVM can put several threads in one vector instruction


def module_text(kernel: Kernel, math: str, symbol: str, checked: bool, contracts: bool) -> str:
    module = Module(kernel.typed(math), checked, contracts)
    functions = [FunctionWriter(module, function).text() for function in module.program.functions]
    return "\n".join([*functions, _threads(module, kernel), _entry(module, symbol), *module.declarations])


def _entry(module: Module, symbol: str) -> str:
    """Calls @threads for one stretch of the threads after the other, until one fails or the halt flag is set."""
    code = Builder()
    position = code.slot("i64")
    code.store(Value("i64", "%begin"), position)
    test, check_halt, run, failed, end = code.labels(5)
    code.jump(test, test)
    first = code.load("i64", position)
    code.branch(code.binary("icmp slt", first, Value("i64", "%end")), check_halt, end)
    halt = code.emit("i64", f"load atomic i64, {code.word('ptr', Value('ptr', '%words'), HALT_FLAG)} monotonic, align 8")
    code.branch(code.binary("icmp eq", halt, whole(0)), run, end)
    following = code.binary("add nsw", first, whole(1 if module.checked else THREADS_PER_HALT_CHECK))
    code.store(following, position)
    stop = code.emit("i64", f"select {code.binary('icmp slt', following, Value('i64', '%end'))}, {following}, i64 %end")
    thread = code.emit("i64", f"call i64 @threads(ptr %words, ptr %order, {first}, {stop}, {ALONE}, ptr %site)")
    code.branch(code.binary("icmp sge", thread, whole(0)), failed, test)
    code.end_block(f"ret {thread}", end)
    code.end_block("ret i64 -1")
    return code.definition(f"i64 @{symbol}(ptr %words, {OTHER_PARAMETERS}) nounwind")


def _threads(module: Module, kernel: Kernel) -> str:
    """Runs the threads from `begin` to `end`, or those at these positions of `order`. It gives the one that failed, or -1."""
    code = Builder()
    *starts, word_count = table_starts(kernel)
    tables = [code.word_address(Value("ptr", "%words"), start) for start in starts]
    arguments = kernel.arguments(tables, lambda _, members: code.aggregate(members))
    position, fault = code.slot("i64"), code.slot("i64")
    code.store(Value("i64", "%begin"), position)
    code.store(whole(-1), fault)
    test, run, repeat, failed, end = code.labels(5)
    code.jump(test, test)
    thread = code.load("i64", position)
    code.store(code.binary("add nsw", thread, whole(1)), position)
    code.branch(code.binary("icmp slt", thread, Value("i64", "%end")), run, end)
    if module.checked:
        thread = code.load("i64", code.emit("ptr", f"getelementptr i64, ptr %order, {thread}"))
    leading = [thread, whole(0), whole(1)] if kernel.block_threads else [thread]  # on a CPU a block is one thread
    operands = ", ".join(map(str, [*leading, *arguments, ALONE, fault]))
    code.lines.append(f"call {type_text(module.program.returns)} {module.symbols[module.program]}({operands})")
    site = code.load("i64", fault)
    code.branch(code.binary("icmp slt", site, whole(0)), repeat, failed)
    code.jump(test, failed)
    code.store(site, Value("ptr", "%site"))
    code.end_block(f"ret {thread}", end)
    code.end_block("ret i64 -1")
    words = f"ptr noalias align 8 dereferenceable({8 * word_count}) %words"
    inlining = "alwaysinline" if module.checked else "noinline"  # for a single thread, a call costs too much
    return code.definition(f"internal i64 @threads({words}, {OTHER_PARAMETERS}) {inlining} nounwind")
