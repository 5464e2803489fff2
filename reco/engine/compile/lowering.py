"""Teach Numba about tables and primitives, once for the CPU and CUDA alike.

A table is a pointer to a few 64-bit words: the address of its row count, its capacity, and the address of
each column. A column is a bare pointer. After inlining nothing of either is left but loads and stores.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils, errors
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import lower_builtin, lower_getattr_generic, models, register_model

from reco.engine import primitives
from reco.engine.kernel import Frozen, Kernel
from reco.engine.table import Access, Appended, Settings, Table, layout

I32, I64, F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
ROW_COUNT, CAPACITY, FIRST_COLUMN = 0, 1, 2  # a table's words
HALT_FLAG, THREAD_COUNT, FIRST_TABLE = 0, 1, 2  # a launch's words
GLOBAL_MEMORY, SHARED_MEMORY = 1, 3  # CUDA's address spaces


class TableType(types.Type):
    def __init__(self, table: type[Table], writable: bool, checked: bool, frozen: Frozen | None = None) -> None:
        self.table, self.writable, self.checked, self.frozen = table, writable, checked, frozen
        content = f" {hashlib.sha256(repr(frozen).encode()).hexdigest()[:16]}" if frozen else ""  # symbols are named after types
        super().__init__(f"{'writable ' * writable}table {table.__name__}{content}")

    @property
    def key(self) -> tuple:
        return layout(self.table), self.writable, self.checked, self.frozen


class ArrayType(types.Type):
    """A column or a local array. `shape` leaves out the first dimension, which is a run-time value."""

    def __init__(self, dtype: Any, shape: tuple[int, ...], writable: bool, checked: bool) -> None:
        self.dtype, self.shape, self.writable, self.checked = dtype, shape, writable, checked
        # Integers are widened when read, so that a kernel only ever computes with int64.
        self.value = types.int64 if isinstance(dtype, types.Integer) else dtype
        super().__init__(f"{'' if writable else 'read-only '}{dtype} column{list(shape) or ''}")

    @property
    def key(self) -> tuple:
        return self.dtype, self.shape, self.writable, self.checked


@register_model(TableType)
class TableModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: TableType) -> None:
        super().__init__(manager, numba_type, I64.as_pointer())


@register_model(ArrayType)
class ArrayModel(models.StructModel):
    def __init__(self, manager: Any, numba_type: ArrayType) -> None:
        super().__init__(manager, numba_type, [("data", types.CPointer(numba_type.dtype)), ("length", types.int64)])


def _on_gpu(builder: Any) -> bool:
    return builder.module.triple.startswith("nvptx")


def _word(builder: Any, words: Any, index: int) -> Any:
    return builder.load(builder.gep(words, [I64(index)]))


def _pointer(builder: Any, address: Any, pointee: Any) -> Any:
    if _on_gpu(builder):
        return builder.addrspacecast(builder.inttoptr(address, pointee.as_pointer(GLOBAL_MEMORY)), pointee.as_pointer())
    return builder.inttoptr(address, pointee.as_pointer())


def _load(builder: Any, pointer: Any, writable: bool) -> Any:
    value = builder.load(pointer)
    if not writable:  # lets the compiler hoist the load past stores, and use the GPU's read-only cache
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _row_count(builder: Any, table: Any) -> Any:
    return _pointer(builder, _word(builder, table, ROW_COUNT), I64)


def _array(context: Any, builder: Any, array_type: ArrayType, data: Any, length: Any) -> Any:
    empty = context.get_value_type(array_type)(ir.Undefined)
    return builder.insert_value(builder.insert_value(empty, data, 0), length, 1)


def _column_type(table: TableType, name: str) -> ArrayType:
    declared = table.table.table_columns[name]
    return ArrayType(from_dtype(declared.dtype), declared.shape, table.writable, table.checked)


@infer_getattr
class TableAttributes(AttributeTemplate):
    key = TableType

    def generic_resolve(self, table: TableType, name: str) -> Any:
        if name not in table.table.table_columns:
            raise errors.TypingError(f"{table.table.__name__} has no {name}, only {', '.join(table.table.table_columns)}")
        column = _column_type(table, name)
        return column.value if issubclass(table.table, Settings) else column


def _frozen_column(context: Any, builder: Any, table: TableType, name: str) -> Any:
    """A setting as a constant, or a column as an array of constants."""
    assert table.frozen
    column, declared = _column_type(table, name), table.table.table_columns
    element = context.get_data_type(column.dtype)
    values = np.frombuffer(table.frozen.columns[list(declared).index(name)], declared[name].dtype).tolist()
    if issubclass(table.table, Settings):
        return element(values[0])
    whole, space = ir.ArrayType(element, len(values)), GLOBAL_MEMORY * _on_gpu(builder)
    array = ir.GlobalVariable(builder.module, whole, builder.module.get_unique_name("reco_frozen"), space)
    array.linkage, array.initializer, array.global_constant, array.unnamed_addr = "internal", whole(values), True, True
    data = builder.addrspacecast(array, whole.as_pointer()) if space else array
    return _array(context, builder, column, builder.bitcast(data, element.as_pointer()), I64(table.frozen.rows))


@lower_getattr_generic(TableType)
def _get_column(context: Any, builder: Any, table_type: TableType, table: Any, name: str) -> Any:
    if table_type.frozen:
        return _frozen_column(context, builder, table_type, name)
    column = _column_type(table_type, name)
    address = _word(builder, table, FIRST_COLUMN + list(table_type.table.table_columns).index(name))
    data = _pointer(builder, address, context.get_data_type(column.dtype))
    if issubclass(table_type.table, Settings):
        return _load(builder, data, writable=False)
    if not column.checked:
        length = I64(0)
    elif table_type.writable and table_type.table.table_rows is Appended:
        length = builder.add(_word(builder, table, CAPACITY), I64(1))
    else:
        length = builder.load(_row_count(builder, table))
    return _array(context, builder, column, data, length)


def _element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of arguments[0][arguments[1]]."""
    (array_type, index_type), (array, index) = signature.args[:2], arguments[:2]
    many = isinstance(index_type, types.BaseTuple)
    indices = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True) if many else [(index, index_type)]
    sizes = [builder.extract_value(array, 1), *map(I64, array_type.shape)]
    offset = None
    for (position, position_type), size in zip(indices, sizes, strict=True):
        position = context.cast(builder, position, position_type, types.int64)
        if array_type.checked:
            with builder.if_then(builder.icmp_unsigned(">=", position, size), likely=False):
                context.call_conv.return_user_exc(builder, IndexError)
        offset = position if offset is None else builder.add(builder.mul(offset, size), position)
    return builder.gep(builder.extract_value(array, 0), [offset], inbounds=True)


def primitive(function: Any, typer: Callable[..., Any], *first_types: Any) -> Callable[[Any], Any]:
    """Register the decorated code generator for `function`. `typer` gives a signature, or None if the call is not ours."""

    class Template(AbstractTemplate):
        key = function
        prefer_literal = True

        def generic(self, arguments: tuple, keywords: dict) -> Any:
            ours = all(isinstance(given, wanted) for given, wanted in zip(arguments, first_types, strict=False))
            return typer(*arguments) if ours and not keywords else None

    infer_global(function)(Template)
    return lower_builtin(function, *first_types, types.VarArg(types.Any))


def _type_read(array: ArrayType, index: Any) -> Any:
    indices = list(index) if isinstance(index, types.BaseTuple) else [index]
    if len(indices) != 1 + len(array.shape) or not all(isinstance(i, types.Integer) for i in indices):
        raise errors.TypingError(f"a {array} takes {1 + len(array.shape)} whole-number index(es), not {index}")
    return array.value(array, types.unliteral(index))


def _type_write(array: ArrayType, index: Any, *values: Any) -> Any:
    if not array.writable:
        raise errors.TypingError("this table is read-only here; declare it Out[...] or InOut[...]")
    if array.value == types.int64 and any(isinstance(value, types.Float) for value in values):
        raise errors.TypingError(f"a {array} cannot hold a float; convert it with int()")
    return array.value(*_type_read(array, index).args, *[array.dtype] * len(values))


@primitive(operator.getitem, _type_read, ArrayType)
def _read(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = signature.args[0]
    value = _load(builder, _element(context, builder, signature, arguments), array.writable)
    return context.cast(builder, value, array.dtype, array.value)


@primitive(operator.setitem, lambda *arguments: types.none(*_type_write(*arguments).args), ArrayType)
def _write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.store(arguments[2], _element(context, builder, signature, arguments))
    return context.get_dummy_value()


@primitive(len, types.int64, TableType)
def _length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    frozen = signature.args[0].frozen
    return I64(frozen.rows) if frozen else builder.load(_row_count(builder, arguments[0]))


def _type_append(table: TableType) -> Any:
    if not table.writable or table.table.table_rows is not Appended:
        raise errors.TypingError("append needs an Out[...] table that is declared with rows=Appended")
    return types.int64(table)


@primitive(primitives.append, _type_append, TableType)
def _append(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    row = builder.atomic_rmw("add", _row_count(builder, arguments[0]), I64(1), "monotonic")
    spare_row = _word(builder, arguments[0], CAPACITY)
    return builder.select(builder.icmp_signed("<", row, spare_row), row, spare_row)


def _register_atomic(function: Any, operation: str) -> None:
    allowed = (types.int32, types.int64, types.float32) if operation == "add" else (types.int32, types.int64)

    def typer(array: ArrayType, *rest: Any) -> Any:
        if array.dtype not in allowed:
            raise errors.TypingError(f"{function.__name__} works on {' and '.join(map(str, allowed))}, not on a {array}")
        return _type_write(array, *rest)

    @primitive(function, typer, ArrayType)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, element = signature.args[0], _element(context, builder, signature, arguments)
        if operation == "cas":
            old = builder.extract_value(builder.cmpxchg(element, *arguments[2:], "monotonic", "monotonic"), 0)
        elif array.dtype != types.float32:
            old = builder.atomic_rmw(operation, element, arguments[2], "monotonic")
        elif _on_gpu(builder):  # NVVM's dialect of LLVM has no atomic float sum
            operands = [builder.ptrtoint(element, I64), arguments[2]]
            old = builder.asm(ir.FunctionType(F32, [I64, F32]), "atom.add.f32 $0, [$1], $2;", "=f,l,f", operands, True)
        else:
            old = builder.atomic_rmw("fadd", element, arguments[2], "monotonic")
        return context.cast(builder, old, array.dtype, array.value)


def _register_local(function: Any, checked: bool, shared: bool = False) -> None:
    def dimensions(shape: Any) -> list[Any]:
        return list(shape) if isinstance(shape, types.BaseTuple) else [shape]

    def typer(shape: Any, dtype: Any) -> Any:
        if not all(isinstance(size, types.IntegerLiteral) for size in dimensions(shape)):
            raise errors.TypingError("the shape of a local array must be a constant")
        inner = tuple(size.literal_value for size in dimensions(shape)[1:])
        return ArrayType(dtype.dtype, inner, True, checked)(shape, dtype)

    @primitive(function, typer)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, sizes = signature.return_type, [size.literal_value for size in dimensions(signature.args[0])]
        element = context.get_data_type(array.dtype)
        whole = ir.ArrayType(element, math.prod(sizes))
        if shared and _on_gpu(builder):
            block = ir.GlobalVariable(builder.module, whole, builder.module.get_unique_name("reco_shared"), SHARED_MEMORY)
            block.linkage, block.initializer, block.align = "internal", ir.Constant(whole, ir.Undefined), 8
            block = builder.addrspacecast(block, whole.as_pointer())
        else:  # on a CPU a block is one thread, so what it shares is simply its own
            block = cgutils.alloca_once(builder, whole, zfill=False)
        if checked:
            cgutils.memset(builder, block, I64(math.prod(sizes) * array.dtype.bitwidth // 8), primitives.POISON_BYTE)
        return _array(context, builder, array, builder.bitcast(block, element.as_pointer()), I64(sizes[0]))


def _common_type(*values: Any) -> Any:
    if not all(isinstance(value, types.Integer | types.Float | types.Boolean) for value in values):
        raise errors.TypingError("in a kernel this function takes plain numbers")
    return next((kind for kind in (types.float64, types.float32) if kind in values), types.int64)


def _register_extreme(function: Any, better: str) -> None:
    @primitive(function, lambda *values: _common_type(*values)(*[_common_type(*values)] * len(values)))
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        compare = builder.icmp_signed if signature.return_type == types.int64 else builder.fcmp_ordered
        best = arguments[0]
        for value in arguments[1:]:
            best = builder.select(compare(better, value, best), value, best)
        return best


@primitive(primitives.to_int, lambda value: types.int64(_common_type(value)))
def _to_int(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (value,) = arguments
    if signature.args[0] == types.int64:
        return value
    for comparison, limit in ((">", primitives.INT_LIMIT), ("<", -primitives.INT_LIMIT)):
        bound = value.type(float(limit))
        value = builder.select(builder.fcmp_ordered(comparison, value, bound), bound, value)
    return builder.fptosi(builder.select(builder.fcmp_ordered("==", value, value), value, value.type(0.0)), I64)


@primitive(primitives.barrier, types.none)
def _barrier(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    if _on_gpu(builder):
        builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), []), "llvm.nvvm.barrier0"), [])
    return context.get_dummy_value()


def _register_llvm(function: Any, name: str, typer: Callable[..., Any]) -> None:
    @primitive(function, typer)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        function_type = ir.FunctionType(kind, [kind] * len(arguments))
        return builder.call(builder.module.declare_intrinsic(name, [kind], function_type), arguments)


_register_atomic(primitives.atomic_add, "add")
_register_atomic(primitives.atomic_max, "max")
_register_atomic(primitives.atomic_min, "min")
_register_atomic(primitives.atomic_or, "or")
_register_atomic(primitives.atomic_cas, "cas")
_register_local(primitives.local, checked=False)
_register_local(primitives.checked_local, checked=True)
_register_local(primitives.shared, checked=False, shared=True)
_register_local(primitives.checked_shared, checked=True, shared=True)
_register_extreme(primitives.minimum, "<")
_register_extreme(primitives.maximum, ">")
_register_llvm(primitives.sqrt, "llvm.sqrt", lambda x: x(x) if x == types.float64 else types.float32(types.float32))
_register_llvm(primitives.count_bits, "llvm.ctpop", lambda x: types.int64(types.int64))
_register_llvm(primitives.fma, "llvm.fma", lambda a, b, c: types.float32(*[types.float32] * 3))
primitive(primitives.to_float, lambda x: types.float32(types.float32))(lambda context, builder, _, given: given[0])
primitive(primitives.ignore, types.none)(lambda context, builder, _, given: context.get_dummy_value())
primitive(primitives.float_to_bits, lambda x: types.int64(types.float32))(
    lambda context, builder, _, given: builder.sext(builder.bitcast(given[0], I32), I64)
)
primitive(primitives.bits_to_float, lambda x: types.float32(types.int64))(
    lambda context, builder, _, given: builder.bitcast(builder.trunc(given[0], I32), F32)
)


def table_types(kernel: Kernel, checked: bool) -> Any:
    pairs = itertools.zip_longest(kernel.parameters, kernel.frozen)
    return types.Tuple([TableType(p.table, p.access is not Access.READ, checked, frozen) for p, frozen in pairs])


def per_event_words(kernel: Kernel) -> tuple[int, ...]:
    """1 for each of a launch's words that is an address in the event's slab. All row counts are."""
    pairs = zip(kernel.parameters, kernel.per_event, strict=True)
    return 1, 1, *(flag for p, own in pairs for flag in (1, 0, *[int(own)] * len(p.table.table_columns)))


def shifted(words: Any, flags: Any, distance: Any) -> Any:
    """In compiled code: the words for the slab that lies `distance` bytes further."""


@primitive(shifted, lambda words, flags, _: words(words, types.UniTuple(types.int64, len(flags)), types.int64))
def _shifted(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    words, flags, distance = arguments
    for index, flag in enumerate(cgutils.unpack_tuple(builder, flags)):
        words = builder.insert_value(words, builder.add(builder.extract_value(words, index), builder.mul(flag, distance)), index)
    return words


def word_offsets(tables: Any) -> list[int]:
    """Where each table's words start among a launch's, and where they end."""
    sizes = (FIRST_COLUMN + len(table.table.table_columns) for table in tables)
    return list(itertools.accumulate(sizes, initial=FIRST_TABLE))


def unpack(words: Any, tables: Any) -> Any:
    """In compiled code: from a launch's words and `table_types`, the number of threads and the kernel's tables."""


@primitive(unpack, lambda words, tables: types.Tuple([types.int64, tables.instance_type])(words, tables))
def _unpack(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    tables = signature.return_type[1]
    *offsets, word_count = word_offsets(tables)
    # A private copy, so that the optimiser knows that no store to a column changes a word.
    words = builder.bitcast(cgutils.alloca_once(builder, ir.ArrayType(I64, word_count)), I64.as_pointer())
    by_value = isinstance(signature.args[0], types.BaseTuple)
    for index in range(word_count):
        word = builder.extract_value(arguments[0], index) if by_value else _word(builder, arguments[0], index)
        builder.store(word, builder.gep(words, [I64(index)]))
    halted, threads = (builder.load(_pointer(builder, _word(builder, words, i), I64)) for i in (HALT_FLAG, THREAD_COUNT))
    threads = builder.select(cgutils.is_null(builder, halted), threads, I64(0))
    starts = context.make_tuple(builder, tables, [builder.gep(words, [I64(offset)]) for offset in offsets])
    return context.make_tuple(builder, signature.return_type, [threads, starts])


def argument_types(kernel: Kernel, tables: Any) -> Any:
    """From `table_types` to the types of the kernel's arguments, in which a group is a named tuple."""
    return types.Tuple(kernel.arguments(list(tables), lambda group, members: types.BaseTuple.from_types(members, group)))


def grouped(tables: Any, arguments: Any) -> Any:
    """In compiled code: from the kernel's tables and `argument_types`, its arguments."""


@primitive(grouped, lambda tables, arguments: arguments.instance_type(tables, arguments))
def _grouped(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    tables = dict(zip(signature.args[0], cgutils.unpack_tuple(builder, arguments[0]), strict=True))

    def value_of(wanted: Any) -> Any:
        if isinstance(wanted, TableType):
            return tables[wanted]
        return context.make_tuple(builder, wanted, [value_of(member) for member in wanted])

    return value_of(signature.return_type)


def halted(words: Any) -> Any:
    """In compiled code: whether another thread has set the launch's halt flag by now."""


@primitive(halted, lambda words: types.boolean(words))
def _halted(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    flag = _pointer(builder, _word(builder, arguments[0], HALT_FLAG), I64)
    return cgutils.is_not_null(builder, builder.load_atomic(flag, "monotonic", 8))
