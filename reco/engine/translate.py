"""Copy a kernel and all that it calls for one compiler, and fingerprint exactly what was copied.

The copies keep their byte code, file and line numbers. Only what constants and names stand for changes:
floats become float32, and built-ins that differ between backends become our own.
"""

from __future__ import annotations

import builtins
import dis
import functools
import hashlib
import itertools
import math
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from reco.engine import primitives
from reco.engine.errors import RecoError

PORTABLE: dict[Any, Any] = {
    min: primitives.minimum,
    max: primitives.maximum,
    int: primitives.to_int,
    float: primitives.to_float,
    math.sqrt: primitives.sqrt,
}
CHECKED: dict[Any, Any] = {primitives.local: primitives.checked_local, primitives.shared: primitives.checked_shared}
ONLY_IN_PYTHON = ("print", "breakpoint")
LIBRARIES = ("builtins", "math", "numpy", "numba", "pdb")  # their functions are the compiler's business


class Target(NamedTuple):
    compiler: str  # "cpu", "checked" (cpu with bounds checks), "emulated", "cuda" or "python"
    math: str


class Translation:
    """A function's copy for one target. `wrap` decorates every copy, with a compiler for one.

    `stand_ins` replaces some helpers by functions that are called as they are, to watch a thread in Python.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        target: Target,
        wrap: Callable[[Any, str], Any] = lambda f, _: f,
        stand_ins: dict[Any, Any] | None = None,
    ) -> None:
        self._target = target
        self._wrap = wrap
        self._stand_ins = stand_ins or {}
        self._done: dict[Any, tuple[Any, str] | None] = {}
        self.looked_up: list[tuple[dict[str, Any], str, Any]] = []
        self.uses: set[Any] = set()  # the primitives and library functions that they call
        self.names: set[str] = set()  # every global and attribute that the function or a helper names
        self.function, self.fingerprint = self._function(function)

    @property
    def originals(self) -> list[Any]:
        return list(self._done)

    def is_current(self) -> bool:
        """False once a helper or constant has been redefined, as happens in notebooks."""
        return all(scope.get(name) is value for scope, name, value in self.looked_up)

    def _function(self, original: Any) -> tuple[Any, str]:
        if original in self._done:
            if (done := self._done[original]) is None:
                raise RecoError(f"{original.__name__} calls itself. Kernels cannot recurse: use a loop.")
            return done
        self._done[original] = None
        code, described = self._code(original.__code__)
        scope = {"__builtins__": builtins, "__name__": original.__module__}
        for name in sorted(set(_global_names(original.__code__))):
            if name in ONLY_IN_PYTHON and self._target.compiler != "python":
                scope[name] = primitives.ignore
            elif name in original.__globals__ or hasattr(builtins, name):
                scope[name] = self._describe(self._look_up(original.__globals__, name), name, original, described)
            else:
                raise RecoError(f"{original.__name__} uses the name {name}, which is not defined.")
        cells = zip(code.co_freevars, original.__closure__ or (), strict=True)
        closure = tuple(types.CellType(self._describe(cell.cell_contents, name, original, described)) for name, cell in cells)
        defaults = self._describe(original.__defaults__, "a default", original, described)
        fingerprint = hashlib.sha256(repr(described).encode()).hexdigest()
        copy = types.FunctionType(code, scope, original.__name__, defaults, closure)
        done = self._done[original] = self._wrap(copy, fingerprint), fingerprint
        return done

    def _look_up(self, scope: dict[str, Any], name: str) -> Any:
        self.looked_up.append((scope, name, scope.get(name)))
        return scope[name] if name in scope else getattr(builtins, name)

    def _code(self, code: types.CodeType) -> tuple[types.CodeType, list[Any]]:
        described: list[Any] = [code.co_name, code.co_code, code.co_names, code.co_varnames, code.co_argcount]
        self.names.update(code.co_names)
        constants = []
        for constant in code.co_consts:
            inner = isinstance(constant, types.CodeType)
            copy, description = self._code(constant) if inner else (_narrowed(constant), repr(constant))
            constants.append(copy)
            described.append(description)
        return code.replace(co_consts=tuple(constants)), described

    def _describe(self, value: Any, name: str, user: Any, described: list[Any]) -> Any:
        """What `value` stands for in the copy of `user`. Appends all that matters about it to `described`."""
        if isinstance(value, types.ModuleType):
            return self._module(value, user, described)
        if callable(value):
            if value in self._stand_ins:
                return self._stand_ins[value]
            value = self._substitute(value)
            home = getattr(value, "__module__", None) or "numpy"  # ufuncs name no module
            if isinstance(value, type) and issubclass(value, tuple):
                described.append((name, value.__name__, getattr(value, "_fields", ()), getattr(value, "_field_defaults", ())))
                return value
            if home == primitives.__name__ or (home.partition(".")[0] in LIBRARIES and not hasattr(value, "py_func")):
                described.append((name, home, value.__name__))
                self.uses.add(value)
                return value
            if isinstance(value := getattr(value, "py_func", value), types.FunctionType):
                copy, fingerprint = self._function(value)
                described.append((name, fingerprint))
                return copy
        elif _is_constant(value):
            described.append((name, repr(value)))
            return _narrowed(value)
        raise RecoError(
            f"{user.__name__} uses {name}, a {type(value).__name__}. A kernel can use numbers, tuples of them, "
            "named tuples and plain functions. Put other data in a table."
        )

    def _substitute(self, function: Any) -> Any:
        if self._target.compiler in ("checked", "emulated"):
            function = CHECKED.get(function, function)
        if self._target.math == "fast" and self._target.compiler != "python":
            function = getattr(function, "in_fast_math", function)
        return PORTABLE.get(function, function)

    def _module(self, module: types.ModuleType, user: Any, described: list[Any], path: tuple[str, ...] = ()) -> Any:
        """A stand-in with just the attributes that `user` names, so that they are translated too."""
        stand_in = types.ModuleType(module.__name__)
        for name in _attributes_of(user, module, path):
            value = self._look_up(vars(module), name) if name in vars(module) else getattr(module, name)
            if isinstance(value, types.ModuleType):
                setattr(stand_in, name, self._module(value, user, described, (*path, module.__name__)))
            else:
                setattr(stand_in, name, self._describe(value, f"{module.__name__}.{name}", user, described))
        return stand_in


@functools.lru_cache(maxsize=1024)
def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    nested = (_instructions(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*dis.get_instructions(code), *itertools.chain(*nested)]


def _global_names(code: types.CodeType) -> Iterator[str]:
    return (instruction.argval for instruction in _instructions(code) if instruction.opname == "LOAD_GLOBAL")


def _attributes_of(user: Any, module: types.ModuleType, path: tuple[str, ...]) -> list[str]:
    """The names that follow `module.` in a function, however the module is spelled there."""
    cells = zip(user.__code__.co_freevars, user.__closure__ or (), strict=True)
    scope = user.__globals__ | {name: cell.cell_contents for name, cell in cells}
    names, loaded = set(), None
    for instruction in _instructions(user.__code__):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            loaded = scope.get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(loaded, types.ModuleType):
            if not hasattr(loaded, instruction.argval):
                raise RecoError(f"{user.__name__} uses {loaded.__name__}.{instruction.argval}, which is not defined.")
            if loaded is module and module.__name__ not in path:
                names.add(instruction.argval)
            loaded = getattr(loaded, instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            loaded = None
    return sorted(names)


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, int | float | str | np.number | np.bool_)


def _narrowed(value: Any) -> Any:
    if isinstance(value, tuple):
        items = map(_narrowed, value)
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return np.float32(value) if type(value) is float else value
