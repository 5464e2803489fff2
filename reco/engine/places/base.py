"""What every place can do, and how a launch's arguments are laid out."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from reco.engine.compile.words import launch_words
from reco.engine.kernel import Kernel
from reco.engine.memory import HOST, MAX_ROWS, Buffer, Memory

SCAN_BLOCKS = 512  # the most blocks that a GPU's scan uses; each leaves a partial sum


class Place:
    name: str
    hardware: str
    software = ""  # a GPU's platform, and what its kernels are compiled for
    memory: Memory = HOST
    capability: tuple[int, int] | None = None  # a GPU's
    poison: int | None = None  # the byte that it fills memory with, if a kernel promises to write it all
    has_graphs = False
    keeps_waiting = False  # a lane that launches here has nothing to do meanwhile
    is_service = False  # it evaluates the steps that have a model, and no others
    usual_lanes = 1  # how many keep it busy

    @property
    def kind(self) -> str:
        """Such as "gpu" for gpu:1."""
        return self.name.partition(":")[0]

    def in_lane(self, options: Any) -> Any:
        """A context in which this thread works as one of several lanes."""
        return contextlib.nullcontext()

    @functools.cached_property
    def guarded(self) -> Place:
        """This place with bounds checks, if it can have them."""
        return self

    @functools.cached_property
    def unguarded(self) -> Place:
        """The place whose `guarded` this is, if the two share their queues."""
        return self

    def serving(self, kernel: Kernel) -> Place:
        """For a service: the place that evaluates this kernel's model, once it is checked that it can."""
        return self

    def prepare(self, kernels: Iterable[Kernel], math: str) -> None:
        """Compile what is not compiled yet."""

    def delegate(self, step: Any, store: Any, math: str, program: Kernel) -> Any:
        """A service, or a place on another machine, takes the whole step, and gives its outcome."""

    def launch(self, kernel: Kernel, math: str, threads: int, buffers: Sequence[Buffer]) -> None:
        raise NotImplementedError

    def scan(self, ranges: Buffer) -> int:
        """Fill in the starts, and give the total."""
        columns = ranges.live()
        count, start = columns["count"], columns["start"]
        if not ranges.rows:
            return 0
        start[0] = 0
        np.cumsum(count[:-1], dtype=np.int32, out=start[1:])  # a total that overflows it is refused
        may_overflow = ranges.rows * int(count.view(np.uint32).max()) > MAX_ROWS
        return int(count.sum(dtype=np.int64) if may_overflow else start[-1] + count[-1])

    def registers(self, kernel: Kernel, math: str) -> int | None:
        return None

    def launch_shape(self, kernel: Kernel, threads: int) -> str:
        return f"{threads:,} threads, one after the other"

    def __repr__(self) -> str:
        return f"<place {self.name}: {self.hardware}>"


def buffer_words(memory: Memory, control: Any, buffers: Sequence[Buffer]) -> list[int]:
    """`control` holds the halt flag and the thread count."""
    for buffer in buffers:
        buffer.addresses = buffer.addresses or tuple(map(memory.address, (buffer.count, *buffer.columns.values())))
    halt_flag = memory.address(control)
    return launch_words(halt_flag, halt_flag + 8, [(b.addresses[0], b.capacity, b.addresses[1:]) for b in buffers])
