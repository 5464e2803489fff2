"""A run: a chain applied to an event. It knows the tables, where each lives, and the next kernel."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from reco.engine import checkpoint, places
from reco.engine.blueprint import Replay
from reco.engine.errors import RecoError, unknown, within_memory
from reco.engine.event import Event
from reco.engine.files import PathLike
from reco.engine.launch import check_pairs, launch
from reco.engine.memory import HOST, Transfer, check_need
from reco.engine.places import Placement
from reco.engine.places.base import Place
from reco.engine.steps import Step, Version
from reco.engine.store import Store
from reco.engine.table import Columns, Table, canonical_bits
from reco.engine.views import as_awkward

if TYPE_CHECKING:
    from reco.engine.chain import Chain

NO_HISTORY = "chain.run keeps only the products. chain.start(event).finish() keeps every table, and can go back."


class Launch(NamedTuple):
    step: str
    place: str
    threads: int
    seconds: float | None  # a graph has no time for single kernels


class Run:
    # `reco.debug` builds on the engine, so it sets this itself when it is imported.
    replay_thread: ClassVar[Callable[[Any, Step, int, bool], Any]]

    def __init__(self, chain: Chain, event: Event, on: Placement, history: bool) -> None:
        if not isinstance(event, Event):
            raise RecoError(f"A chain runs on an event, from reco.read or reco.simulate, not on a {type(event).__name__}.")
        self.event, self.keeps_history = event, history
        self._observers: list[weakref.WeakMethod] = []
        self._quiet = False
        self._begin(chain, on)

    def _begin(self, chain: Chain, on: Placement) -> None:
        if chain.detector is not None and self.event.detector != chain.detector:
            raise RecoError(
                "The event has another detector, field or form of input than the chain. Use reco.chain(event.detector)."
            )
        placement = chain.placed(on)
        chain = placement.chosen or chain
        if chain.need and (self.keeps_history or not chain.pool.knows_sizes):  # else the room for it may be taken already
            check_need("This event", chain.need(self.event, self.keeps_history), placement.places[0].memory, chain.memory_limit)
        for table in chain.inputs:
            self.event.table(table)
        self.chain, self.placement, self.places = chain, placement, placement.places
        self.replayed: Replay | None = None  # what a graph has left
        for made in ("store", "launches"):
            vars(self).pop(made, None)
        self.restored: list[Place] = []  # where the kernels ran whose tables came from a checkpoint

    # Both are made when first used, since a graph may finish an event in less time than that takes.
    @functools.cached_property
    def store(self) -> Store:
        chain, store = self.chain, Store(self.chain.memory_limit)
        for table in chain.inputs:
            store.give(chain.plan.given[table], self.event.table(table))
        for version, columns in chain.fixed_tables().items():
            store.give(version, columns)
        if self.replayed:
            self.replayed.fill(store)
        return store

    @functools.cached_property
    def launches(self) -> list[Launch]:
        if not self.replayed:
            return []
        return [Launch(step.name, self.replayed.place.name, self.store.rows(step.threads), None) for step in self.chain.steps]

    def observe(self, method: Callable[[], None]) -> None:
        """Call a method whenever the run has changed, for as long as its object lives."""
        self._observers.append(weakref.WeakMethod(method))

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        """Tell the observers once, after several changes."""
        self._quiet = True
        try:
            yield
        finally:
            self._quiet = False
            self._changed()

    def _changed(self) -> None:
        self._observers = [observer for observer in self._observers if observer()]
        for observer in () if self._quiet else self._observers:
            if method := observer():
                method()

    @property
    def position(self) -> int:
        """How many kernels have run."""
        return len(self.chain.steps if self.replayed else self.launches)

    @property
    def done(self) -> bool:
        return self.position == len(self.chain.steps)

    @property
    def next(self) -> Step | None:
        return None if self.done else self.chain.steps[self.position]

    @property
    def ran_on(self) -> list[Place]:
        return self.restored[: self.position] + [places.place(launch.place) for launch in self.launches[len(self.restored) :]]

    @property
    def transfers(self) -> list[Transfer]:
        return list(self.store.transfers.values())

    def move(self, on: Placement) -> Run:
        """Place the kernels: all of them, or those named in {processor or kernel: place}, where "*" is the rest.

        Nothing is copied yet. A table crosses over when a kernel needs it.
        """
        self.places = places.assign(self.chain, on, self.places)
        self._changed()
        return self

    def step(self) -> Run:
        """Run the next kernel."""
        if self.done:
            raise RecoError("The run is finished: there is no next kernel. Go back() first.")
        return self.go_to(self.position + 1)

    def back(self, steps: int = 1) -> Run:
        """Undo the last kernel, or several."""
        if not 0 <= steps <= self.position:
            raise RecoError(f"The run cannot go back {steps} kernel(s): {self.position} have run.")
        return self.go_to(self.position - steps)

    def until(self, name: str, *, before: bool = False) -> Run:
        """Stop just after a processor or a kernel's next launch, or just `before` it. If that is past, go back to it."""
        found = self.chain.find(name)
        if name in (found[0].processor, found[0].scope):
            return self.go_to(found[0].index if before else found[-1].index + 1)
        step = next((step for step in found if step.index >= self.position), found[0])
        return self.go_to(step.index + (not before))

    def finish(self) -> Run:
        """Run the remaining kernels."""
        return self.go_to(len(self.chain.steps))

    def go_to(self, position: int) -> Run:
        """Run or undo kernels until `position` of them have run."""
        if not 0 <= position <= len(self.chain.steps):
            raise RecoError(f"A position lies between 0 and {len(self.chain.steps)}, and {position} does not.")
        try:
            self._rewind(position)
            self.prepare(position)
            for step in self.chain.steps[self.position : position]:
                with within_memory(f"run {step.name}"):
                    self._execute(step)
        finally:
            self._changed()
        return self

    def _rewind(self, position: int) -> None:
        if position < self.position:
            if not self.keeps_history:
                raise RecoError(NO_HISTORY)
            self.store.forget({version for version in self.store.copies if version.writer >= position})
            del self.launches[position:], self.restored[position:]

    def prepare(self, position: int) -> None:
        """Compile the kernels up to `position`, each for its place, under one progress bar."""
        ahead = self.chain.steps[self.position : position]
        for place in dict.fromkeys(map(self._place_of, ahead)):
            place.prepare([self.chain.programs[step.index] for step in ahead if self._place_of(step) is place], self.chain.math)

    def _place_of(self, step: Step) -> Place:
        """Kernels take row numbers from tables on trust, so those from a file get bounds checks."""
        return self.places[step.index].guarded if self.restored else self.places[step.index]

    def change(self, settings: Mapping[str, float]) -> Run:
        """Give settings new values. Only the kernels from the first one that uses them are run again."""
        chain, position = self.chain.with_settings(settings), self.position
        changed = [chain.settings[name] for name in settings]
        for step in chain.steps[:position]:
            if any(setting.declared.name in step.kernel.names() for setting in changed if setting.version in step.reads):
                self._rewind(step.index)
                break
        for setting in changed:
            self.store.give(setting.version, chain.fixed_tables()[setting.version])
        self.chain = chain
        return self.go_to(position)

    def switch(self, chain: Chain) -> Run:
        """Go on with a variant of the chain, such as one with a kernel of your own. It runs again as far as it was."""
        upcoming = [step.name for step in self.chain.steps[self.position :]]
        position = next((step.index for step in chain.steps if step.name in upcoming), len(chain.steps)) if self.position else 0
        movable = [
            (step, place.name) for step, place in zip(self.chain.steps, self.places, strict=True) if not step.kernel.only_on
        ]
        names = {name for step in chain.steps if not step.kernel.only_on for name in (step.processor, step.name)}
        rules = {step.processor: place for step, place in movable} | {step.label: place for step, place in movable}
        self._begin(
            chain, {"*": movable[0][1] if movable else "auto"} | {n: p for n, p in rules.items() if n.removesuffix("#1") in names}
        )
        return self.go_to(position)

    def replay(self, thread: int, kernel: str | None = None, *, debug: bool = False) -> Any:
        """Run one thread in plain Python on this run's data, and list its reads and writes. The run does not change.

        kernel: one that has run, or the next; by default the last that ran. debug: start it in pdb.
        """
        return self.replay_thread(self.replayable(kernel), thread, debug)

    def as_of(self, position: int) -> Run:
        """For looking at the tables as they were after so many kernels. It shares them with this run, so do not step it."""
        earlier = copy.copy(self)
        earlier.store, earlier.launches, earlier.replayed, earlier._observers = self.store, self.launches[:position], None, []
        return earlier

    def part(self, name: str) -> Run:
        """One detector of several, such as "tpc", as a run of that detector alone. It stands where this one stands now."""
        from reco.engine.part import part_of

        return part_of(self, name)

    def replayable(self, kernel: str | None) -> Step:
        step = self.chain.find(kernel)[0] if kernel else self.chain.steps[max(self.position - 1, 0)]
        if step.index > self.position:
            raise RecoError(f"The input of {step.name} does not exist yet: run.until({step.name!r}) first.")
        if not self.keeps_history:
            raise RecoError(NO_HISTORY)
        return step

    def _execute(self, step: Step) -> None:
        place, store = self._place_of(step), self.store
        outcome = launch(step, store, place, self.chain.math, self.chain.programs[step.index])
        if store.note:
            store.note("kernel", step.name, place.name, (now := time.perf_counter()) - outcome.seconds, now)
        if self.chain.limits:
            check_pairs(step, outcome, place)
        for version, buffer in outcome.written.items():
            store.put(version, place.memory, buffer)
        if step.total and outcome.total is not None:
            store.sizes[step.total] = outcome.total
        self.launches.append(Launch(step.name, place.name, store.rows(step.threads), outcome.seconds))
        if not self.keeps_history:
            kept = self.chain.kept
            for version in step.reads + step.writes:
                if self.chain.plan.last_use[version] == step.index and version not in kept:
                    store.drop(version)
            for version in kept if self.done else ():
                store.copies[version] = {HOST: store.fetch(version, HOST, "result")}

    @property
    def tables(self) -> list[str]:
        """The names of the tables that can be looked at now."""
        return [name for name, version in self.chain.plan.visible(self.position).items() if version in self.store.copies]

    def version(self, table: str | type[Table]) -> Version:
        name = getattr(table, "table_name", table)
        visible, final = (self.chain.plan.visible(position) for position in (self.position, len(self.chain.steps)))
        if not isinstance(name, str) or name not in final:
            raise unknown("table", name, final)
        if name not in visible:
            writer = next(step for step in self.chain.steps if any(version.name == name for version in step.writes))
            raise RecoError(f"The table {name} does not exist yet. {writer.name} writes it: run.until({writer.name!r}).")
        if visible[name] not in self.store.copies:
            raise RecoError(f"The table {name} is gone. {NO_HISTORY}")
        return visible[name]

    def columns(self, table: str | type[Table]) -> Columns:
        """A table as read-only NumPy arrays."""
        return self.store.on_host(self.version(table))

    def __getitem__(self, table: str | type[Table]) -> Any:
        """A table as an Awkward array of records."""
        return as_awkward(self.version(table).table, self.columns)

    def __contains__(self, table: object) -> bool:
        return getattr(table, "table_name", table) in self.tables

    def digest(self) -> str:
        """One hash of the products' live rows. Equal digests mean equal bits."""
        if not self.done:
            raise RecoError("The digest covers the products, so the run must finish() first.")
        digest = hashlib.sha256()
        for table in self.chain.products:
            for name, values in table.canonical(self.columns(table)).items():
                digest.update(f"{table.table_name}.{name} {values.dtype} {values.shape}".encode())
                digest.update(np.ascontiguousarray(canonical_bits(values)).tobytes())
        return digest.hexdigest()[:32]

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a checkpoint with the event and every table that the run holds. `reco.load` goes on from it.

        overwrite: replace the file even if it is no checkpoint.
        """
        checkpoint.save(self, path, overwrite)

    def __repr__(self) -> str:
        if step := self.next:
            last = f"{self.launches[-1].step} ran on {self.launches[-1].place}; " if self.launches else ""
            state = f"{last}next is {step.name} ({step.processor}) on {self.places[step.index].name}"
        else:
            counts = ", ".join(f"{self.store.rows(v.size):,} {v.name}" for v in self.chain.results()[: len(self.chain.products)])
            state = f"finished on {' and '.join(dict.fromkeys(done.place for done in self.launches))} with {counts}"
        return f"<run at kernel {self.position} of {len(self.chain.steps)}: {state}>"
