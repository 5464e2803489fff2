"""What the functions of one LLVM module share: types, symbols, constant arrays and hints for loops."""

from __future__ import annotations

import numpy as np

from reco.engine.language import ir
from reco.engine.language.types import BOOL, FLOAT32, FLOAT64, INT, ArrayType, Number, TableType, TupleType, Type

NUMBERS = {BOOL: "i1", INT: "i64", FLOAT32: "float", FLOAT64: "double"}
# A thread's loops are short and differ in length, so a second loop for the remainder would cost a mispredicted branch.
NO_REMAINDER = '!{!"llvm.loop.unroll.runtime.disable"}'
VECTOR_WIDTH = 16  # so many comparisons give one mask, whose bits a single instruction counts
ONE_VECTOR = f'!{{!"llvm.loop.vectorize.width", i32 {VECTOR_WIDTH}}}, !{{!"llvm.loop.unroll.disable"}}'


def type_text(kind: Type) -> str:
    match kind:
        case Number():
            return NUMBERS[kind]
        case TupleType():
            return "{" + ", ".join(map(type_text, kind.items)) + "}"
        case ArrayType():
            return "{ptr, i64}"
    return "ptr" if isinstance(kind, TableType) else "{}"


def element_text(dtype: str) -> str:
    return {"float32": "float", "float64": "double"}.get(dtype) or f"i{8 * np.dtype(dtype).itemsize}"


def _counts_in_one_vector(loop: ir.For) -> bool:
    """Whether it only adds up whole numbers, in `for k in range(VECTOR_WIDTH)`.

    No other loop is given a vector's width: LLVM then adds floats in another order, and prints a remark if it cannot obey.
    """
    limits = [limit.value if isinstance(limit, ir.Constant) else None for limit in (loop.start, loop.stop, loop.step)]
    match loop.body:
        case [ir.Assign(variable=count, value=ir.Operation(name="add", operands=[before, term]))] if before == count:
            is_plain = not any(node == count or isinstance(node, ir.Call | ir.Sequence) for node in term.walk())
            return limits == [0, VECTOR_WIDTH, 1] and count.type is INT and is_plain and not term.has_effects
    return False


class Module:
    """checked: with bounds checks. contracts: it may fuse a product with a sum, as a GPU does in fast maths."""

    def __init__(self, program: ir.Function, checked: bool, contracts: bool) -> None:
        self.program = program
        self.checked = checked
        self.float_flags = "contract arcp " if contracts else ""
        self.site_numbers = {id(site): number for number, (_, site) in enumerate(program.sites)}
        self.symbols = {function: f"@f{number}" for number, function in enumerate(program.functions)}
        self.declarations: dict[str, None] = {"!0 = !{}": None}
        self._arrays: dict[bytes, str] = {}

    def hint_for(self, loop: ir.For) -> str:
        hints = ONE_VECTOR if not self.checked and _counts_in_one_vector(loop) else NO_REMAINDER
        node = f"!{len(self.declarations)}"
        self.declarations[f"{node} = distinct !{{{node}, {hints}}}"] = None
        return f", !llvm.loop {node}"

    def constant_array(self, content: bytes) -> str:
        if content not in self._arrays:
            name = self._arrays[content] = f"@array{len(self._arrays)}"
            text = "\\" + content.hex("\\")
            self.declarations[f'{name} = private unnamed_addr constant [{len(content)} x i8] c"{text}", align 8'] = None
        return self._arrays[content]
