"""Read a kernel's signature: which tables it takes, whether it reads or writes them, and which come in groups.

A group is a named tuple of tables. The rest of the engine sees only the flat list of tables.
The groups are put together again just before the kernel's function is called.
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple

from reco.engine.errors import RecoError
from reco.engine.table import Access, Settings, Table


class Parameter(NamedTuple):
    """One table that a kernel takes. A group's member has a name such as `geometry.layers`."""

    name: str
    table: type[Table]
    access: Access


class Binding(NamedTuple):
    """What one name in a signature stands for: a table, by its position among the parameters, or a group."""

    name: str
    position: int = -1
    group: Any = None
    members: tuple[Any, ...] = ()  # the bindings of a group's members

    def bind(self, tables: Sequence[Any], make_group: Callable[[Any, list[Any]], Any]) -> Any:
        if not self.group:
            return tables[self.position]
        return make_group(self.group, [member.bind(tables, make_group) for member in self.members])

    def walk(self) -> Iterator[Binding]:
        """This binding and all within it."""
        yield self
        for member in self.members:
            yield from member.walk()


def is_table(candidate: object) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, Table)


def is_group(candidate: object) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, tuple) and bool(getattr(candidate, "_fields", ()))


def type_hints(definition: Any) -> dict[str, Any]:
    """The annotations of a function or a group."""
    try:
        return typing.get_type_hints(definition, include_extras=True)
    except NameError as error:
        raise RecoError(f"The signature of {definition.__name__} names a table that is not defined: {error}.") from error


def split_hint(hint: Any) -> tuple[Any, Access | None]:
    """`Out[Hits]` gives Hits and Access.OUT. A bare `Hits` gives Hits and None."""
    if typing.get_origin(hint) is Annotated:
        return typing.get_args(hint)[:2]
    return hint, None


class Signature:
    """The flat `parameters` of a function, and one of `bindings` for each argument after the `leading` numbers."""

    def __init__(self, function: Callable[..., Any], leading: int) -> None:
        self._kernel_name = function.__name__
        self.parameters: list[Parameter] = []
        hints = type_hints(function)
        names = list(inspect.signature(function).parameters)
        first, _ = split_hint(hints.get(names[0]) if names else None)
        if leading and (is_table(first) or is_group(first)):
            raise RecoError(f"The first argument of {function.__name__} must be the thread's row, as in (i: int, ...).")
        self.bindings = [self._binding(name, hints.get(name), Access.READ) for name in names[leading:]]
        self._refuse_repeats()

    def _binding(self, path: str, hint: Any, group_access: Access) -> Binding:
        """`Out[...]` or `InOut[...]` around a group applies to each member that is a plain table."""
        name = path.rpartition(".")[2]
        kind, access = split_hint(hint)
        if is_group(kind):
            hints = type_hints(kind)
            members = [self._binding(f"{path}.{field}", hints.get(field), access or group_access) for field in kind._fields]
            return Binding(name, group=kind, members=tuple(members))
        if not is_table(kind):
            raise RecoError(
                f"The argument {path} of {self._kernel_name} must be annotated with its table: "
                "SomeTable, Out[SomeTable] or InOut[SomeTable], or with a group of tables."
            )
        if not issubclass(kind, Settings):
            return Binding(name, self._position(Parameter(path, kind, access or group_access)))
        if access:
            raise RecoError(f"{self._kernel_name} cannot write to the settings {path}.")
        return Binding(name, self._position(Parameter(path, kind, Access.READ)))

    def _position(self, new: Parameter) -> int:
        """Groups may overlap. A table that they use in the same way is passed once."""
        for position, known in enumerate(self.parameters):
            in_a_group = "." in known.name or "." in new.name
            if in_a_group and known.table is new.table and known.access is new.access:
                return position
        self.parameters.append(new)
        return len(self.parameters) - 1

    def _refuse_repeats(self) -> None:
        for parameter in self.parameters:
            uses = [other for other in self.parameters if other.table is parameter.table]
            if len(uses) > 1 and sorted(use.access.name for use in uses) != ["OUT", "READ"]:
                raise RecoError(
                    f"{self._kernel_name} names {parameter.table.__name__} twice, as {uses[0].name} and {uses[1].name}. "
                    "That is only possible as one table to read and one Out[...] to replace it."
                )
