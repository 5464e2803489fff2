"""Copy events' columns into pinned memory, from which a GPU fetches them.

One core copies far slower than the bus, so helper threads share a large input. Each hand-over of Python's lock takes as long as
copying half a megabyte. So the copying is machine code, from staging.ll, and the helpers also wait for their jobs in there.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Mapping, Sequence
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_int, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reco.engine.cores import usable_cores
from reco.engine.memory import HOST

MOST_THREADS = 12  # that copy, with the lane
SHARE_ALONE = 2**19  # bytes that are worth one more thread, if nothing else runs meanwhile
SHARE_IN_A_STREAM = 2**23
ALIGNMENT = 16  # bytes, of each target
WORD = 8  # bytes of a counter

# Python's plain locks, which machine code can wait for on any operating system.
_new_lock = PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = PYFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_release_lock = PYFUNCTYPE(None, c_void_p)(("PyThread_release_lock", ctypes.pythonapi))


class StagedColumn(NamedTuple):
    """One column of a batch. `rows` is pinned memory with a row of bytes for each event, and `values` has their arrays by row."""

    rows: np.ndarray
    offset: int  # in each row
    values: Mapping[int, np.ndarray]


class MachineCode:
    def __init__(self) -> None:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        text = Path(__file__).with_suffix(".ll").read_text(encoding="utf-8")
        machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text, llvm.create_context()), machine)
        self._engine.finalize_object()
        self.copy_until = CFUNCTYPE(None, c_void_p, c_void_p)(self._engine.get_function_address("copy_until"))
        self.help = CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)(self._engine.get_function_address("help"))


class Helper:
    """A thread that stays in machine code."""

    def __init__(self, code: MachineCode) -> None:
        self._slot = c_void_p()  # the address of its job, until it has left that
        self._job: Copying | None = None  # which must live as long
        self._lock = _new_lock()
        _acquire_lock(self._lock, True)
        threading.Thread(target=self._serve, args=(code,), name="reco-staging", daemon=True).start()

    def _serve(self, code: MachineCode) -> None:
        code.help(ctypes.addressof(self._slot), self._lock, ctypes.cast(_acquire_lock, c_void_p))

    @property
    def is_idle(self) -> bool:
        return not self._slot.value

    def start(self, job: Copying) -> None:
        self._job = job
        self._slot.value = job.address
        _release_lock(self._lock)


class Copiers:
    """The machine code and the helpers, which all lanes share."""

    def __init__(self) -> None:
        self.code = MachineCode()
        self.helpers = [Helper(self.code) for _ in range(min(usable_cores(), MOST_THREADS) - 1)]
        self._lock = threading.Lock()

    def share(self, job: Copying, most_helpers: int) -> None:
        with self._lock:
            for helper in [helper for helper in self.helpers if helper.is_idle][:most_helpers]:
                helper.start(job)


_copiers = functools.cache(Copiers)


class Copying:
    """Starts to copy the events' arrays into their rows. Machine code sees only addresses, so this keeps the arrays alive.

    exclusive: no other event is being worked on.
    """

    def __init__(self, groups: Sequence[Sequence[StagedColumn]], exclusive: bool) -> None:
        self._groups: list[Any] = list(groups)
        self._pieces_left = (ctypes.c_int64 * len(groups))()
        arrays = [self._arrays_of(group, self._counter(number)) for number, group in enumerate(groups)]
        listed = [array for own in arrays for array in own]
        share = SHARE_ALONE if exclusive else SHARE_IN_A_STREAM
        helpers = min(sum([size for _, _, size, _ in listed]) // share, MOST_THREADS - 1)
        pieces_in_array = 2 * helpers + 1  # so that a helper who wakes late still finds some
        self._pieces_left[:] = [pieces_in_array * len(own) for own in arrays]
        self._arrays = np.array(listed, np.int64)
        self._job = (ctypes.c_int64 * 4)(self._arrays.ctypes.data, pieces_in_array, pieces_in_array * len(listed), 0)
        self.address = ctypes.addressof(self._job)
        if helpers:
            _copiers().share(self, helpers)

    def _counter(self, group: int) -> int:
        return ctypes.addressof(self._pieces_left) + WORD * group

    @staticmethod
    def _arrays_of(group: Sequence[StagedColumn], counter: int) -> list[tuple[int, int, int, int]]:
        """As staging.ll's `Array`."""
        arrays = []
        for rows, offset, by_row in group:
            first_row = rows.ctypes.data + offset
            pitch = rows.strides[0]
            assert first_row % ALIGNMENT == pitch % ALIGNMENT == 0
            for row, values in by_row.items():
                assert offset + values.nbytes <= pitch and row < len(rows)
                arrays.append((first_row + row * pitch, HOST.address(values), values.nbytes, counter))
        return arrays

    def complete(self, group: int) -> None:
        """Join in until that group of columns is copied."""
        _copiers().code.copy_until(self.address, self._counter(group))
        self._groups[group] = None  # a helper holds on to its last job
