"""Scopes let one chain use the same kernels and tables several times, as for several detectors.

In the scope `tpc`, a kernel that names the table `hits` is handed `tpc_hits`. Its source and its compiled code stay the same.
"""

from __future__ import annotations

import copy
import functools
import pkgutil
from dataclasses import dataclass
from typing import Any

from reco.engine.table import ListOf, Settings, Table, lists_of


@dataclass(frozen=True)
class Scope:
    """packages: those whose tables it has its own copies of. All others are common to the whole chain."""

    name: str = ""
    packages: tuple[str, ...] = ()

    def named(self, name: str) -> str:
        return f"{self.name}_{name}" if self.name else name

    def table(self, table: type[Table]) -> Any:
        """A kernel outside the scope names this in its signature, to reach the scope's copy."""
        is_own = table.__module__.startswith(self.packages) and not issubclass(table, Settings)
        return _copy_of(self.name, table) if is_own else table


NO_SCOPE = Scope()


@functools.cache
def _copy_of(scope: str, table: type[Table]) -> type[Table]:
    body: dict[str, Any] = {name: copy.copy(column) for name, column in table.table_columns.items()}
    for name, lists in lists_of(table).items():
        body[name] = ListOf(getattr(_copy_of(scope, lists.items.table), lists.items.name), lists.first, lists.count)
    address = "/".join([scope, *table.__module__.split("."), table.__name__])
    body |= {"__module__": __name__, "__qualname__": address, "__doc__": table.__doc__, "table_origin": (scope, table)}
    rules = {"rows": table.table_rows, "cleared": table.table_cleared, "unordered": table.table_unordered}
    return type(scope.capitalize() + table.__name__, (table,), body, **rules)


def __getattr__(address: str) -> type[Table]:
    """Pickle looks a class up by its module and name, as when a chain goes to a Dask worker."""
    if "/" not in address:
        raise AttributeError(address)
    scope, *path = address.split("/")
    return _copy_of(scope, pkgutil.resolve_name(".".join(path)))
