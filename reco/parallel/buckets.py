"""Sort a table's rows into buckets: count each bucket's items with atomics, scan the counts, and fill the buckets.

A bucket's items then stand in order of arrival, which depends on thread order. Whatever reads them must not mind that,
or else a fourth kernel sorts each bucket.
"""

from collections.abc import Sequence
from typing import Any

from numpy import int32

from reco.engine.errors import RecoError
from reco.engine.kernel import Kernel, Scan
from reco.engine.parameters import Signature, type_hints
from reco.engine.table import Access, Ranges, Table, column
from reco.parallel.generated import (
    Destination,
    Helper,
    KernelSource,
    only_column,
    require_helper,
    require_names,
    require_table,
)


class Cursors(Table):
    """One row for each bucket. An item finds its bucket twice: to be counted, and to take the next free row there."""

    filled = column(int32, "How many rows have taken their place here.")


class Tickets(Table):
    """One row for each item. An item finds its bucket once, and notes the count that it met there."""

    bucket = column(int32, "Its bucket, or -1 if it has none.", initial=-1)
    ticket = column(int32, "How many came to that bucket before it.")


def group_by(
    bucket_of: Helper,
    *,
    over: type[Table],
    buckets: type[Ranges],
    via: type[Tickets] | type[Cursors],
    into: Destination,
    order: Sequence[Helper] = (),
    sorted_into: Destination | None = None,
    names: Sequence[str],
) -> list[Kernel]:
    """The kernels that sort the rows of `over` into buckets: count, Scan, fill, and with `sorted_into` also sort.

    bucket_of(i, tables...): row i's bucket, or -1 to leave it out. With `-> range` it gives several buckets.
    via: the scratch table. With Tickets, `bucket_of` is called once and may write tables. With Cursors it may give a range.
    into: a table whose one column gets the rows, bucket by bucket; or a function (i, row, tables...) that stores item i.
    order: functions (i, tables...) whose values, never NaN, order a bucket. Each breaks the ties of the one before,
        and the row number i breaks the last.
    sorted_into: as `into`, but in that order. Sorting a bucket of n items takes n² comparisons, so keep buckets small.
    names: of the kernels that count, fill and, if there is one, sort.
    """
    require_helper(bucket_of)
    require_table("buckets", buckets, Ranges)
    require_table("via", via, Tickets, Cursors)
    require_names(names, *(["count", "fill", "sort"] if sorted_into else ["count", "fill"]))
    if not isinstance(order, Sequence) or (order and not sorted_into):
        raise RecoError("order is a list of functions, and needs sorted_into as well.")
    if issubclass(via, Cursors) and any(p.access is not Access.READ for p in Signature(bucket_of, 1).parameters):
        raise RecoError(f"{bucket_of.__name__} writes a table, so it may be called only once: via must be Tickets.")
    if _gives_range(bucket_of) and (issubclass(via, Tickets) or sorted_into):
        raise RecoError(f"{bucket_of.__name__} gives several buckets. That needs Cursors, and cannot be sorted.")
    count = _count(KernelSource(names[0], over, bucket_of), bucket_of, buckets, via)
    fill = _fill(KernelSource(names[1], over, bucket_of), bucket_of, buckets, via, into)
    if not sorted_into:
        return [count, Scan(buckets), fill]
    arrived: Any = into
    require_table("With sorted_into, into", arrived, Table)
    sort = _sort(KernelSource(names[2], arrived, bucket_of), bucket_of, buckets, via, arrived, order, sorted_into)
    return [count, Scan(buckets), fill, sort]


def _gives_range(bucket_of: Helper) -> bool:
    return type_hints(bucket_of).get("return") is range


def _for_each_bucket(source: KernelSource, bucket_of: Helper) -> list[str]:
    """The lines that open a block, which runs for each bucket of item i."""
    call = source.call(bucket_of, "i")
    return [f"for bucket in {call}:"] if _gives_range(bucket_of) else [f"bucket = {call}", "if bucket >= 0:"]


def _count(source: KernelSource, bucket_of: Helper, buckets: type[Ranges], via: type[Table]) -> Kernel:
    counted = f"atomic_add({source.table(buckets, Access.OUT)}.count, bucket, 1)"
    if issubclass(via, Cursors):
        body = [*_for_each_bucket(source, bucket_of), f"    {counted}"]
        return source.finish("Count each bucket's items. A sum of integers is the same in any order.", body)
    tickets = source.table(via, Access.OUT)
    body = [
        f"bucket = {source.call(bucket_of, 'i')}",
        f"{tickets}.bucket[i] = bucket",
        f"{tickets}.ticket[i] = {counted} if bucket >= 0 else 0",
    ]
    return source.finish("Count each bucket's items. Each keeps the count that it met, which depends on thread order.", body)


def _fill(source: KernelSource, bucket_of: Helper, buckets: type[Ranges], via: type[Table], into: Destination) -> Kernel:
    start = f"{source.table(buckets)}.start[bucket]"
    if issubclass(via, Cursors):
        cursors = source.table(via, Access.OUT)
        body = [*_for_each_bucket(source, bucket_of), f"    row = {start} + atomic_add({cursors}.filled, bucket, 1)"]
        docstring = "Each item takes the next free row of its bucket. Which row that is depends on thread order."
    else:
        tickets = source.table(via)
        body = [f"bucket = {tickets}.bucket[i]", "if bucket >= 0:", f"    row = {start} + {tickets}.ticket[i]"]
        docstring = "Each item takes the row of its bucket that its ticket names."
    return source.finish(docstring, [*body, f"    {source.store(into, 'i')}"])


def _sort(
    source: KernelSource,
    bucket_of: Helper,
    buckets: type[Ranges],
    via: type[Table],
    arrived: type[Table],
    order: Sequence[Helper],
    sorted_into: Destination,
) -> Kernel:
    items = f"{source.table(arrived)}.{only_column(arrived)}"
    ranges = source.table(buckets)
    bucket = source.call(bucket_of, "item") if issubclass(via, Cursors) else f"{source.table(via)}.bucket[item]"
    body = [
        f"item = {items}[i]",
        f"bucket = {bucket}",
        f"first = {ranges}.start[bucket]",
        "row = first",
        f"for k in range(first, first + {ranges}.count[bucket]):",
        f"    other = {items}[k]",
        "    if other == item:",
        "        continue",
    ]
    for key in order:
        body += [
            f"    if {source.call(key, 'other')} != {source.call(key, 'item')}:",
            f"        row += {source.call(key, 'other')} < {source.call(key, 'item')}",
            "        continue",
        ]
    body += ["    row += other < item", source.store(sorted_into, "item")]
    docstring = "Each item counts those in its bucket that come before it, and so knows its row. Arrival no longer matters."
    return source.finish(docstring, body)
