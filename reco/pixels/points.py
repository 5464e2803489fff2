"""Start from points in space that were clustered elsewhere. Each becomes a hit, and a cluster without cells."""

from numpy import float32, int32

from reco import kernels as rk
from reco.pixels.clustering import Clusters
from reco.pixels.hits import UNIFORM_ERROR, Surroundings, describe_hit
from reco.pixels.modules import U, V
from reco.pixels.sorting import Sensors
from reco.tracking.hits import Hits, Taken


class Points(rk.Table):
    """The input of an event without cells. The event sorts its rows by all these columns in turn."""

    module = rk.column(int32, "The point's module: a row of the detector's tables.")
    x = rk.column(float32, "The position.", "mm")
    y = rk.column(float32, "The position.", "mm")
    z = rk.column(float32, "The position along the beam.", "mm")
    error_u = rk.column(float32, "Its error along the module's u axis, or 0 if the input has none.", "mm")
    error_v = rk.column(float32, "The same along v.", "mm")


class PointErrors(rk.Settings):
    default_error = rk.setting(UNIFORM_ERROR, "The error of a point that brings none.", "pitches", limits=(1e-3, 1e3))


class NewHits(rk.Group):
    """The tables that clustering and locating would have written."""

    clusters: Clusters
    hits: Hits
    taken: Taken


def write_empty_cluster(i: int, module: int, clusters: rk.InOut[Clusters]) -> None:
    """It lies at channel 0, like a cluster that the module's edge has cut off, so its length rules out no track."""
    clusters.module[i] = module
    clusters.size[i] = 0
    clusters.charge[i] = 0.0
    clusters.ch0[i], clusters.ch1[i] = 0.0, 0.0
    for axis in range(2):
        clusters.low[i, axis] = 0
        clusters.high[i, axis] = 0
        clusters.low_charge[i, axis] = 0.0
        clusters.high_charge[i, axis] = 0.0


@rk.kernel(over=Points)
def place_points(
    i: int, points: Points, around: Surroundings, sensors: Sensors, errors: PointErrors, new: rk.Out[NewHits]
) -> None:
    """Give a point its errors, and what a track meets on its module. On a masked module it belongs to no layer."""
    hits = new.hits
    module = points.module[i]
    error_u = points.error_u[i] if points.error_u[i] > 0.0 else errors.default_error * around.modules.pitch[module, U]
    error_v = points.error_v[i] if points.error_v[i] > 0.0 else errors.default_error * around.modules.pitch[module, V]
    write_empty_cluster(i, module, new.clusters)
    hits.x[i], hits.y[i], hits.z[i] = points.x[i], points.y[i], points.z[i]
    describe_hit(i, module, rk.square(error_u), rk.square(error_v), around, hits)
    if sensors.masked[module]:
        hits.layer[i] = -1


POINTS = rk.Processor("hits", [place_points], __doc__)
