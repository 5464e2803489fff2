"""The client's side. Tables stay on the worker between kernels, and the client holds only their numbers."""

from __future__ import annotations

import contextlib
import copy
import functools
import gc
import itertools
import pickle
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from reco.engine.errors import DeviceFault, OutOfMemory, RecoError
from reco.engine.kernel import Kernel
from reco.engine.launch import Outcome
from reco.engine.memory import Buffer, Memory
from reco.engine.places.base import Place
from reco.engine.remote.connection import byte_code_hash, connect, dask_distributed, packed
from reco.engine.remote.seat import LONGEST_WAIT, Seat
from reco.engine.steps import Step
from reco.engine.store import Store
from reco.engine.table import Columns, Table

GO_BACK = "Your tables there are gone, and run.go_to(0) starts afresh."


class Ticket:
    """For a table on the worker, which goes when the ticket does. One from the host travels with its first kernel."""

    numbers = itertools.count()

    def __init__(self, memory: RemoteMemory, source: Columns | None = None) -> None:
        self.number, self.source = next(self.numbers), source
        self.seat: str | None = None  # that holds it
        self.arrived: Columns = {}
        weakref.finalize(self, memory.dropped.append, self.number)


class RemoteColumn(NamedTuple):
    ticket: Ticket
    name: str


class RemoteBuffer(Buffer):
    def __init__(self, table: type[Table], ticket: Ticket, rows: int, capacity: int) -> None:
        super().__init__(table, {name: RemoteColumn(ticket, name) for name in table.table_columns}, None, rows, capacity)
        self.ticket = ticket

    def live(self) -> dict[str, Any]:
        return self.columns


class RemoteMemory(Memory):
    xp = None

    def __init__(self, name: str, address: str, place: str) -> None:
        super().__init__(name)
        self.address_and_place = address, place
        self.dropped, self.lock = deque[int](), threading.RLock()
        self._client: Any = None
        self._booking: Any = None  # the future that keeps the seat
        self.about = self.ask("about")

    @property
    def seat(self) -> str:
        """Its key. A new seat is taken if the last one was lost."""
        if self._booking is None:
            address, place = self.address_and_place
            if self._client is None or self._client.status != "running":
                self._client = connect(address)
            with self._client.as_current():
                try:
                    self._actor = (booking := self._client.submit(Seat, place, actor=True, pure=False)).result()
                except (ImportError, RuntimeError) as error:
                    raise RecoError(f"The scheduler and workers at {address} need reco too, on your Python: {error}") from error
            self._booking = booking
        return self._booking.key

    def leave(self) -> None:
        self._booking = self._actor = None

    def _reply_to(self, request: bytes | None) -> bytes | int | None:
        asked = self._actor.ask(request)
        while self._booking.status == "finished" and self._client.status == "running":
            with contextlib.suppress(TimeoutError):
                return asked.result(2 * LONGEST_WAIT)
        raise OSError("it has left the cluster")

    def ask(self, method: str, *arguments: Any, kernels: Sequence[Kernel] = ()) -> Any:
        """Call a method of the `Service`."""
        with self.lock:
            assert self.seat
            content = packed(arguments, kernels)
            try:
                reply = self._reply_to(pickle.dumps((method, content, [self.dropped.pop() for _ in range(len(self.dropped))])))
                while reply is None:
                    reply = self._reply_to(None)
            except KeyboardInterrupt:
                if self._reply_to(None) is None:  # the kernel may loop for ever, on a GPU that others need
                    self.leave()
                raise
            except (OSError, RuntimeError) as error:
                self.leave()
                raise RecoError(f"Lost the worker at {self.name}: {error}. {GO_BACK}") from error
            if isinstance(reply, int):
                self.leave()
                raise RecoError(f"Your process at {self.name} crashed, with status {reply}. {GO_BACK}")
            if isinstance(result := pickle.loads(reply), DeviceFault):
                self.leave()
                raise DeviceFault(result.what, GO_BACK)
            if isinstance(result, RecoError):
                raise result
            return result

    def available(self) -> int:
        return self.about["cap"]

    def copy_in(self, table: type[Table], columns: Columns, room: dict[str, Any] | None = None) -> Buffer:
        rows = len(next(iter(columns.values()), [0]))
        return RemoteBuffer(table, Ticket(self, columns), rows, rows)

    def require(self, ticket: Ticket) -> None:
        if ticket.source is None and ticket.seat != self.seat:
            raise RecoError(f"Your process at {self.name} has ended since this table was made. {GO_BACK}")

    def to_host(self, values: RemoteColumn) -> np.ndarray:
        """The whole table comes in one trip, since its other columns are asked for next."""
        ticket, name = values
        if ticket.source is not None:
            return ticket.source[name]
        if name not in ticket.arrived:
            self.require(ticket)
            ticket.arrived = self.ask("columns", ticket.number)
        return ticket.arrived.pop(name)


class Remote(Place):
    memory: RemoteMemory

    def __init__(self, name: str, address: str, place: str) -> None:
        dask_distributed()
        self.name, self.memory, self._is_guarded = name, RemoteMemory(name, address, place), False
        self.hardware, self.capability = f"{self.memory.about['hardware']}, on a Dask worker", self.memory.about["capability"]

    @property
    def kind(self) -> str:
        return self.memory.about["kind"]

    @functools.cached_property
    def guarded(self) -> Place:
        vars(twin := copy.copy(self)).update(_is_guarded=True)
        return self if self._is_guarded else twin

    def registers(self, kernel: Kernel, math: str) -> int | None:
        return self.memory.ask("registers", kernel, math, kernels=[kernel]) if self.capability else None

    def launch_shape(self, kernel: Kernel, threads: int) -> str:
        return self.memory.ask("launch_shape", kernel, threads, kernels=[kernel])

    def delegate(self, step: Step, store: Store, math: str, program: Kernel) -> Outcome:
        with self.memory.lock:
            try:
                return self._launch(step, store, math, program)
            except OutOfMemory:
                gc.collect()  # runs that were deleted may still hold tickets
                return self._launch(step, store, math, program)

    def _launch(self, step: Step, store: Store, math: str, program: Kernel) -> Outcome:
        memory, seat = self.memory, self.memory.seat
        read: dict[Any, Any] = {version: store.fetch(version, memory, step.name) for version in step.reads}
        tickets = {v: buffer.ticket for v, buffer in read.items()} | {version: Ticket(memory) for version in step.writes}
        for version in read:
            memory.require(tickets[version])
        uploads = {version: tickets[version].source for version in read if tickets[version].seat != seat}
        sizes = {size: store.sizes[size] for size in (step.threads, *(v.size for v in tickets)) if size in store.sizes}
        how = step, program, byte_code_hash(program), math, self._is_guarded, store.memory_limit
        numbers = {version: ticket.number for version, ticket in tickets.items()}
        shapes, total, seconds = memory.ask("launch", *how, sizes, numbers, uploads, kernels=[step.kernel])
        for ticket in tickets.values():
            ticket.seat = seat
        written: dict[Any, Buffer] = {v: RemoteBuffer(v.table, tickets[v], *s) for v, s in zip(step.writes, shapes, strict=True)}
        return Outcome(written, total, seconds)
