"""What made a run's tables: the code, the settings, and the places. It is plain data, for JSON."""

from __future__ import annotations

import ast
import functools
import hashlib
import inspect
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from reco.engine.kernel import Kernel, source_of
from reco.engine.table import layout

if TYPE_CHECKING:
    from reco.engine.chain import Chain
    from reco.engine.run import Run


@functools.lru_cache(maxsize=1024)
def _statements(function: Callable[..., object]) -> str:
    """Without comments, docstring or layout. Byte code would differ between versions of Python."""
    try:
        definition: Any = ast.parse(source_of(function)).body[0]
        return "\n".join(map(ast.unparse, definition.body[ast.get_docstring(definition) is not None :]))
    except (SyntaxError, IndexError, AttributeError, TypeError):  # a lambda, or a function whose source was not kept
        return repr((function.__code__.co_code, function.__code__.co_consts))


def _constants(function: Callable[..., object]) -> dict[str, str]:
    named = inspect.getclosurevars(function)
    values = {**named.globals, **named.nonlocals}
    return {
        name: str(np.float32(value) if isinstance(value, float) else value)
        for name, value in sorted(values.items())
        if isinstance(value, int | float | np.number | tuple)
    }


def fingerprint(kernel: Kernel) -> str:
    """Of its code, its helpers, their constants and its tables. It is the same on any machine."""
    code = [(_statements(function), _constants(function)) for function in (kernel.function, *kernel.helpers())]
    tables = [(layout(parameter.table), parameter.access.name) for parameter in kernel.parameters]
    return hashlib.sha256(repr((code, tables, kernel.over.table_name)).encode()).hexdigest()[:16]


def configuration(chain: Chain) -> dict[str, Any]:
    fingerprints = {kernel: fingerprint(kernel) for kernel in chain.kernels}
    return {
        "options": chain.options,
        "math": chain.math,
        "settings": {name: setting.value for name, setting in chain.settings.items()},
        "kernels": {step.name: fingerprints[step.kernel] for step in chain.steps},
    }


@functools.cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("reco-lab", "numba", "numpy")} | {"python": platform.python_version()}


def placement(run: Run) -> dict[str, list[str]]:
    """For each processor that has run, where: a place and its hardware."""
    found: dict[str, dict[str, None]] = {}
    for step, place in zip(run.chain.steps, run.ran_on, strict=False):
        found.setdefault(step.processor, {})[f"{place.name} ({place.hardware})"] = None
    return {processor: list(names) for processor, names in found.items()}
