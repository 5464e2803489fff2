"""Clustering on your own NumPy, CuPy or Awkward arrays. It runs the chain's own kernels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from reco.engine.chain import Chain
from reco.engine.errors import RecoError
from reco.engine.event import Event, typed_columns
from reco.engine.places import Placement
from reco.engine.user_arrays import flat_numbers, like_input
from reco.pixels.checks import first_bad_cell
from reco.pixels.clustering import CLUSTERING, CellClusters, Clusters
from reco.pixels.sorting import MOST_MODULES, SORTING, Cells, Sensors


class Clustered(NamedTuple):
    labels: Any  # each cell's cluster, in the order of the input
    clusters: Any


def cluster(
    ch0: Any,
    ch1: Any,
    charge: Any = 1.0,
    module: Any = 0,
    *,
    time: Any = 0,
    reach: tuple[int, ...] = (1, 1),
    min_charge: float = 0.0,
    on: Placement = "auto",
) -> Clustered:
    """Join cells whose channels, from 0 to 65,535, differ by at most `reach`. Modules may be numbered in any way.

    time: each cell's frame, from 0 to 65,535. A third number in `reach` says by how much they may differ; by default 0.
    Of several cells at one address and time, the largest charge counts. Clusters below `min_charge` get the label -1.
    """
    first = flat_numbers("ch0", ch0)
    rows = len(first)
    modules, module_rows = np.unique(flat_numbers("module", module, rows), return_inverse=True)
    if len(modules) > MOST_MODULES:
        raise RecoError(f"There are {len(modules):,} different modules, and the limit is {MOST_MODULES:,}. Split the input.")
    given = {
        "module": module_rows,
        "ch0": first,
        "ch1": flat_numbers("ch1", ch1, rows),
        "charge": flat_numbers("charge", charge, rows),
    }
    cells = typed_columns(Cells, given | {"time": flat_numbers("time", time, rows)})
    channels = np.ones((len(modules), 2), int)
    np.maximum.at(channels, module_rows, np.stack([cells["ch0"], cells["ch1"]], axis=1).astype(int) + 1)
    if bad := first_bad_cell(cells, channels):
        raise RecoError("{}, row {}: {}.".format(*bad))
    if np.shape(reach) not in ((2,), (3,)):
        raise RecoError(f"reach is two or three whole numbers, such as (1, 1), not {reach!r}.")
    sensors = {"channels0": channels[:, 0], "channels1": channels[:, 1], "masked": np.zeros(len(modules), int)}
    settings = {
        f"clustering.{name}": value
        for name, value in zip(("min_charge", "reach0", "reach1", "reach_time"), (min_charge, *reach), strict=False)
    }
    chain = Chain([SORTING, CLUSTERING], inputs=[Cells, Sensors], products=[Clusters, CellClusters], settings=settings)
    run = chain.start(Event({Cells: cells, Sensors: sensors}), on).finish()
    clusters = run[Clusters]
    clusters["module"] = modules[run.columns(Clusters)["module"]]
    return Clustered(like_input(run.columns(CellClusters)["cluster"], ch0), clusters)
