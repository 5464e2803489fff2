"""Sort the hits that are still free by layer and azimuth, so that the hits near a direction are neighbours in memory.

Hits of equal azimuth keep the order of their clusters. Each also gets what the search asks of it: the slopes that its
cluster's length allows, and how crowded its surroundings are.

A sheet is one layer in one time slice, and has bins of its own. Without time slices, the sheets are the layers.
"""

from numpy import float32, int32

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add, sqrt
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.buckets import Cursors
from reco.parallel.maths import PI, TWO_PI, atan2, clamp, hypot, log, wrap_angle
from reco.pixels.clustering import Clusters
from reco.pixels.modules import Modules, U, V
from reco.pixels.sorting import Sensors
from reco.silicon.layers import PHI_BINS, ZONES, Layers, PhiGrid
from reco.tracking.hits import XX, YY, ZZ, Hits, Taken
from reco.tracking.kalman import hit_covariance

ANY_SLOPE = 1e6
TYPICAL_TURN = 0.2  # rad, between a track and the radius
LEAST_DENSITY = 1e-3  # hits per mm². An empty detector is no reason to believe three hits that fit badly.


class HitModel(Settings):
    length_tolerance = setting(0.08, "The share by which a cluster's length may differ from its track's.", limits=(0, 1e3))
    merged_width = setting(
        4, "A cluster this wide may hold several particles, so it may be too long.", "cells", limits=(0, 65536)
    )
    free_share = setting(0.3, "The share of hits that no better track explains, and that chance can use.", limits=(1e-6, 1))
    same_length_share = setting(0.25, "The share of a barrel's hits whose length suits a given track.", limits=(1e-6, 1))


class Azimuths(Table, cleared=False):
    """Each hit's azimuth and bin."""

    phi = column(float32, "The azimuth.", "rad")
    bin = column(int32, "A row of the azimuth bins, or -1 for a hit that is taken.")


class PhiBins(Ranges, rows=PhiGrid):
    """Each sheet's equal bins in azimuth, and the binned hits in each."""

    most_pairs = 1e8


class Occupancy(Table, rows=Layers):
    """How the hits spread along each sheet."""

    hits = column(int32, "How many lie in each of its equal zones.", shape=(ZONES,))


class BinCursors(Cursors, rows=PhiBins):
    """How far each bin is filled."""


class ArrivedHits(Table, rows=Total(PhiBins), cleared=False, unordered=True):
    """The hits, bin by bin. Within a bin they are in order of arrival."""

    hit = column(int32, "A row of the hits.")


class BinnedHits(Table, rows=Total(PhiBins), cleared=False):
    """The free hits, by sheet and then azimuth. Doublets and triplets refer to these rows."""

    hit = column(int32, "A row of the hits.")
    layer = column(int32, "Its layer.")
    first_sheet = column(int32, "Where its time slice's sheets begin; 0 without time slices.")
    module = column(int32, "Its module.")
    x = column(float32, "The position.", "mm")
    y = column(float32, "The position.", "mm")
    z = column(float32, "The position along the beam.", "mm")
    r = column(float32, "The distance from the z axis.", "mm")
    phi = column(float32, "The azimuth.", "rad")
    error = column(float32, "The error around the beam.", "mm")
    error_along = column(float32, "The error along the layer.", "mm")
    material = column(float32, "What a track crosses in this layer at right angles.", "radiation lengths")
    field = column(float32, "The field along z that bends a track here.", "T")
    min_slope = column(float32, "The least |dz/dr| of a track that leaves a cluster this long.")
    max_slope = column(float32, "The greatest.")
    log_density = column(float32, "The logarithm of the hits per mm² around it that chance can use.")


def phi_bin(phi: float) -> int:
    return min(max(int((phi + PI) * (float(PHI_BINS) / TWO_PI)), 0), PHI_BINS - 1)


def zone_of(hit: int, hits: Hits, layers: Layers) -> int:
    layer = hits.layer[hit]
    along = hits.z[hit] if layers.barrel[layer] else hypot(hits.x[hit], hits.y[hit])
    return int(clamp((along - layers.low[layer]) / (layers.high[layer] - layers.low[layer]), 0.0, 0.999) * float(ZONES))


def count_hit(
    i: int,
    time_slice: int,
    hits: Hits,
    taken: Taken,
    layers: Layers,
    azimuths: InOut[Azimuths],
    bins: InOut[PhiBins],
    occupancy: InOut[Occupancy],
) -> None:
    phi, sheet = atan2(hits.y[i], hits.x[i]), time_slice * len(layers) + hits.layer[i]
    azimuths.phi[i], azimuths.bin[i] = phi, -1
    if hits.layer[i] >= 0 and taken.first[i] < 0:
        azimuths.bin[i] = sheet * PHI_BINS + phi_bin(phi)
        atomic_add(bins.count, azimuths.bin[i], 1)
        atomic_add(occupancy.hits, (sheet, zone_of(i, hits, layers)), 1)


@kernel(over=Hits)
def count_bins(
    i: int, hits: Hits, taken: Taken, layers: Layers, azimuths: Out[Azimuths], bins: Out[PhiBins], occupancy: Out[Occupancy]
) -> None:
    """Find each hit's azimuth, and count the free hits in each bin."""
    count_hit(i, 0, hits, taken, layers, azimuths, bins, occupancy)


@kernel(over=Hits)
def fill_bins(i: int, azimuths: Azimuths, bins: PhiBins, cursors: Out[BinCursors], arrived: Out[ArrivedHits]) -> None:
    """Each hit takes the next free place in its bin. Which place that is depends on thread order."""
    if azimuths.bin[i] >= 0:
        arrived.hit[bins.start[azimuths.bin[i]] + atomic_add(cursors.filled, azimuths.bin[i], 1)] = i


def sheet_of(hit: int, azimuths: Azimuths) -> int:
    return azimuths.bin[hit] // PHI_BINS


def slope_range(hit: int, clusters: Clusters, modules: Modules, sensors: Sensors, model: HitModel) -> tuple[float, float]:
    """In a barrel, a track of slope dz/dr runs for slope × thickness inside the sensor. That is the cluster's length."""
    m = clusters.module[hit]
    along, across = (V, U) if abs(modules.axes[m, V, 2]) > abs(modules.axes[m, U, 2]) else (U, V)
    if abs(modules.axes[m, along, 2]) < 0.99:
        return 0.0, ANY_SLOPE
    low, high = clusters.low[hit, along], clusters.high[hit, along]
    per_cell = modules.pitch[m, along] / modules.thickness[m]
    merged = clusters.high[hit, across] - clusters.low[hit, across] + 1 >= model.merged_width
    cut_off = low == 0 or high + 1 == (sensors.channels1[m] if along == V else sensors.channels0[m])
    least = 0.0 if merged else float(high - low - 1) * per_cell / (1.0 + model.length_tolerance)
    return least, ANY_SLOPE if cut_off else float(high - low + 1) * per_cell * (1.0 + model.length_tolerance)


def errors_in_layer(hit: int, r: float, hits: Hits, layers: Layers) -> tuple[float, float]:
    """Around the beam and along the layer. On a disk a track crosses strips at an angle, which mixes the two."""
    c, sin, cos = hits.covariance, hits.y[hit] / max(r, 1e-3), hits.x[hit] / max(r, 1e-3)
    around = max(hit_covariance(hits, hit, sin, cos, 0.0)[0], 0.0)
    along = max(c[hit, XX] + c[hit, YY] + c[hit, ZZ] - around, 0.0)
    return sqrt(around + (0.0 if layers.barrel[hits.layer[hit]] else TYPICAL_TURN * TYPICAL_TURN * along)), sqrt(along)


@kernel(over=ArrivedHits)
def sort_bins(
    i: int,
    arrived: ArrivedHits,
    azimuths: Azimuths,
    bins: PhiBins,
    hits: Hits,
    clusters: Clusters,
    modules: Modules,
    sensors: Sensors,
    layers: Layers,
    occupancy: Occupancy,
    model: HitModel,
    binned: Out[BinnedHits],
) -> None:
    """Each hit counts those in its bin that come before it, and so knows its row. Arrival no longer matters."""
    hit = arrived.hit[i]
    phi, layer, r = azimuths.phi[hit], hits.layer[hit], hypot(hits.x[hit], hits.y[hit])
    sheet = sheet_of(hit, azimuths)
    row = first = bins.start[azimuths.bin[hit]]
    for j in range(first, first + bins.count[azimuths.bin[hit]]):
        other = arrived.hit[j]
        row += azimuths.phi[other] < phi or (azimuths.phi[other] == phi and other < hit)
    binned.hit[row], binned.layer[row], binned.module[row] = hit, layer, clusters.module[hit]
    binned.x[row], binned.y[row], binned.z[row] = hits.x[hit], hits.y[hit], hits.z[hit]
    binned.r[row], binned.phi[row], binned.first_sheet[row] = r, phi, sheet - layer
    binned.error[row], binned.error_along[row] = errors_in_layer(hit, r, hits, layers)
    binned.material[row], binned.field[row] = hits.material[hit] + hits.support[hit], modules.bending[clusters.module[hit]]
    binned.min_slope[row], binned.max_slope[row] = slope_range(hit, clusters, modules, sensors, model)
    zone_area = TWO_PI * max(r, 1.0) * (layers.high[layer] - layers.low[layer]) / float(ZONES)
    density = max(float(occupancy.hits[sheet, zone_of(hit, hits, layers)]) / zone_area, LEAST_DENSITY)
    length_tells = layers.barrel[layer] and not layers.strips[layer]
    binned.log_density[row] = log(density * model.free_share * (model.same_length_share if length_tells else 1.0))


def phi_window(sheet: int, phi: float, reach: float, bins: PhiBins) -> tuple[range, range]:
    """The binned hits of a sheet that may lie within `reach` of `phi`: two stretches, since a window can pass ±pi."""
    reach = clamp(reach, 0.0, 3.0)
    first, last = sheet * PHI_BINS, (sheet + 1) * PHI_BINS - 1
    low, high = first + phi_bin(wrap_angle(phi - reach)), first + phi_bin(wrap_angle(phi + reach))
    end = bins.start[high] + bins.count[high]
    if low <= high:
        return range(bins.start[low], end), range(end, end)
    return range(bins.start[low], bins.start[last] + bins.count[last]), range(bins.start[first], end)


BINNING = Processor("binning", [count_bins, Scan(PhiBins), fill_bins, sort_bins], __doc__)
