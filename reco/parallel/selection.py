"""Keep some of a table's rows, in their order: mark them, scan the marks, and copy. This is also called stream compaction."""

from collections.abc import Sequence

from reco.engine.kernel import Kernel, Scan
from reco.engine.table import Access, Ranges, Table
from reco.parallel.generated import Destination, Helper, KernelSource, require_names, require_table


def select(keeps: Helper, *, over: type[Table], via: type[Ranges], into: Destination, names: Sequence[str]) -> list[Kernel]:
    """The kernels that keep the rows of `over` for which `keeps(i, tables...)` is true: mark, Scan and copy.

    via: one row for each of `over`. Afterwards its count is 1 for a row that is kept, and its start is the new row.
    into: a table of `Total(via)` rows, whose one column gets the kept rows; or a function (i, row, tables...) that stores one.
    names: of the kernels that mark and copy.
    """
    require_table("via", via, Ranges)
    require_names(names, "mark", "copy")

    source = KernelSource(names[0], over, keeps)
    marks = source.table(via, Access.OUT)
    body = [f"{marks}.count[i] = 1 if {source.call(keeps, 'i')} else 0"]
    mark = source.finish("Mark the rows to keep. The scan of the marks then gives each its new row.", body)

    source = KernelSource(names[1], over, keeps)
    marks = source.table(via)
    body = [f"if {marks}.count[i]:", f"    row = {marks}.start[i]", f"    {source.store(into, 'i')}"]
    copy = source.finish("Each row that is kept goes to its new row. Their order stays the same.", body)
    return [mark, Scan(via), copy]
