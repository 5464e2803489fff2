"""Where a run stands, and how to look at its tables. `run.py` adds the ways to step, move and change it."""

from __future__ import annotations

import functools
import hashlib
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from reco.engine import places
from reco.engine.definition import ChainDefinition
from reco.engine.errors import RecoError, unknown
from reco.engine.event import Event
from reco.engine.graph_results import GraphResult
from reco.engine.memory import Transfer, check_need
from reco.engine.places import Placement
from reco.engine.places.base import Place
from reco.engine.pool import pool_of
from reco.engine.steps import Size, Step, Version
from reco.engine.store import Store
from reco.engine.table import Columns, Table, canonical_bits
from reco.engine.views import as_awkward

ChainType = TypeVar("ChainType", bound=ChainDefinition)
NO_HISTORY = "chain.run keeps only the products. chain.start(event).finish() keeps every table, and can go back."


class Launch(NamedTuple):
    step: str
    place: str
    threads: int
    seconds: float | None  # a graph has no time for single kernels


class RunState(Generic[ChainType]):
    def __init__(self, chain: ChainType, event: Any, on: Placement, history: bool) -> None:
        self.event: Event = chain.event(event)
        self.keeps_history = history
        self._begin(chain, on)

    def _begin(self, chain: ChainType, on: Placement) -> None:
        """Stand before the first kernel of this chain."""
        if chain.detector not in (self.event.detector, None):
            raise RecoError(
                "The event has another detector, field or form of input than the chain. Use reco.chain(event.detector)."
            )
        placement = chain.placed(on)
        chain = placement.chosen or chain
        if chain.need and (self.keeps_history or not pool_of(chain).knows_sizes):  # else the pool may hold that room already
            check_need("This event", chain.need(self.event, self.keeps_history), placement.places[0].memory, chain.memory_limit)
        for table in chain.inputs:
            self.event.table(table)  # raises if it is missing
        self.chain: ChainType = chain
        self.placement = placement
        self.places = placement.places
        self.graph_result: GraphResult | None = None  # if a graph has finished the run
        self._lasting_digest: str | None = None
        self.restored: list[Place] = []  # where the kernels ran whose tables came from a checkpoint
        self.failure: str | None = None  # why the next kernel failed, if it has just done so
        for cached in ("store", "launches"):
            vars(self).pop(cached, None)

    # Both are made when first used, since a graph may finish an event in less time than that takes.
    @functools.cached_property
    def store(self) -> Store:
        chain = self.chain
        store = Store(chain.memory_limit)
        for table in chain.inputs:
            store.give(chain.plan.given[table], self.event.table(table))
        for version, columns in chain.fixed_tables().items():
            store.give(version, columns)
        if self.graph_result:
            self.graph_result.fill(store)
        return store

    @functools.cached_property
    def launches(self) -> list[Launch]:
        if not self.graph_result:
            return []
        place = self.graph_result.batch.place
        return [Launch(step.name, place.name, self.threads_of(step), None) for step in self.chain.steps]

    def rows(self, size: Size) -> int:
        return self.graph_result.rows(size) if self.graph_result else self.store.rows(size)

    def _holds(self, version: Version) -> bool:
        """A graph's results are not downloaded for the asking."""
        if self.graph_result:
            return version.is_given or version in self.chain.kept
        return version in self.store.copies

    def skips(self, step: Step) -> bool:
        """Whether the step lies in a round after the one in which its processor converged."""
        if not step.round or not (self.graph_result or step.round.taken in self.store.sizes):
            return False
        return step.round.number > self.rows(step.round.taken)

    def threads_of(self, step: Step) -> int:
        return 0 if self.skips(step) else self.rows(step.threads)

    @property
    def rounds(self) -> dict[str, int]:
        """For each processor that repeats, how many rounds it has begun."""
        steps = self.chain.steps[: self.position]
        return {step.processor: step.round.number for step in steps if step.round and not self.skips(step)}

    @property
    def position(self) -> int:
        """How many kernels have run."""
        return len(self.chain.steps if self.graph_result else self.launches)

    @property
    def done(self) -> bool:
        return self.position == len(self.chain.steps)

    @property
    def next(self) -> Step | None:
        """The next step that is not skipped, or else the last of the chain."""
        ahead = self.chain.steps[self.position :]
        return next((step for step in ahead if not self.skips(step)), ahead[-1]) if ahead else None

    @property
    def ran_on(self) -> list[Place]:
        """The place of each kernel that has run."""
        if self.graph_result:
            return [self.graph_result.batch.place] * self.position
        since_loading = self.launches[len(self.restored) :]
        return self.restored[: self.position] + [places.place(launch.place) for launch in since_loading]

    @property
    def transfers(self) -> list[Transfer]:
        return list(self.store.transfers.values())

    def row_counts(self) -> dict[Size, int]:
        """The rows of every table and the threads of every kernel, in a finished run."""
        sizes = [*self.store.sizes, *(step.threads for step in self.chain.steps)]
        return {size: self.store.rows(size) for size in sizes}

    @property
    def tables(self) -> list[str]:
        """The names of the tables that can be looked at now."""
        return [name for name, version in self.chain.plan.visible(self.position).items() if self._holds(version)]

    def version(self, table: str | type[Table]) -> Version:
        name = getattr(table, "table_name", table)
        if isinstance(name, str) and self.graph_result and name in self.graph_result.batch.layout.result_named:
            return self.graph_result.batch.layout.result_named[name]
        visible = self.chain.plan.visible(self.position)
        final = self.chain.plan.visible(len(self.chain.steps))
        if not isinstance(name, str) or name not in final:
            raise unknown("table", name, final)
        if name not in visible:
            writer = next(step for step in self.chain.steps if any(version.name == name for version in step.writes))
            raise RecoError(f"The table {name} does not exist yet. {writer.name} writes it: run.until({writer.name!r}).")
        if not self._holds(visible[name]):
            raise RecoError(f"The table {name} is gone. {NO_HISTORY}")
        return visible[name]

    def columns(self, table: str | type[Table]) -> Columns:
        """A table as read-only NumPy arrays."""
        return self._columns_of(self.version(table))

    def _columns_of(self, version: Version) -> Columns:
        if self.graph_result and not version.is_given:
            return self.graph_result.columns(version)
        return self.store.on_host(version)

    def __getitem__(self, table: str | type[Table]) -> Any:
        """A table as an Awkward array of records."""
        version = self.version(table)
        return as_awkward(version.table, self.columns, self._columns_of(version))

    def __contains__(self, table: object) -> bool:
        return getattr(table, "table_name", table) in self.tables

    def digest(self) -> str:
        """One hash of the products' live rows. Equal digests mean equal bits."""
        if not self.done:
            raise RecoError("The digest covers the products, so the run must finish() first.")
        if self.keeps_history:
            return self._digest()
        self._lasting_digest = self._lasting_digest or self._digest()  # such a run cannot go back, so its products stay
        return self._lasting_digest

    def _digest(self) -> str:
        digest = hashlib.sha256()
        for table in self.chain.products:
            for name, values in table.canonical(self.columns(table)).items():
                digest.update(f"{table.table_name}.{name} {values.dtype} {values.shape}".encode())
                digest.update(np.ascontiguousarray(canonical_bits(values)).reshape(-1).data)
        return digest.hexdigest()[:32]

    def __repr__(self) -> str:
        if step := self.next:
            last = f"{self.launches[-1].step} ran on {self.launches[-1].place}; " if self.launches else ""
            state = f"{last}next is {step.name} ({step.processor}) on {self.places[step.index].name}"
        else:
            counts = ", ".join(f"{self.rows(v.size):,} {v.name}" for v in self.chain.results()[: len(self.chain.products)])
            state = f"finished on {' and '.join(dict.fromkeys(done.place for done in self.launches))} with {counts}"
        return f"<run at kernel {self.position} of {len(self.chain.steps)}: {state}>"
