"""Turn each cluster into a hit: a point in space, with its errors.

Along each axis the position comes from the cluster's two ends (head and tail). The cells in between were crossed in
full, so their charges carry only fluctuations.
"""

from reco.engine.kernel import kernel
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Settings, setting
from reco.parallel.maths import square
from reco.pixels.clustering import Clusters
from reco.pixels.modules import Modules, U, V, W
from reco.tracking.hits import Hits, Taken
from reco.tracking.propagation import FieldMap, field_at

LONG_CELL = 3.0  # in sensor thicknesses: a track seldom runs from one such cell into the next
UNIFORM_ERROR = 12**-0.5  # of a position that is equally likely anywhere in a stretch of length 1
BENT_SLOPE = 0.5  # what bending, and a collision away from the origin, may add to a track's slope


class HitErrors(Settings):
    single_error = setting(0.24, "The error along an axis where the cluster is one cell wide.", "pitches", limits=(1e-3, 1e3))
    shared_error = setting(0.17, "The error where it is wider.", "pitches", limits=(1e-3, 1e3))


def head_tail_shift(i: int, axis: int, clusters: Clusters) -> float:
    """From the cluster's middle, in cells. An end with more charge was crossed further, and pulls the position its way."""
    low, high = clusters.low_charge[i, axis], clusters.high_charge[i, axis]
    between = clusters.high[i, axis] - clusters.low[i, axis] - 1
    full = max((clusters.charge[i] - low - high) / float(between), low, high) if between > 0 else low + high
    return 0.5 * (high - low) / full if full > 0.0 else 0.0


def path_along(m: int, axis: int, modules: Modules) -> float:
    """How far a track from the origin moves along an axis while it is inside the sensor."""
    along, across = 0.0, 0.0
    for k in range(3):
        along, across = (
            along + modules.centre[m, k] * modules.axes[m, axis, k],
            across + modules.centre[m, k] * modules.axes[m, W, k],
        )
    return modules.thickness[m] * (abs(along / across) + BENT_SLOPE)


def measure_along(i: int, axis: int, clusters: Clusters, modules: Modules, errors: HitErrors) -> tuple[float, float]:
    """The position from the module's middle, and its variance."""
    m, cells = clusters.module[i], clusters.high[i, axis] - clusters.low[i, axis] + 1
    pitch = modules.pitch[m, axis]
    scale, error = pitch, errors.single_error if cells == 1 else errors.shared_error
    if pitch > LONG_CELL * modules.thickness[m] and cells <= 2:  # two such cells fire only near their border
        scale, error = pitch if cells == 1 else min(pitch, path_along(m, axis, modules)), UNIFORM_ERROR
    middle = 0.5 * float(clusters.low[i, axis] + clusters.high[i, axis] + 1) * pitch - modules.half_size[m, axis]
    return middle + scale * head_tail_shift(i, axis, clusters), square(error * scale)


def describe_hit(i: int, m: int, var_u: float, var_v: float, modules: Modules, field: FieldMap, hits: InOut[Hits]) -> None:
    """Turn a hit's errors on its module into global coordinates, and note what a track meets there."""
    axes, entry = modules.axes, 0
    for row in range(3):
        hits.normal[i, row] = axes[m, W, row]
        for other in range(row, 3):
            hits.covariance[i, entry] = var_u * axes[m, U, row] * axes[m, U, other] + var_v * axes[m, V, row] * axes[m, V, other]
            entry += 1
    hits.material[i], hits.support[i], hits.layer[i] = modules.material[m], modules.support[m], modules.layer[m]
    hits.field[i] = field_at(hits.z[i], field)


@kernel(over=Clusters)
def locate_hits(
    i: int, clusters: Clusters, modules: Modules, field: FieldMap, errors: HitErrors, hits: Out[Hits], taken: Out[Taken]
) -> None:
    """Find a cluster's position on its module, and turn it and its errors into global coordinates. Every hit starts free."""
    m, axes = clusters.module[i], modules.axes
    u, var_u = measure_along(i, U, clusters, modules, errors)
    v, var_v = measure_along(i, V, clusters, modules, errors)
    hits.x[i] = modules.centre[m, 0] + (u * axes[m, U, 0] + v * axes[m, V, 0])
    hits.y[i] = modules.centre[m, 1] + (u * axes[m, U, 1] + v * axes[m, V, 1])
    hits.z[i] = modules.centre[m, 2] + (u * axes[m, U, 2] + v * axes[m, V, 2])
    describe_hit(i, m, var_u, var_v, modules, field, hits)


HITS = Processor("hits", [locate_hits], __doc__)
