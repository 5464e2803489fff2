"""Turn each cluster into a hit: a point in space, with its errors.

Along each axis the position comes from the cluster's two ends (head and tail). The cells in between were crossed in
full, so their charges carry only fluctuations.
"""

from reco import kernels as rk
from reco.pixels.clustering import Clusters
from reco.pixels.modules import Modules, U, V, W
from reco.tracking.hits import Hits, Taken
from reco.tracking.propagation import FieldMap, field_at

LONG_CELL = 3.0  # in sensor thicknesses: a track seldom runs from one such cell into the next
UNIFORM_ERROR = 12**-0.5  # of a position that is equally likely anywhere in an interval of length 1
BENT_SLOPE = 0.5  # what bending, and a collision away from the origin, may add to a track's slope


class HitErrors(rk.Settings):
    single_error = rk.setting(0.24, "The error along an axis where the cluster is one cell wide.", "pitches", limits=(1e-3, 1e3))
    shared_error = rk.setting(0.17, "The error where it is wider.", "pitches", limits=(1e-3, 1e3))


class Surroundings(rk.Group):
    """What a track meets at a hit."""

    modules: Modules
    field: FieldMap


def head_tail_shift(i: int, axis: int, clusters: Clusters) -> float:
    """How far the hit lies from the cluster's middle, in cells. It moves towards the end with more charge."""
    head = clusters.low_charge[i, axis]
    tail = clusters.high_charge[i, axis]
    cells_between = clusters.high[i, axis] - clusters.low[i, axis] - 1
    if cells_between > 0:
        mean_between = (clusters.charge[i] - head - tail) / float(cells_between)
        full_charge = max(mean_between, head, tail)  # of a cell that is crossed in full
    else:
        full_charge = head + tail
    return 0.5 * (tail - head) / full_charge if full_charge > 0.0 else 0.0


def path_along(module: int, axis: int, modules: Modules) -> float:
    """How far a track from the origin moves along an axis while it is inside the sensor."""
    along, across = 0.0, 0.0  # the track's direction in the module's frame
    for k in range(3):
        along += modules.centre[module, k] * modules.axes[module, axis, k]
        across += modules.centre[module, k] * modules.axes[module, W, k]
    return modules.thickness[module] * (abs(along / across) + BENT_SLOPE)


def measure_along(i: int, axis: int, clusters: Clusters, modules: Modules, errors: HitErrors) -> tuple[float, float]:
    """The position from the module's middle, and its variance."""
    module = clusters.module[i]
    pitch = modules.pitch[module, axis]
    width = clusters.high[i, axis] - clusters.low[i, axis] + 1  # in cells
    scale = pitch  # the length in which the shift and the error are counted
    error = errors.single_error if width == 1 else errors.shared_error
    if pitch > LONG_CELL * modules.thickness[module] and width <= 2:
        error = UNIFORM_ERROR
        if width != 1:  # two long cells fire only if the track passes near their border
            scale = min(pitch, path_along(module, axis, modules))
    middle = 0.5 * float(clusters.low[i, axis] + clusters.high[i, axis] + 1) * pitch - modules.half_size[module, axis]
    return middle + scale * head_tail_shift(i, axis, clusters), rk.square(error * scale)


def describe_hit(i: int, module: int, var_u: float, var_v: float, around: Surroundings, hits: rk.InOut[Hits]) -> None:
    """Turn a hit's errors on its module into global coordinates, and note what a track meets there."""
    modules = around.modules
    entry = 0  # of the covariance's upper triangle
    for row in range(3):
        hits.normal[i, row] = modules.axes[module, W, row]
        for column in range(row, 3):
            from_u = var_u * modules.axes[module, U, row] * modules.axes[module, U, column]
            from_v = var_v * modules.axes[module, V, row] * modules.axes[module, V, column]
            hits.covariance[i, entry] = from_u + from_v
            entry += 1
    hits.material[i] = modules.material[module]
    hits.support[i] = modules.support[module]
    hits.layer[i] = modules.layer[module]
    hits.field[i] = field_at(hits.z[i], around.field)


def global_coordinate(k: int, module: int, u: float, v: float, modules: Modules) -> float:
    """The x, y or z of a point on a module, for k = 0, 1 or 2."""
    return modules.centre[module, k] + (u * modules.axes[module, U, k] + v * modules.axes[module, V, k])


@rk.kernel(over=Clusters)
def locate_hits(
    i: int, clusters: Clusters, around: Surroundings, errors: HitErrors, hits: rk.Out[Hits], taken: rk.Out[Taken]
) -> None:
    """Find a cluster's position on its module, and turn it and its errors into global coordinates. Every hit starts free."""
    modules = around.modules
    module = clusters.module[i]
    u, var_u = measure_along(i, U, clusters, modules, errors)
    v, var_v = measure_along(i, V, clusters, modules, errors)
    hits.x[i] = global_coordinate(0, module, u, v, modules)
    hits.y[i] = global_coordinate(1, module, u, v, modules)
    hits.z[i] = global_coordinate(2, module, u, v, modules)
    describe_hit(i, module, var_u, var_v, around, hits)


HITS = rk.Processor("hits", [locate_hits], __doc__)
