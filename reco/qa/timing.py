"""Time a chain, from cells on the host to tracks on the host."""

import time

import pandas as pd

from reco.engine.chain import Chain
from reco.engine.event import Event
from reco.engine.places import Placement

WARM_UP_RUNS = 2  # the first compiles and sizes the buffers; on a GPU the second is the graph's first launch


def event_times(chain: Chain, event: Event, on: Placement, repeats: int) -> pd.Series:
    """In ms, for `chain.run`."""
    times = []
    for _ in range(WARM_UP_RUNS + repeats):
        began = time.perf_counter()
        chain.run(event, on).columns(chain.products[0])
        times.append(1e3 * (time.perf_counter() - began))
    return pd.Series(times[WARM_UP_RUNS:], name="ms")


def kernel_times(chain: Chain, event: Event, on: Placement, repeats: int) -> pd.DataFrame:
    """The median in ms for each kernel when launched alone, which on a GPU includes waiting for it."""
    launches = pd.concat(pd.DataFrame(chain.start(event, on).finish().launches) for _ in range(repeats))
    table = launches.groupby("step", sort=False).agg(threads=("threads", "first"), ms=("seconds", "median"))
    return table.assign(ms=1e3 * table.ms)
