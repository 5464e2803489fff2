"""The process behind a seat. It holds one client's tables, by the numbers that the client gave them, and runs its steps."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import traceback
from typing import Any

from reco.engine import places
from reco.engine.errors import DeviceFault, OutOfMemory, RecoError, within_memory
from reco.engine.kernel import Kernel
from reco.engine.launch import launch
from reco.engine.memory import Buffer, Memory
from reco.engine.remote.connection import byte_code_hash, unpacked
from reco.engine.steps import Size, Step, Version
from reco.engine.store import Store
from reco.engine.table import Columns, row_bytes


class CappedStore(Store):
    def __init__(self, in_use: int, cap: int, limit: int | None) -> None:
        super().__init__(limit)
        self.in_use, self.cap = in_use, cap

    def bytes_in(self, memory: Memory) -> int:
        return self.in_use

    def room_for(self, version: Version, rows: int, memory: Memory) -> None:
        if self.in_use + (demand := rows * row_bytes(version.table)) > self.cap:
            raise OutOfMemory(
                f"The table {version.name} needs {demand:,} bytes on the worker, beside {self.in_use:,} in use, and each "
                f"client's cap is {self.cap:,}. Delete runs that you no longer need, or take a smaller event."
            )
        super().room_for(version, rows, memory)
        self.in_use += demand


class Service:
    def __init__(self, place: str, cap: int) -> None:
        self.name, self.cap = place, cap
        self.tables: dict[int, Buffer] = {}

    def answer(self, request: bytes) -> bytes:
        try:
            with within_memory("go on, on the worker"):
                method, arguments, dropped = pickle.loads(request)
                for number in dropped:
                    self.tables.pop(number, None)
                return pickle.dumps(getattr(self, method)(*unpacked(arguments)))
        except RecoError as error:
            return pickle.dumps(error if isinstance(error, OutOfMemory | DeviceFault) else RecoError(str(error)))
        except Exception:
            return pickle.dumps(RecoError(f"The worker failed: {traceback.format_exc()}"))

    def about(self) -> dict[str, Any]:
        place = places.place(self.name)
        return {"kind": place.kind, "hardware": place.hardware, "capability": place.capability, "cap": self.cap}

    def columns(self, number: int) -> Columns:
        memory = places.place(self.name).memory
        return {name: memory.to_host(values) for name, values in self.tables[number].live().items()}

    def registers(self, kernel: Kernel, math: str) -> int | None:
        return places.place(self.name).registers(kernel, math)

    def launch_shape(self, kernel: Kernel, threads: int) -> str:
        return places.place(self.name).launch_shape(kernel, threads)

    def launch(
        self,
        step: Step,
        program: Kernel,
        code_hash: str | None,
        math: str,
        guarded: bool,
        limit: int | None,
        sizes: dict[Size, int],
        numbers: dict[Version, int],
        uploads: dict[Version, Columns],
    ) -> tuple[list[tuple[int, int]], int | None, float]:
        """The rows and capacity of each table that it wrote, a scan's total, and the seconds."""
        if byte_code_hash(program) != code_hash:
            raise RecoError(f"{program.name} has other helpers on the worker. Install the same release of reco on both sides.")
        place = places.place(self.name).guarded if guarded else places.place(self.name)
        store = CappedStore(sum(buffer.bytes for buffer in self.tables.values()), self.cap, limit)
        arrived = {}
        for version, columns in uploads.items():
            store.room_for(version, len(next(iter(columns.values()), [0])), place.memory)
            arrived[numbers[version]] = place.memory.copy_in(version.table, columns)
        for version in step.reads:
            store.put(version, place.memory, arrived.get(numbers[version]) or self.tables[numbers[version]])
        store.sizes |= sizes
        place.prepare([program], math)
        outcome = launch(step, store, place, math, program)
        self.tables |= arrived | {numbers[version]: buffer for version, buffer in outcome.written.items()}
        return [(outcome.written[v].rows, outcome.written[v].capacity) for v in step.writes], outcome.total, outcome.seconds


def serve(place: str, cap: str) -> None:
    service, replies = Service(place, int(cap)), os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a kernel prints goes to the worker's log
    with contextlib.suppress(EOFError, BrokenPipeError):  # the worker has ended
        while True:
            pickle.dump(service.answer(pickle.load(sys.stdin.buffer)), replies)
            replies.flush()


if __name__ == "__main__":
    serve(*sys.argv[1:])
