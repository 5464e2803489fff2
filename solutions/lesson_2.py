"""Solutions to lesson 2, One source, two machines."""

from reco import kernels as rk
from reco.course.tables import Forward, LayerCounts, Places, Radii
from reco.tables import Hits


@rk.kernel(over=Hits)
def hit_radius(i: int, hits: Hits, radii: rk.Out[Radii]) -> None:
    radii.r[i] = rk.sqrt(hits.x[i] * hits.x[i] + hits.y[i] * hits.y[i])


@rk.kernel(over=Hits)
def count_per_layer(i: int, hits: Hits, counts: rk.Out[LayerCounts]) -> None:
    rk.atomic_add(counts.hits, hits.layer[i], 1)


@rk.kernel(over=Hits)
def list_forward_hits(i: int, places: Places, forward: rk.Out[Forward]) -> None:
    if places.count[i]:  # the other hits have a start too, but it belongs to the next hit that counts
        forward.hit[places.start[i]] = i
