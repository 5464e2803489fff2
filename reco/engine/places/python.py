"""The `python` place: the kernel's own function, one thread after the other, so that `print` and `pdb` work."""

from __future__ import annotations

import bdb
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from reco.engine import primitives
from reco.engine.compile.diagnose import failure
from reco.engine.kernel import Kernel
from reco.engine.memory import Buffer
from reco.engine.parameters import Parameter
from reco.engine.places.base import Place
from reco.engine.places.block import Block
from reco.engine.primitives import POISON_BYTE, Array
from reco.engine.table import Access, Appended, Settings
from reco.engine.translate import Target, Translation


class TableView:
    """A buffer as a kernel sees it in plain Python: columns and settings are attributes."""

    def __init__(self, parameter: Parameter, buffer: Buffer, array: Any = Array) -> None:
        writable = parameter.access is not Access.READ
        growing = writable and buffer.table.table_rows is Appended
        self._count = buffer.count
        self._spare_row = buffer.capacity
        for name, values in (buffer.columns if growing else buffer.live()).items():
            column = array(f"{parameter.name}.{name}", values, writable)
            setattr(self, name, column[0] if issubclass(buffer.table, Settings) else column)

    def __len__(self) -> int:
        return int(self._count[0])


def in_python(function: Any, stand_ins: dict[Any, Any] | None = None) -> Any:
    """A kernel's function or a helper, computing in float32 exactly as the compiled code does."""
    return Translation(function, Target("python", "exact"), stand_ins=stand_ins).function


def run_threads(kernel: Kernel, threads: Iterable[int], tables: Sequence[TableView], block: Block | None = None) -> None:
    block = block or Block()
    stand_ins: dict[Any, Any] = {primitives.local: block.local}
    if kernel.block_threads:
        stand_ins |= {primitives.shared: block.shared, primitives.barrier: block.barrier}
    function = in_python(kernel.function, stand_ins)
    arguments = kernel.arguments(tables)
    with np.errstate(all="ignore"):
        for thread in threads:
            try:
                block.run(function, thread, kernel.block_threads, arguments)
            except bdb.BdbQuit:
                raise
            except Exception as error:
                what = f"block {thread}, thread {block.thread}" if kernel.block_threads else f"thread {thread}"
                raise failure(f"The kernel {kernel.name} failed in {what}", error) from error


class Python(Place):
    name = "python"
    hardware = "the Python interpreter"
    poison = POISON_BYTE

    def launch(self, kernel: Kernel, math: str, threads: int, buffers: Sequence[Buffer]) -> None:
        run_threads(kernel, range(threads), [TableView(*pair) for pair in zip(kernel.parameters, buffers, strict=True)])
