"""What a graph leaves of its events.

All products together are larger than the input, and would take the bus about as long as the kernels take the GPU. But most
users read only a few, such as the tracks. So only the tables that were read lately are downloaded at once. The others are set
aside on the GPU, and are downloaded when they are first read. Only a few batches are set aside: if the user keeps more, the
later ones are downloaded whole.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from reco.engine.arena import column_bytes
from reco.engine.errors import within_memory
from reco.engine.graph_layout import GraphLayout
from reco.engine.memory import HOST, Memory, Transfer
from reco.engine.places.base import Place
from reco.engine.steps import Size, Version
from reco.engine.store import Store
from reco.engine.table import Columns, row_bytes

if TYPE_CHECKING:  # it imports CuPy
    from reco.engine.places.gpu_queue import Queue

FREE_SHARE = 1 / 8  # the most of a GPU's free memory that one more block may take


class Block(NamedTuple):
    """GPU memory for one batch's results. It is free again once their last run is gone."""

    memory: Memory
    array: Any
    user: weakref.ref[BatchResults]


class ResultKeeper:
    """For all graphs of one chain: the blocks in which results are set aside, and which tables were read lately."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._launches = 0
        self._last_read: dict[Version, int] = {}  # by the count of launches
        self._lock = threading.Lock()

    @property
    def bytes(self) -> int:
        return sum(block.array.nbytes for block in self._blocks)

    def release(self) -> None:
        with self._lock:
            self._blocks = [block for block in self._blocks if block.user()]

    def note_reading(self, version: Version) -> None:
        self._last_read[version] = self._launches

    def likely_read(self, tables: list[Version], in_flight: int) -> list[Version]:
        """For a new launch: those of the tables that were read during the last `in_flight` ones."""
        self._launches += 1
        return [table for table in tables if self._launches - self._last_read.get(table, -in_flight) <= in_flight]

    def block_for(self, results: BatchResults, size: int, most_blocks: int) -> Any:
        """At least `size` bytes on their GPU, or None if there are too many blocks or too little memory."""
        memory = results.place.memory
        with self._lock:
            free = [k for k, block in enumerate(self._blocks) if not block.user()]
            fitting = [k for k in free if self._blocks[k].memory is memory and self._blocks[k].array.nbytes >= size]
            if fitting:
                array = self._blocks.pop(fitting[0]).array
            else:
                self._blocks = [block for block in self._blocks if block.user()]
                if len(self._blocks) >= most_blocks or size > FREE_SHARE * memory.available():
                    return None
                array = memory.empty((size,), np.uint8)
            self._blocks.append(Block(memory, array, weakref.ref(results)))
            return array


class BatchResults:
    """The results of one launch.

    in_flight: how many launches' results may be waiting for their reader.
    with_queue: gives a context with a CUDA stream, for the tables that are read later.
    """

    def __init__(
        self, layout: GraphLayout, place: Place, keeper: ResultKeeper, in_flight: int, with_queue: Callable[[], Any]
    ) -> None:
        self.layout = layout
        self.place = place
        self._keeper = keeper
        self._in_flight = in_flight
        self._with_queue = with_queue
        self._downloaded: dict[Version, Columns] = {}
        self._set_aside: Any = None

    def collect(self, queue: Queue, slabs: int, events: int, capacity: int) -> np.ndarray:
        """Queue the copies that take the results out of the first `events` of the `capacity` slabs at that address.

        It returns the array into which their counters and time stamps will come.
        """
        layout = self.layout
        self._events = events
        heads = queue.pinned((events, layout.head_bytes), np.uint8)
        queue.download(heads, slabs, layout.slab_bytes)
        at_once = self._keeper.likely_read(layout.results, self._in_flight)
        if len(at_once) < len(layout.results):
            self._set_aside = self._keeper.block_for(self, capacity * layout.result_bytes, self._in_flight)
        for version in layout.results if self._set_aside is None else at_once:
            self._downloaded[version] = self._download(queue, version, slabs, layout.slab_bytes)
        if self._set_aside is not None:
            target = self.place.memory.address(self._set_aside)
            queue.copy(target, layout.result_bytes, slabs, layout.slab_bytes, layout.result_bytes, events)
        return heads

    def _download(self, queue: Queue, version: Version, address: int, pitch: int) -> Columns:
        room = self.layout.result_rooms[version]
        block = queue.pinned((self._events, room.bytes), np.uint8)
        queue.download(block, address + room.offset, pitch)
        block.flags.writeable = False
        rows = self.layout.capacity[version.size]
        columns = {}
        for name, column in version.table.table_columns.items():
            start = self.layout.offsets[version][name] - room.offset
            values = block[:, start : start + column_bytes(column, rows)].view(column.dtype)
            columns[name] = values.reshape(self._events, rows, *column.shape)  # a view, since it only splits an axis
        return columns

    def table(self, version: Version) -> Columns:
        """Each column's first index is the event. Its second runs to the table's capacity."""
        self._keeper.note_reading(version)
        if version not in self._downloaded:
            with within_memory(f"download {version.name}"), self._with_queue() as queue:
                columns = self._download(queue, version, self.place.memory.address(self._set_aside), self.layout.result_bytes)
                queue.wait(f"The download of {version.name}")
            self._downloaded[version] = columns
        return self._downloaded[version]


class GraphResult(NamedTuple):
    """One event of a batch."""

    batch: BatchResults
    number: int
    counters: np.ndarray  # of the whole batch

    def rows(self, size: Size) -> int:
        return self.counters.item(self.number, self.batch.layout.counter_of[size])

    def columns(self, version: Version) -> Columns:
        """One of the results, as read-only arrays."""
        live = (self.number, slice(self.rows(version.size)))
        return {name: values[live] for name, values in self.batch.table(version).items()}

    def fill(self, store: Store) -> None:
        """Give a run's store the row counts, all results, and a record of the transfers."""
        layout = self.batch.layout
        place = self.batch.place
        store.sizes |= {size: self.rows(size) for size in layout.counter_of}
        for version in layout.inputs:
            if version in layout.offsets:
                size = store.rows(version.size) * row_bytes(version.table)
                store.transfers[version, place.memory] = Transfer(version.name, HOST.name, place.name, size, "input")
        for version in layout.results:
            store.give(version, self.columns(version))
            size = layout.capacity[version.size] * row_bytes(version.table)
            store.transfers[version, HOST] = Transfer(version.name, place.name, HOST.name, size, "result")
