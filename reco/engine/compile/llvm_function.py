"""Write one function of the typed tree as LLVM's intermediate code.

A table is a pointer to its words of the launch. An array is a pointer and a length.
Each variable has a slot on the stack. After inlining, LLVM removes all three.
"""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np

from reco.engine.compile.llvm_builder import Builder, Value, whole
from reco.engine.compile.llvm_module import Module, element_text, type_text
from reco.engine.compile.words import CAPACITY, FIRST_COLUMN, ROW_COUNT
from reco.engine.language import ir, machine
from reco.engine.language.types import BOOL, FLOAT32, FLOAT64, INT, Number, Static
from reco.engine.primitives import POISON_BYTE
from reco.engine.table import Appended

ON_INTEGERS = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "quotient": "sdiv", "shift_left": "shl", "shift_right": "ashr"},
    **{"bit_and": "and", "bit_or": "or", "bit_xor": "xor", "equal": "icmp eq", "unequal": "icmp ne"},
    **{"less": "icmp slt", "at_most": "icmp sle", "greater": "icmp sgt", "at_least": "icmp sge"},
}
ON_FLOATS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
FLOAT_COMPARISONS = {"less": "olt", "at_most": "ole", "greater": "ogt", "at_least": "oge", "equal": "oeq", "unequal": "une"}
INTRINSICS = {"magnitude": "fabs", "count_bits": "ctpop"}  # the others have our name
ALONE = Value("i1", "%alone")  # true if no other core runs threads of this launch


class FunctionWriter(Builder):
    """A thread that fails writes its site to the last parameter, and returns through all its callers."""

    FAULT = Value("ptr", "%fault")

    def __init__(self, module: Module, function: ir.Function) -> None:
        super().__init__()
        self.module = module
        self.function = function
        self._variables: dict[ir.Variable, Value] = {}
        self._loops: list[tuple[str, str]] = []  # where `continue` and `break` go
        self._leave = f"ret {type_text(function.returns)} zeroinitializer"

    def text(self) -> str:
        parameters = [Value(type_text(one.type), f"%p{number}") for number, one in enumerate(self.function.parameters)]
        for variable, value in zip(self.function.parameters, parameters, strict=True):
            self.store(value, self._slot_of(variable))
        self._block(self.function.body)
        self.end_block(self._leave)
        listed = ", ".join(map(str, [*parameters, ALONE, self.FAULT]))
        symbol = self.module.symbols[self.function]
        return self.definition(f"internal {type_text(self.function.returns)} {symbol}({listed}) alwaysinline nounwind")

    def _slot_of(self, variable: ir.Variable) -> Value:
        if variable not in self._variables:
            self._variables[variable] = self.slot(type_text(variable.type))
        return self._variables[variable]

    def _require(self, holds: Value, site: ir.Site | None) -> None:
        """Without a site, a helper has noted its own."""
        go_on, failed = self.labels(2)
        self.end_block(f"br {holds}, label %{go_on}, label %{failed}", failed)
        if site:
            self.store(whole(self.module.site_numbers[id(site)]), self.FAULT)
        self.end_block(self._leave, go_on)

    # Statements

    def _block(self, statements: list[Any]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ir.Statement) -> None:
        match node:
            case ir.Assign():
                self.store(self._expression(node.value), self._slot_of(node.variable))
            case ir.Store():
                value = self._expression(node.value)
                address = self._address(node, self._expression(node.array), self._all(node.indices))
                self.store(self._for_storing(value, node.array.type), address)
            case ir.Evaluate():
                self._expression(node.value)
            case ir.Require() if self.module.checked:
                self._require(self._expression(node.condition), node)
            case ir.If():
                if_true, if_false, end = self.labels(3)
                self.branch(self._expression(node.condition), if_true, if_false)
                self._block(node.if_true)
                self.jump(end, if_false)
                self._block(node.if_false)
                self.jump(end, end)
            case ir.While():
                test, body, end = self.labels(3)
                self.jump(test, test)
                self.branch(self._expression(node.condition), body, end)
                self._loop_body(node.body, test, end)
                self.jump(test, end)
            case ir.For():
                self._for(node)
            case ir.Continue():
                self.jump(self._loops[-1][0])
            case ir.Break():
                self.jump(self._loops[-1][1])
            case ir.Return():
                self.end_block(f"ret {self._expression(node.value)}" if node.value else self._leave)

    def _loop_body(self, body: list[ir.Statement], repeat: str, end: str) -> None:
        self._loops.append((repeat, end))
        self._block(body)
        self._loops.pop()

    def _for(self, node: ir.For) -> None:
        start, stop, step = self._all([node.start, node.stop, node.step])
        slot = self._slot_of(node.counter)
        self.store(start, slot)
        test, body, repeat, end = self.labels(4)
        self.jump(test, test)
        counter = self.load("i64", slot)
        upwards = self.binary("icmp sgt", step, whole(0))
        below, above = self.binary("icmp slt", counter, stop), self.binary("icmp sgt", counter, stop)
        self.branch(self.emit("i1", f"select {upwards}, {below}, {above}"), body, end)
        self._loop_body(node.body, repeat, end)
        self.jump(repeat, repeat)
        self.store(self.binary("add nsw", counter, step), slot)
        self.end_block(f"br label %{test}{self.module.hint_for(node)}", end)

    # Expressions

    def _all(self, nodes: list[ir.Expression]) -> list[Value]:
        return [self._expression(node) for node in nodes]

    def _expression(self, node: ir.Expression) -> Value:
        kind = type_text(node.type)
        match node:
            case ir.Variable():
                return self.load(kind, self._slot_of(node))
            case ir.Constant():
                return Value(kind, _literal(node))
            case ir.Operation(name="and", operands=[left, right]):
                return self._choice(left, right, ir.Constant(False, BOOL))
            case ir.Operation(name="or", operands=[left, right]):
                return self._choice(left, ir.Constant(True, BOOL), right)
            case ir.Operation():
                return self._operation(node, kind, self._all(node.operands))
            case ir.Choice():
                return self._choice(node.condition, node.if_true, node.if_false)
            case ir.Sequence():
                self._block(node.steps)
                return self._expression(node.value)
            case ir.MakeTuple():
                return self.aggregate(self._all(node.items))
            case ir.Item():
                return self.emit(kind, f"extractvalue {self._expression(node.whole)}, {node.position}")
            case ir.Column():
                return self._column(node)
            case ir.NewArray(type=array):
                room = self.slot(f"[{array.bytes // np.dtype(array.dtype).itemsize} x {element_text(array.dtype)}]")
                if self.module.checked:
                    filling = [room, Value("i8", str(POISON_BYTE - 256)), whole(array.bytes), Value("i1", "false")]
                    self._call_outside("void", "llvm.memset.p0.i64", filling)
                return self.aggregate([room, whole(array.rows or 0)])
            case ir.ConstantArray():
                return self.aggregate([Value("ptr", self.module.constant_array(node.content)), whole(node.type.rows or 0)])
            case ir.Load():
                stored: Any = node.array.type
                address = self._address(node, self._expression(node.array), self._all(node.indices))
                return self._as_read(self.load(element_text(stored.dtype), address, not stored.writable), stored)
            case ir.Atomic():
                return self._atomic(node)
        assert isinstance(node, ir.Call)
        operands = ", ".join(map(str, [*self._all(node.arguments), ALONE, self.FAULT]))
        result = self.emit(kind, f"call {kind} {self.module.symbols[node.function]}({operands})")
        if self.module.checked and node.function.sites:
            self._require(self.binary("icmp slt", self.load("i64", self.FAULT), whole(0)), None)
        return result

    def _choice(self, condition: ir.Expression, if_true: ir.Expression, if_false: ir.Expression) -> Value:
        kind = type_text(if_true.type)
        result = self.slot(kind)
        first, second, end = self.labels(3)
        self.branch(self._expression(condition), first, second)
        self.store(self._expression(if_true), result)
        self.jump(end, second)
        self.store(self._expression(if_false), result)
        self.jump(end, end)
        return self.load(kind, result)

    def _row_count(self, table: Value, kind: Any) -> Value:
        is_growing = kind.writable and kind.table.table_rows is Appended
        return self.load("i64", self.word("ptr", table, ROW_COUNT), is_invariant=not is_growing)

    def _column(self, node: ir.Column) -> Value:
        kind: Any = node.table.type
        table = self._expression(node.table)
        data = self.word("ptr", table, FIRST_COLUMN + list(kind.table.table_columns).index(node.name))
        if isinstance(node.type, Number):
            return self.load(type_text(node.type), data, is_invariant=True)
        if not self.module.checked:
            return self.aggregate([data, whole(0)])
        if kind.writable and kind.table.table_rows is Appended:  # one spare row takes what is appended to a full table
            return self.aggregate([data, self.binary("add", self.word("i64", table, CAPACITY), whole(1))])
        return self.aggregate([data, self._row_count(table, kind)])

    def _address(self, site: Any, array: Value, indices: list[Value]) -> Value:
        kind = site.array.type
        if self.module.checked:
            sizes = [self.emit("i64", f"extractvalue {array}, 1"), *map(whole, kind.row_shape)]
            for index, size in zip(indices, sizes, strict=True):
                self._require(self.binary("icmp ult", index, size), site)
        row = element_text(kind.dtype)
        for size in reversed(kind.row_shape):
            row = f"[{size} x {row}]"
        data = self.emit("ptr", f"extractvalue {array}, 0")
        return self.emit("ptr", f"getelementptr inbounds {row}, {data}, {', '.join(map(str, indices))}")

    def _for_storing(self, value: Value, kind: Any) -> Value:
        return self.cast("zext" if kind.dtype == "bool" else "trunc", value, element_text(kind.dtype))

    def _as_read(self, value: Value, kind: Any) -> Value:
        if kind.dtype == "bool":
            return self.binary("icmp ne", value, whole(0))
        if kind.dtype.startswith("float"):
            return value
        return self.cast("zext" if kind.dtype.startswith("u") else "sext", value, "i64")

    def _atomic(self, node: ir.Atomic) -> Value:
        kind = node.array.type
        array, indices, values = self._expression(node.array), self._all(node.indices), self._all(node.values)
        address = self._address(node, array, indices)
        name = "fadd" if node.type is FLOAT32 else node.name
        return self._as_read(self._update(name, address, [self._for_storing(value, kind) for value in values]), kind)

    def _update(self, name: str, address: Value, values: list[Value]) -> Value:
        """An atomic, which gives the old value. A core that is alone needs no locked instruction, which is far slower."""
        element = values[0].type
        result = self.slot(element)
        plain, locked, end = self.labels(3)
        self.branch(ALONE, plain, locked)
        old = self.load(element, address)
        self.store(self._updated(name, old, values), address)
        self.store(old, result)
        self.jump(end, locked)
        if name == "cas":
            pair = self.emit(f"{{{element}, i1}}", f"cmpxchg {address}, {values[0]}, {values[1]} monotonic monotonic")
            self.store(self.emit(element, f"extractvalue {pair}, 0"), result)
        else:
            self.store(self.emit(element, f"atomicrmw {name} {address}, {values[0]} monotonic"), result)
        self.jump(end, end)
        return self.load(element, result)

    def _updated(self, name: str, old: Value, values: list[Value]) -> Value:
        if name == "cas":
            return self.emit(old.type, f"select {self.binary('icmp eq', old, values[0])}, {values[1]}, {old}")
        if name in ("min", "max"):
            return self._call_outside(old.type, f"llvm.s{name}.{old.type}", [old, values[0]])
        return self.binary(name, old, values[0])

    def _call_outside(self, kind: str, name: str, operands: list[Value]) -> Value:
        self.module.declarations[f"declare {kind} @{name}({', '.join(operand.type for operand in operands)})"] = None
        call = f"call {kind} @{name}({', '.join(map(str, operands))})"
        if kind == "void":
            self.lines.append(call)
            return Value("{}", "undef")
        return self.emit(kind, call)

    def _operation(self, node: ir.Operation, kind: str, operands: list[Value]) -> Value:
        name = node.name
        if name == "barrier":
            return Value("{}", "undef")
        first = operands[0]
        on_floats = first.type in ("float", "double")
        if on_floats and name in ON_FLOATS:
            return self.binary(f"{ON_FLOATS[name]} {self.module.float_flags}", *operands)
        if on_floats and name in FLOAT_COMPARISONS:
            return self.binary(f"fcmp {FLOAT_COMPARISONS[name]}", *operands)
        if name in ON_INTEGERS:
            return self.binary(ON_INTEGERS[name], *operands)
        if (dtype := name.removeprefix("to_")) in machine.NARROW_INTEGERS:
            return self.cast("zext" if dtype.startswith("u") else "sext", self.cast("trunc", first, element_text(dtype)), kind)
        match name:
            case "negate":
                return self.emit(kind, f"fneg {first}") if on_floats else self.binary("sub", whole(0), first)
            case "invert" | "not":
                return self.binary("xor", first, Value(kind, "true" if name == "not" else "-1"))
            case "convert" if on_floats:
                return self.cast("fpext" if node.type is FLOAT64 else "fptrunc", first, kind)
            case "convert":
                return self.cast("sitofp", self.cast("zext", first, "i64"), kind)
            case "truncate":
                return self.cast("fptosi", first, kind)
            case "bits_of":
                return self.cast("sext", self.cast("bitcast", first, "i32" if first.type == "float" else "i64"), kind)
            case "float32_of" | "float64_of":
                return self.cast("bitcast", self.cast("trunc", first, "i32" if kind == "float" else "i64"), kind)
            case "len":
                return self._row_count(first, node.operands[0].type)
            case "append":
                row = self._update("add", self.word("ptr", first, ROW_COUNT), [whole(1)])
                return self._call_outside(kind, "llvm.smin.i64", [row, self.word("i64", first, CAPACITY)])
        suffix = {"float": "f32", "double": "f64"}.get(kind, kind)
        return self._call_outside(kind, f"llvm.{INTRINSICS.get(name, name)}.{suffix}", operands)


def _literal(constant: ir.Constant) -> str:
    if isinstance(constant.type, Static):
        return "undef"
    if constant.type in (BOOL, INT):
        return str(constant.value).lower()
    with np.errstate(over="ignore"):
        value = float(np.float32(constant.value)) if constant.type is FLOAT32 else constant.value
    return "0x" + struct.pack(">d", math.nan if math.isnan(value) else value).hex().upper()
