"""Where a graph keeps everything. A graph freezes its arguments, so each table needs a fixed address and capacity.

Each event of a batch has a slab of its own, and all slabs look alike:

    halt flag, row counts | time stamps | a scan's partial sums | results | all other tables, sharing their room

Constants and settings lie apart, once for all events. Nothing here needs a GPU.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from reco.engine.arena import Layout, aligned, column_bytes, with_headroom
from reco.engine.memory import HOST, Transfer
from reco.engine.places.base import Place, launch_words
from reco.engine.steps import Size, Step, Version
from reco.engine.store import Store
from reco.engine.table import row_bytes

if TYPE_CHECKING:
    from reco.engine.chain import Chain

SCAN_BLOCKS = 512  # at most; each leaves a partial sum
ALL_ROWS = -1  # in a job, in place of a row count's offset


class Blueprint:
    def __init__(self, chain: Chain, demands: Mapping[Size, int]) -> None:
        plan, fixed = chain.plan, chain.fixed_tables()
        self.steps, self.math, self.programs = chain.steps, chain.math, chain.programs
        self.inputs = [version for table in chain.inputs if (version := plan.given[table]).size in demands]
        self.results = [version for version in chain.results() if version.writer >= 0]
        self.capacity = with_headroom(demands, exact={version.size for version in fixed})
        self.slots = {size: slot for slot, size in enumerate(demands, start=1)}
        self.most = np.array([0, *self.capacity.values()])  # what each slot may hold. Slot 0 is the halt flag.
        known = {version.size: demands.get(version.size) for version in fixed}
        self.first_counts = np.array([0, *(size.fixed or known.get(size) or 0 for size in demands)])
        self.stamps = aligned(self.most.nbytes)
        self.sums = self.stamps + aligned(8 * (len(self.steps) + 1))
        start = self.sums + aligned(8 * SCAN_BLOCKS)
        layout = Layout(plan, self.capacity, kept=self.results, absent=fixed, start=start)
        self.offsets, self.result_bytes, self.slab_bytes = layout.offsets, layout.kept_bytes, layout.bytes
        self.jobs = [np.array(list(self._jobs(step)), np.int64).reshape(-1, 5) for step in self.steps]
        self._shared = bytearray()
        self.job_offsets = [self._share(jobs) for jobs in self.jobs]
        self.constants = {
            version: list(map(self._share, fixed[version].values())) for version in fixed if version in plan.last_use
        }
        self._copies: dict[Place, Any] = {}

    def _share(self, values: np.ndarray) -> int:
        offset = len(self._shared)
        self._shared += values.tobytes().ljust(aligned(values.nbytes + 1), b"\0")
        return offset

    def shared_on(self, place: Place) -> int:
        """The address of what all events share."""
        if place not in self._copies:
            copy = place.memory.empty((len(self._shared),), np.uint8)
            place.memory.fill(copy, np.frombuffer(self._shared, np.uint8))
            place.memory.wait()
            self._copies.setdefault(place, copy)  # another lane may have been quicker
        return place.memory.address(self._copies[place])

    def count(self, size: Size) -> int:
        return 8 * self.slots[size]

    def _jobs(self, step: Step) -> Iterator[tuple[int, ...]]:
        """What `clear_and_guard` does before a step: check the counts that the last step made, and clear fresh tables."""
        if step.index:
            last = self.steps[step.index - 1]
            for size in filter(None, [last.total, *(a.version.size for a in last.arguments if a.appends)]):
                yield 0, self.count(size), self.capacity[size], 0, 0
        for argument in step.arguments:
            version = argument.version
            if argument.before is None and version.table.table_cleared:
                rows = ALL_ROWS if argument.appends else self.count(version.size)
                for name, column in version.table.table_columns.items():
                    pattern = np.full(8, column.initial, column.dtype).view(np.int64)[0]
                    yield self.offsets[version][name], rows, self.capacity[version.size], column_bytes(column, 1), pattern

    def words(self, step: Step, slab: int, shared: int) -> list[int]:
        """A launch's arguments, for the slab and the shared block at these addresses."""

        def columns(version: Version) -> list[int]:
            if version in self.constants:
                return [shared + offset for offset in self.constants[version]]
            return [slab + offset for offset in self.offsets[version].values()]

        versions = [argument.version for argument in step.arguments]
        tables = [(slab + self.count(version.size), self.capacity[version.size], columns(version)) for version in versions]
        return launch_words(slab, slab + self.count(step.threads), tables)


class Replay(NamedTuple):
    """What a graph left of one event: the start of its slab, on the host."""

    blueprint: Blueprint
    block: np.ndarray
    place: Place

    def fill(self, store: Store) -> None:
        blueprint, name = self.blueprint, self.place.name
        counts = self.block[: blueprint.most.nbytes].view(np.int64).tolist()
        store.sizes |= {size: counts[slot] for size, slot in blueprint.slots.items()}
        for version in blueprint.inputs:
            if version in blueprint.offsets:
                size = store.rows(version.size) * row_bytes(version.table)
                store.transfers[version, self.place.memory] = Transfer(version.name, HOST.name, name, size, "input")
        for version in blueprint.results:
            rows, offsets, declared = store.rows(version.size), blueprint.offsets[version], version.table.table_columns
            store.give(version, {n: np.ndarray((rows, *c.shape), c.dtype, self.block, offsets[n]) for n, c in declared.items()})
            size = blueprint.capacity[version.size] * row_bytes(version.table)
            store.transfers[version, HOST] = Transfer(version.name, name, HOST.name, size, "result")
