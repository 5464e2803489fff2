"""One block of memory for each place, in which a table's room is reused once its last reader has run.

The kernels' signatures say when each table is born and when it dies. Its size is that of the largest event so far.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from reco.engine.memory import Memory
from reco.engine.steps import Plan, Size, Step, Version
from reco.engine.table import Column

ALIGNMENT = 256  # bytes
HEADROOM = 1.25  # so that the next event of the same kind fits too
SPARE_ROWS = 256


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def column_bytes(column: Column, rows: int) -> int:
    return rows * column.dtype.itemsize * math.prod(column.shape)


def with_headroom(demands: Mapping[Size, int], exact: Collection[Size] = ()) -> dict[Size, int]:
    return {s: rows if s.fixed is not None or s in exact else int(rows * HEADROOM) + SPARE_ROWS for s, rows in demands.items()}


class Room(NamedTuple):
    """A table's place in the arena, from the kernel that writes it to the last that reads it."""

    version: Version
    offset: int
    bytes: int
    born: float
    dies: float


class Layout:
    """kept: tables that last to the end. They come first and side by side, from `start` on, so that one copy fetches them.
    resident: tables that are there from one event to the next. absent: those that live elsewhere.
    copying: steps that update a copy of a table. The others update it where it is.
    """

    def __init__(
        self,
        plan: Plan,
        capacity: Mapping[Size, int],
        *,
        kept: Iterable[Version] = (),
        resident: Collection[Version] = (),
        absent: Collection[Version] = (),
        copying: Collection[Step] = (),
        start: int = 0,
    ) -> None:
        self.capacity, self.rooms = capacity, list[Room]()
        first = {version: version for version in plan.last_use if version.writer < 0}
        for step in plan.steps:
            first |= {version: version for version in step.writes}
            for before, after in ((a.before, a.after) for a in step.arguments if step not in copying):
                if before and after and before not in absent and after not in absent:
                    first[after] = first[before]
        dies: dict[Version, float] = {first[version]: plan.last_use[version] for version in first}
        dies |= dict.fromkeys(resident, math.inf)
        self.bytes = start
        for version in dict.fromkeys(first[version] for version in kept):
            self._add(Room(version, self.bytes, self._size(version), version.writer, math.inf))
            del dies[version]
        self.kept_bytes = self.bytes
        # The largest first, each in the lowest gap that no table of overlapping lifetime uses.
        for version in sorted((version for version in dies if version not in absent), key=self._size, reverse=True):
            offset, size = start, self._size(version)
            for other in sorted(
                (r for r in self.rooms if r.born <= dies[version] and version.writer <= r.dies), key=lambda r: r.offset
            ):
                if other.offset < offset + size and offset < other.offset + other.bytes:
                    offset = other.offset + other.bytes
            self._add(Room(version, offset, size, version.writer, dies[version]))
        offsets = {room.version: self._offsets(room.version, room.offset)[0] for room in self.rooms}
        self.offsets = {version: offsets[origin] for version, origin in first.items() if origin in offsets}

    def _add(self, room: Room) -> None:
        self.rooms.append(room)
        self.bytes = max(self.bytes, room.offset + room.bytes)

    def _offsets(self, version: Version, offset: int) -> tuple[dict[str, int], int]:
        """Of its columns, and of their end. One spare row takes what is appended to a full table."""
        offsets = {}
        for name, column in version.table.table_columns.items():
            offsets[name], offset = offset, offset + aligned(column_bytes(column, self.capacity[version.size] + 1))
        return offsets, offset

    def _size(self, version: Version) -> int:
        return self._offsets(version, 0)[1]

    @property
    def bytes_without_reuse(self) -> int:
        return sum(room.bytes for room in self.rooms)


class Arena:
    """For runs that go kernel by kernel. All memories share one layout. Inputs and results, which outlast a run, stay outside.

    A table that has no room yet, or outgrows it, gets memory of its own for once. The next run's layout is made to fit it.
    """

    def __init__(self, plan: Plan, results: Iterable[Version], limit: int | None) -> None:
        self.plan, self.limit = plan, limit
        self.absent = {*results, *(version for version in plan.last_use if version.writer < 0)}
        # A step runs again if a table that it appends to was full, and to explain a failure.
        trusted = all(step.kernel.built_in for step in plan.steps)
        self.copying = {step for step in plan.steps if not trusted or any(argument.appends for argument in step.arguments)}
        self.demands: dict[Size, int] = {}
        self.layout: Layout | None = None
        self.blocks: dict[Memory, Any] = {}

    def open(self) -> None:
        """Before each run."""
        if self.demands and not (
            self.layout and all(rows <= self.layout.capacity.get(size, -1) for size, rows in self.demands.items())
        ):
            self.layout, self.blocks = (
                Layout(self.plan, with_headroom(self.demands), absent=self.absent, copying=self.copying),
                {},
            )

    def columns(self, version: Version, memory: Memory, capacity: int) -> dict[str, Any] | None:
        """A table's room, with a spare row, as the last table there left it; or None."""
        self.demands[version.size] = max(capacity, self.demands.get(version.size, 0))
        if not self.layout or version not in self.layout.offsets or capacity > self.layout.capacity[version.size]:
            return None
        if memory not in self.blocks:
            with memory.current():
                fits = self.layout.bytes <= (self.limit or memory.available()) // 2
                self.blocks[memory] = memory.empty((self.layout.bytes,), np.uint8) if fits else None
        if (block := self.blocks[memory]) is None:
            return None
        columns = {}
        for name, offset in self.layout.offsets[version].items():
            column = version.table.table_columns[name]
            values = block[offset : offset + column_bytes(column, capacity + 1)]
            columns[name] = values.view(column.dtype).reshape(capacity + 1, *column.shape)
        return columns
