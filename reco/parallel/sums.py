"""Sums of floats that have the same bits in every place.

Floating-point addition rounds, so a sum depends on the order of its terms. Atomics would add them in order of arrival.
Here the row numbers alone decide the order.
"""

from collections.abc import Sequence

from reco.engine.errors import RecoError
from reco.engine.kernel import Kernel
from reco.engine.table import Access, Ranges, Table
from reco.parallel.generated import Helper, KernelSource, require_names, require_table


def sum_ranges(term_of: Helper, *, over: type[Ranges], into: type[Table], name: str) -> Kernel:
    """The kernel that adds up `term_of(k, tables...)` over the rows k of each range, from the first to the last.

    into: one row for each range. If it has several columns, `term_of` gives a tuple with a term for each.
    """
    require_table("over", over, Ranges)
    require_table("into", into, Table)
    source = KernelSource(name, over, term_of)
    ranges = source.table(over)
    rows = f"range({ranges}.start[i], {ranges}.start[i] + {ranges}.count[i])"
    body = _summing(source, into, rows, term_of)
    return source.finish("One thread adds up the terms of each range, from the first to the last.", body)


def sum_rows(term_of: Helper, *, over: type[Table], via: type[Table], into: type[Table], names: Sequence[str]) -> list[Kernel]:
    """The two kernels that add up `term_of(k, tables...)` over all rows k of `over`.

    into: a table of one row. If it has several columns, `term_of` gives a tuple with a term for each.
    via: the partial sums, with the same columns and a fixed number of rows, such as 1024. That number is part of the result.
    names: of the kernels that make the partial sums and add them up.
    """
    for argument, table in (("over", over), ("via", via), ("into", into)):
        require_table(argument, table, Table)
    require_names(names, "make the partial sums", "add them up")
    has_rows = isinstance(via.table_rows, int) and via.table_rows >= 1
    if into.table_rows != 1 or not has_rows or list(via.table_columns) != list(into.table_columns):
        raise RecoError(f"{into.__name__} needs rows=1, and {via.__name__} the same columns and a fixed number of rows.")

    source = KernelSource(names[0], via, term_of)
    rows = f"range(i, len({source.table(over)}), len({source.table(via, Access.OUT)}))"
    body = _summing(source, via, rows, term_of)
    partial = source.finish("Of n threads, thread i adds up the rows i, i + n, i + 2n and so on.", body)

    source = KernelSource(names[1], into, term_of)
    partial_sums = source.table(via)
    sums = source.table(into, Access.OUT)
    body = [f"{sums}.{column}[i] = 0" for column in into.table_columns]
    body += [f"for k in range(len({partial_sums})):"]
    body += [f"    {sums}.{column}[i] += {partial_sums}.{column}[k]" for column in into.table_columns]
    return [partial, source.finish("One thread adds up the partial sums, from the first to the last.", body)]


def _summing(source: KernelSource, into: type[Table], rows: str, term_of: Helper) -> list[str]:
    """The lines that add the terms of those rows into row i."""
    sums = source.table(into, Access.OUT)
    columns = list(into.table_columns)
    terms = ["term"] if len(columns) == 1 else [f"term[{position}]" for position in range(len(columns))]
    return [
        *(f"{sums}.{column}[i] = 0" for column in columns),
        f"for k in {rows}:",
        f"    term = {source.call(term_of, 'k')}",
        *(f"    {sums}.{column}[i] += {term}" for column, term in zip(columns, terms, strict=True)),
    ]
