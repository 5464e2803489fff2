"""What a remote place and its session's process tell each other. A table is known to both by a number."""

from __future__ import annotations

from typing import NamedTuple

from reco.engine.kernel import Kernel
from reco.engine.steps import Size, Step, Version
from reco.engine.table import Columns


class Call(NamedTuple):
    method: str  # of the session's `Service`
    arguments: bytes  # packed
    dropped_tables: list[int]  # that the client no longer needs


class PlaceFacts(NamedTuple):
    kind: str
    hardware: str
    capability: tuple[int, int] | None
    memory_cap: int  # bytes


class LaunchRequest(NamedTuple):
    step: Step
    program: Kernel
    code_hash: str | None  # of the program, as the client has it
    math: str
    is_guarded: bool
    memory_limit: int | None
    sizes: dict[Size, int]
    table_numbers: dict[Version, int]
    uploads: dict[Version, Columns]  # the tables that the step reads, and the worker does not have yet


class LaunchReply(NamedTuple):
    shapes: list[tuple[int, int]]  # the rows and the capacity of each table that the step wrote
    total: int | None  # of a scan
    seconds: float
