"""Write the function that a launch calls. It finds its row, puts the tables together, and calls the kernel."""

from __future__ import annotations

import enum
from typing import NamedTuple

from reco.engine.arena import column_bytes
from reco.engine.compile.c.declarations import CAPACITY, COUNT, ROWS, WIDEST_LOAD, Declarations, declaration, identity, is_growing
from reco.engine.compile.c.expressions import Expressions
from reco.engine.kernel import Kernel
from reco.engine.language import ir
from reco.engine.language.types import ArrayType, TableType, group_type, leaves
from reco.engine.table import Settings

SITE_BITS = 24
LAST_THREAD = 2**31


class Form(enum.Enum):
    """How a kernel is launched."""

    PLAIN = "the host passes the row counts"
    GRAPH = "the host does not know the row counts, and passes their addresses"
    BATCH = "the same for several events. Their addresses take registers, so one event runs faster without."


class Role(enum.Enum):
    """What an argument of the entry function is."""

    HALT = "the address of the word that reports a failure. In a graph, no thread runs once it is set."
    THREADS = "how many rows the kernel runs over"
    ROWS = "a table's row count"
    COUNT = "the address of the row count of a table that is appended to"
    CAPACITY = "the rows that such a table has room for, less its one spare row"
    COLUMN = "a column's address"
    DISTANCE = "in a batch, the bytes from one event's copy of a table to the next's. Without a table: of the row counts."


class Argument(NamedTuple):
    role: Role
    table: int = -1  # its position among the kernel's parameters
    column: str = ""


def arguments(kernel: Kernel, program: ir.Function, checked: bool, form: Form) -> list[Argument]:
    """Only what the kernel uses is passed."""
    nodes = (node for function in program.functions for node in function.nodes)
    counted = {node.operands[0].type for node in nodes if isinstance(node, ir.Operation) and node.name == "len"}
    found = [Argument(Role.HALT)] if checked or form is not Form.PLAIN else []
    found.append(Argument(Role.THREADS))
    if form is Form.BATCH:
        found.append(Argument(Role.DISTANCE))
    for position, kind in enumerate(kernel.table_types):
        columns = [name for name in kind.table.table_columns if (kind, name) in program.columns]
        has_settings = issubclass(kind.table, Settings)
        if is_growing(kind):
            found += [Argument(Role.COUNT, position), Argument(Role.CAPACITY, position)]
        elif kind in counted or (checked and columns and not has_settings):
            found.append(Argument(Role.ROWS, position))
        if form is Form.BATCH and columns and not has_settings:
            found.append(Argument(Role.DISTANCE, position))
        found += [Argument(Role.COLUMN, position, name) for name in columns]
    return found


def failure_in(halt_word: int) -> tuple[int, int]:
    """The lowest thread that failed, and its site."""
    return LAST_THREAD - (halt_word >> SITE_BITS), halt_word % 2**SITE_BITS


class EntryWriter(Expressions):
    def __init__(self, shared: Declarations, kernel: Kernel, program: ir.Function, name: str, form: Form) -> None:
        super().__init__(shared, {})
        self.name = name
        self.kernel = kernel
        self.program = program
        self.form = form
        self.in_graph = form is not Form.PLAIN
        self.kinds = kernel.table_types
        for parameter in program.parameters:
            for kind in [parameter.type, *leaves(parameter.type)]:
                shared.type_text(kind)
        self.row = self.new_name("row")
        self.tables = [self.new_name(parameter.name.rpartition(".")[2]) for parameter in kernel.parameters]
        self.arguments = {one: self._name(one) for one in arguments(kernel, program, shared.checked, form)}

    def _name(self, argument: Argument) -> str:
        own = argument.column or argument.role.name.lower()
        return self.new_name(own if argument.table < 0 else f"{self.tables[argument.table]}_{own}")

    def type_of(self, argument: Argument) -> str:
        if argument.role is Role.COLUMN:
            return self.shared.pointer_text(self.kinds[argument.table].column(argument.column))
        if argument.role in (Role.HALT, Role.COUNT):
            return "IN_GLOBAL i64 *"
        return "IN_GLOBAL const i64 *" if self.in_graph and argument.role in (Role.THREADS, Role.ROWS) else "i64"

    def _parameter(self, argument: Argument) -> str:
        """Nothing writes to a column that is read-only here. Told so, the compiler uses the read-only cache."""
        is_read_only = argument.role is Role.COLUMN and not self.kinds[argument.table].writable
        return declaration(self.type_of(argument), f"{'RESTRICT ' if is_read_only else ''}{self.arguments[argument]}")

    def _value(self, argument: Argument) -> str:
        """For this block's event."""
        name, kind = self.arguments[argument], self.type_of(argument)
        distance = self.arguments.get(Argument(Role.DISTANCE, argument.table if argument.role is Role.COLUMN else -1))
        if distance and kind.endswith("*"):
            name = f"({kind})((char *){name} + EVENT_IN_BATCH * {distance})"
        if self.in_graph and argument.role is Role.COLUMN and self._has_long_rows(argument):
            name = f"({kind})__builtin_assume_aligned({name}, {WIDEST_LOAD})"
        return f"*{name}" if kind.endswith("*") and argument.role in (Role.THREADS, Role.ROWS) else name

    def _has_long_rows(self, argument: Argument) -> bool:
        """The alignment of their type reaches only indices that are written out, and not those of a loop."""
        row_bytes = column_bytes(self.kinds[argument.table].table.table_columns[argument.column], 1)
        return row_bytes > WIDEST_LOAD and row_bytes % WIDEST_LOAD == 0

    def _table(self, position: int, kind: TableType) -> list[str]:
        table = self.tables[position]
        lines = [f"{self.shared.type_text(kind)} {table} = {{0}};"]
        length = f"{table}.{CAPACITY} + 1" if is_growing(kind) else f"{table}.{ROWS}"
        for argument in self.arguments:
            if argument.table != position or argument.role is Role.DISTANCE:
                continue
            value = self._value(argument)
            if argument.role is not Role.COLUMN:
                member = {Role.ROWS: ROWS, Role.COUNT: COUNT, Role.CAPACITY: CAPACITY}[argument.role]
            else:
                member = self.shared.member(kind, argument.column)
                if self.shared.checked and not issubclass(kind.table, Settings):
                    value = self.struct(kind.column(argument.column), [value, length])
            lines.append(f"{table}.{member} = {value};")
        return lines

    def text(self, shared_arrays: list[tuple[str, ArrayType]]) -> str:
        kernel, shared = self.kernel, self.shared
        arrays = [(self.new_name(array), kind) for array, kind in shared_arrays]
        lines = [f"SHARED_ARRAY {self.array_declaration(array, kind)};" for array, kind in arrays]
        row = "BLOCK_NUMBER" if kernel.block_threads else "BLOCK_NUMBER * THREADS_IN_BLOCK + THREAD_IN_BLOCK"
        if self.form is Form.GRAPH and not kernel.block_threads:
            row = "SPREAD_ROW"
        lines.append(f"const i64 {self.row} = {row};")
        is_spare = f"{self.row} >= {self._value(Argument(Role.THREADS))}"
        if self.in_graph:  # with | both loads start at once
            lines.append(f"if (*{self._value(Argument(Role.HALT))} | ({is_spare})) return;")
        elif not kernel.block_threads:
            lines.append(f"if ({is_spare}) return;")
        for position, kind in enumerate(self.kinds):
            lines += self._table(position, kind)
        leading = [self.row, "THREAD_IN_BLOCK", "THREADS_IN_BLOCK"][: kernel.leading_arguments]
        typed_tables = list(zip(self.tables, self.kinds, strict=True))
        grouped = kernel.arguments(typed_tables, self._group)
        given = [*leading, *(text for text, _ in grouped), *(array for array, _ in arrays)]
        function = shared.functions[identity(self.program)]
        if shared.checked and self.program.sites:
            report = f"({LAST_THREAD} - {self.row}) << {SITE_BITS} | fault"
            lines += ["int fault = -1;", f"{function}({', '.join(given)}, &fault);"]
            lines.append(f"if (fault >= 0) atomic_max_int64({self._value(Argument(Role.HALT))}, {report});")
        else:
            lines.append(f"{function}({', '.join(given)});")
        parameters = ",\n".join(f"    {self._parameter(argument)}" for argument in self.arguments)
        bounds = f"__launch_bounds__({kernel.block_threads}) " if kernel.block_threads and shared.dialect != "opencl" else ""
        return "\n".join([f"KERNEL void {bounds}{self.name}(", parameters, ") {", *(f"    {line}" for line in lines), "}\n"])

    def _group(self, cls: type, members: list[tuple[str, TableType]]) -> tuple[str, object]:
        kind = group_type(cls, [kind for _, kind in members])
        return self.struct(kind, [text for text, _ in members]), kind
