"""Start from points in space that were clustered elsewhere. Each becomes a hit, and a cluster without cells."""

from numpy import float32, int32

from reco.engine.kernel import kernel
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Settings, Table, column, setting
from reco.parallel.maths import square
from reco.pixels.clustering import Clusters
from reco.pixels.hits import UNIFORM_ERROR, describe_hit
from reco.pixels.modules import Modules, U, V
from reco.pixels.sorting import Sensors
from reco.tracking.hits import Hits, Taken
from reco.tracking.propagation import FieldMap


class Points(Table):
    """The input of an event without cells. The event sorts its rows by all these columns in turn."""

    module = column(int32, "The point's module: a row of the detector's tables.")
    x = column(float32, "The position.", "mm")
    y = column(float32, "The position.", "mm")
    z = column(float32, "The position along the beam.", "mm")
    error_u = column(float32, "Its error along the module's u axis, or 0 if the input has none.", "mm")
    error_v = column(float32, "The same along v.", "mm")


class PointErrors(Settings):
    default_error = setting(UNIFORM_ERROR, "The error of a point that brings none.", "pitches", limits=(1e-3, 1e3))


def empty_cluster(i: int, module: int, clusters: InOut[Clusters]) -> None:
    """It lies at channel 0, like a cluster that the module's edge has cut off, so its length rules out no track."""
    clusters.module[i], clusters.size[i], clusters.charge[i] = module, 0, 0.0
    clusters.ch0[i], clusters.ch1[i] = 0.0, 0.0
    for axis in range(2):
        clusters.low[i, axis], clusters.high[i, axis] = 0, 0
        clusters.low_charge[i, axis], clusters.high_charge[i, axis] = 0.0, 0.0


@kernel(over=Points)
def place_points(
    i: int,
    points: Points,
    modules: Modules,
    sensors: Sensors,
    field: FieldMap,
    errors: PointErrors,
    clusters: Out[Clusters],
    hits: Out[Hits],
    taken: Out[Taken],
) -> None:
    """Give a point its errors, and what a track meets on its module. On a masked module it belongs to no layer."""
    m = points.module[i]
    error_u = points.error_u[i] if points.error_u[i] > 0.0 else errors.default_error * modules.pitch[m, U]
    error_v = points.error_v[i] if points.error_v[i] > 0.0 else errors.default_error * modules.pitch[m, V]
    empty_cluster(i, m, clusters)
    hits.x[i], hits.y[i], hits.z[i] = points.x[i], points.y[i], points.z[i]
    describe_hit(i, m, square(error_u), square(error_v), modules, field, hits)
    if sensors.masked[m]:
        hits.layer[i] = -1


POINTS = Processor("hits", [place_points], __doc__)
