"""Which layer a track crosses next. An arc is a length of its path in x and y."""

from typing import NamedTuple

from reco import kernels as rk
from reco.silicon.layers import EDGE_MARGIN, Layers, Route
from reco.tracking.kalman import OUTWARDS
from reco.tracking.propagation import NEVER, FieldMap, Helix, Point, arc_to_radius, point_after

NO_LAYER = -1
LONGEST_TURN = 2.0  # rad, from one layer to the next
LEAST_ARC = 1e-2  # mm


class Geometry(rk.Group):
    layers: Layers
    route: Route
    field: FieldMap


class Crossing(NamedTuple):
    layer: int  # or NO_LAYER
    point: Point
    is_sure: bool  # the track passes well inside the layer, so that a missing hit is a hole


def longest_arc(helix: Helix, direction: int) -> float:
    """A track is not followed round a loop, nor inwards past the beam."""
    to_beam = helix.x * helix.cos + helix.y * helix.sin
    return min(LONGEST_TURN / abs(helix.curvature), NEVER if direction == OUTWARDS else to_beam)


def distance_inside(layer: int, arc: float, helix: Helix, geometry: Geometry) -> float:
    """How far from the layer's nearer end the track crosses it. It is negative if the track passes outside."""
    layers = geometry.layers
    if layers.barrel[layer]:
        along = helix.z + arc * helix.cot
    else:
        point = point_after(arc, helix, geometry.field)
        along = rk.hypot(point.x, point.y)
    return min(along - layers.low[layer], layers.high[layer] - along)


def next_layer(helix: Helix, direction: int, current: int, angle_error: float, geometry: Geometry) -> Crossing:
    """The nearest layer that the track may touch, other than the `current` one."""
    layers = geometry.layers
    sign = float(direction)
    r = rk.hypot(helix.x, helix.y)
    nearest = NO_LAYER
    nearest_arc = longest_arc(helix, direction)
    is_sure = False
    for k in range(len(geometry.route)):
        layer = int(geometry.route.layer[k])
        if layers.barrel[layer]:
            gap = sign * (layers.across[layer] - r)  # no arc is shorter, which spares most barrels the exact one
            arc = sign * arc_to_radius(layers.across[layer], helix) if 0.0 < gap < nearest_arc else NEVER
        else:
            arc = sign * (layers.across[layer] - helix.z) / helix.cot
        if layer == current or not LEAST_ARC < arc < nearest_arc:
            continue

        # Near a layer's end, its depth and the track's error leave open whether the track meets a module.
        inside = distance_inside(layer, sign * arc, helix, geometry)
        along_per_depth = abs(helix.cot) if layers.barrel[layer] else 1.0 / abs(helix.cot)
        margin = EDGE_MARGIN + along_per_depth * layers.half_depth[layer] + angle_error * arc
        if inside > -margin:
            nearest = layer
            nearest_arc = arc
            is_sure = inside > margin

    if nearest == NO_LAYER:
        return Crossing(NO_LAYER, Point(0.0, 0.0, 0.0, 0.0), False)
    return Crossing(nearest, point_after(sign * nearest_arc, helix, geometry.field), is_sure)
