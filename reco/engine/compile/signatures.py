"""Numba tries every template of an operator for each `a * b` that it meets, which is a fifth of a kernel's compile time."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types.functions import BaseFunction

_signatures: dict[tuple, Any] = {}


@contextlib.contextmanager
def remembered_signatures() -> Iterator[None]:
    """While a kernel compiles, an operator on plain numbers is resolved once. Nothing else compiles meanwhile."""

    def get_call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        is_operator = getattr(function.typing_key, "__module__", None) == "_operator"
        if keywords or not is_operator or not all(isinstance(given, types.Number | types.Boolean) for given in arguments):
            return resolve(function, context, arguments, keywords)
        if (key := (function, context, *arguments)) not in _signatures:
            _signatures[key] = resolve(function, context, arguments, keywords)
        return _signatures[key]

    with global_compiler_lock:
        resolve = BaseFunction.get_call_type
        with mock.patch.object(BaseFunction, "get_call_type", get_call_type):
            yield
