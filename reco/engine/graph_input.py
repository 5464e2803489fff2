"""Bring a batch of events into a graph's slabs: their columns, and their row counts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reco.engine.arena import column_room
from reco.engine.event import Event
from reco.engine.graph_layout import HALTED, GraphLayout
from reco.engine.staging import Copying, StagedColumn
from reco.engine.steps import Size, Version

if TYPE_CHECKING:  # it imports CuPy
    from reco.engine.places.gpu_queue import Queue

SHORT_COLUMN = 2**18  # bytes, which travel in less time than a call of CUDA takes


class InputColumn(NamedTuple):
    offset: int  # in the slab
    room: int  # bytes, with the padding
    version: Version
    name: str


def upload_groups(layout: GraphLayout) -> list[list[InputColumn]]:
    """The columns that travel together. A short one goes with the column that follows it in the slab."""
    columns = []
    for version in layout.inputs:
        for name, offset in layout.offsets.get(version, {}).items():
            room = column_room(version.table.table_columns[name], layout.capacity[version.size])
            columns.append(InputColumn(offset, room, version, name))
    groups: list[list[InputColumn]] = []
    for column in sorted(columns, key=lambda column: column.offset):
        last = groups[-1][-1] if groups else None
        if last and last.room < SHORT_COLUMN and last.offset + last.room == column.offset:
            groups[-1].append(column)
        else:
            groups.append([column])
    return groups


class GraphInput:
    """For `batch` slabs at an address. Only from pinned memory does a copy overlap with kernels, so events are staged there.

    exclusive: no other event is being worked on.
    """

    def __init__(self, layout: GraphLayout, address: int, batch: int, exclusive: bool, queue: Queue) -> None:
        self._exclusive = exclusive
        self._layout = layout
        self._address = address
        self._groups = upload_groups(layout)
        self._counters = queue.pinned((batch, len(layout.counter_limits)), np.int64)
        self._staging: list[np.ndarray] = []  # for each group, a row of bytes for each event

    def upload(self, events: Sequence[Event], queue: Queue) -> None:
        """Group by group, so that one travels while the next is staged. An event that is too large is left out."""
        layout = self._layout
        tables = {version: [event.table(version.table) for event in events] for version in layout.inputs}
        rows = {version.size: [len(next(iter(table.values()))) for table in own] for version, own in tables.items()}
        too_large = {k for size, own in rows.items() for k, count in enumerate(own) if count > layout.capacity[size]}
        fitting = [k for k in range(len(events)) if k not in too_large]

        def values_of(column: InputColumn) -> dict[int, np.ndarray]:
            dtype = column.version.table.table_columns[column.name].dtype
            own = tables[column.version]
            return {k: np.ascontiguousarray(own[k][column.name], dtype) for k in fitting}

        if all(event.is_pinned for event in events):
            for column in (column for group in self._groups for column in group):
                for k, values in values_of(column).items():
                    queue.upload(self._address + column.offset + k * layout.slab_bytes, layout.slab_bytes, values[None])
            self._upload_counters(rows, fitting, queue)
            return

        self._staging = self._staging or [self._staging_for(group, queue) for group in self._groups]
        staged = [
            [StagedColumn(staging, column.offset - group[0].offset, values_of(column)) for column in group]
            for group, staging in zip(self._groups, self._staging, strict=True)
        ]
        copying = Copying(staged, self._exclusive)
        self._upload_counters(rows, fitting, queue)
        for number, (*_, last) in enumerate(staged):
            copying.complete(number)
            end = last.offset + max((values.nbytes for values in last.values.values()), default=0)
            queue.upload(self._address + self._groups[number][0].offset, layout.slab_bytes, last.rows[: len(events), :end])

    def _staging_for(self, group: list[InputColumn], queue: Queue) -> np.ndarray:
        return queue.pinned((len(self._counters), sum(column.room for column in group)), np.uint8)

    def _upload_counters(self, rows: dict[Size, list[int]], fitting: list[int], queue: Queue) -> None:
        """The slabs that have no event, or too large a one, start halted."""
        self._counters[:] = HALTED
        self._counters[fitting] = self._layout.initial_counters
        for size, own in rows.items():
            self._counters[fitting, self._layout.counter_of[size]] = [own[k] for k in fitting]
        queue.upload(self._address, self._layout.slab_bytes, self._counters)
