"""Where a table's bytes live, and the record of each copy between two such memories."""

from __future__ import annotations

import contextlib
import ctypes
import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import psutil

from reco.engine.control_groups import memory_caps
from reco.engine.errors import OutOfMemory, RecoError
from reco.engine.table import Columns, Table, row_bytes

MAX_ROWS = 2**31 - 1  # tables refer to each other's rows with 32-bit integers
WORTH_CHECKING = 2**26  # bytes; for less, asking the system what is free costs more than the work


class Transfer(NamedTuple):
    table: str
    source: str
    destination: str
    bytes: int
    reason: str  # the kernel that needed the table, or "view" or "result"


@dataclass(eq=False)
class Buffer:
    """One table in one memory. `count` is the row count as kernels see it."""

    table: type[Table]
    columns: dict[str, Any]
    count: Any
    rows: int
    capacity: int
    addresses: tuple[int, ...] = ()  # of the count and the columns, once a launch has asked for them

    def live(self) -> dict[str, Any]:
        return {name: values[: self.rows] for name, values in self.columns.items()}

    @property
    def bytes(self) -> int:
        return self.capacity * row_bytes(self.table)


def address_caps() -> list[int]:
    """The cap that `ulimit -v` has set, if there is one."""
    return [cap for cap in psutil.Process().rlimit(psutil.RLIMIT_AS)[:1] if cap != psutil.RLIM_INFINITY] if psutil.LINUX else []


if address_caps():  # Arrow's own allocator, which pandas uses, would set aside a gigabyte of addresses at once
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


class Memory:
    """The host's memory. `emulated` has a second one, and a GPU's is a subclass."""

    xp: Any = np  # its arrays' library; None if it is on another machine

    def __init__(self, name: str) -> None:
        self.name = name

    def current(self) -> Any:
        """A context in which new arrays go to this memory."""
        return contextlib.nullcontext()

    def wait(self) -> None:
        """Wait until all work on this memory is done."""

    def available(self) -> int:
        """What is free, within any cap that `ulimit -v`, a container or a batch system has set."""
        used = psutil.Process().memory_info()
        rooms = [cap - used.vms for cap in address_caps()] + [cap - used.rss for cap in memory_caps()]
        return max(min([psutil.virtual_memory().available, *rooms]), 0)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return np.empty(shape, dtype)

    def fill(self, target: Any, values: Any) -> None:
        """Copy values from the host, or from this memory, into the target."""
        target[...] = values

    def address(self, values: Any) -> int:
        """As `values.ctypes.data`, in a quarter of the time. By NumPy's C interface it is the array object's first field."""
        assert isinstance(values, np.ndarray)
        return ctypes.c_size_t.from_address(id(values) + object.__basicsize__).value

    def to_host(self, values: Any) -> np.ndarray:
        return values

    def adopt(self, table: type[Table], columns: dict[str, Any]) -> Buffer:
        """A buffer around arrays that are here already."""
        rows = len(next(iter(columns.values()), [0]))
        with self.current():
            return Buffer(table, columns, self.xp.array([rows], np.int64), rows, rows)

    def copy_in(self, table: type[Table], columns: Columns, room: dict[str, Any] | None = None) -> Buffer:
        """A copy of a table in this memory. `room` are arrays to use instead of new ones."""
        with self.current():
            copies = {name: room[name][:-1] if room else self.empty(v.shape, v.dtype) for name, v in columns.items()}
            for name, values in columns.items():
                self.fill(copies[name], values)
            return self.adopt(table, copies)

    def allocate(
        self, table: type[Table], rows: int, capacity: int, poison: int | None, room: dict[str, Any] | None = None
    ) -> Buffer:
        columns = {}
        with self.current():
            for name, declared in table.table_columns.items():
                # One spare row takes what is appended to a full table.
                values = columns[name] = room[name] if room else self.empty((capacity + 1, *declared.shape), declared.dtype)
                if table.table_cleared:
                    values.fill(declared.initial)
                elif poison is not None:
                    values.view(np.uint8).fill(poison)
            return Buffer(table, columns, self.xp.array([rows], np.int64), rows, capacity)


HOST = Memory("host")
EMULATED = Memory("emulated")


def check_room(name: str, table: type[Table], rows: int, in_use: int, limit: int | None, memory: Memory) -> None:
    demand = rows * row_bytes(table)
    if rows > MAX_ROWS:
        raise RecoError(f"The table {name} needs {rows:,} rows ({demand:,} bytes), and the limit is {MAX_ROWS:,} rows.")
    room = limit or in_use + memory.available()
    if in_use + demand > room:
        raise (RecoError if limit else OutOfMemory)(
            f"The table {name} needs {rows:,} rows ({demand:,} bytes) of {memory.name} memory, beside {in_use:,} bytes in use, "
            f"and the limit is {room:,} bytes. Tighten the cuts, or allow more memory (the chain's memory_limit)."
        )


def check_need(task: str, need: int, memory: Memory, limit: int | None = None) -> None:
    """Refuse before any work is done, from an estimate."""
    if need > WORTH_CHECKING or limit:
        room = limit or memory.available()
        if need > room:
            raise (RecoError if limit else OutOfMemory)(
                f"{task} needs about {need / 1e6:,.0f} MB of {memory.name} memory, "
                f"and {'the limit is' if limit else 'there are only'} {room / 1e6:,.0f} MB. Use a shorter frame."
            )
