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


class Nearest(NamedTuple):
    """The nearest crossing so far."""

    layer: int  # or NO_LAYER
    arc: float
    is_sure: bool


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


def edge_margin(layer: int, track_error: float, cot: float, tan: float, layers: Layers) -> float:
    """This near to a layer's end, its depth and the track's error leave open whether the track meets a module."""
    along_per_depth = abs(cot if layers.barrel[layer] else tan)
    return EDGE_MARGIN + along_per_depth * layers.half_depth[layer] + track_error


def is_past_end(barrel: int, arc: float, rise: float, angle_error: float, helix: Helix, layers: Layers) -> bool:
    """Whether the track has left a barrel's end behind after an arc, for good. `rise` is its change of z per arc."""
    to_end = layers.high[barrel] - helix.z if rise > 0.0 else helix.z - layers.low[barrel]
    net_rise = abs(rise) - angle_error
    return net_rise > 0.0 and net_rise * arc > to_end + edge_margin(barrel, 0.0, helix.cot, 0.0, layers)


def count_layers_before(is_disk: int, across: float, geometry: Geometry) -> int:
    """How many layers of the route come before a barrel of this radius, or a disk at this z. It is a binary search."""
    layers = geometry.layers
    begin = 0
    end = len(geometry.route)
    while begin < end:
        middle = (begin + end) >> 1
        layer = geometry.route.layer[middle]
        is_same_kind = layers.barrel[layer] != is_disk
        if (is_same_kind and layers.across[layer] < across) or (is_disk and not is_same_kind):
            begin = middle + 1
        else:
            end = middle
    return begin


def next_layer(helix: Helix, direction: int, current: int, angle_error: float, geometry: Geometry) -> Crossing:
    """The nearest layer that the track may touch, other than the `current` one. Of two disks at one z, the lower layer.

    It walks along the route from where the track is: first through the barrels, and then through the disks. Each walk
    ends at a layer that lies beyond the nearest crossing so far.
    """
    layers = geometry.layers
    sign = float(direction)
    r = rk.hypot(helix.x, helix.y)
    tan = 1.0 / helix.cot
    nearest = Nearest(NO_LAYER, longest_arc(helix, direction), False)
    for is_disk in range(2):
        here = helix.z if is_disk else r
        step = -direction if is_disk and helix.cot < 0.0 else direction
        k = count_layers_before(is_disk, here, geometry) - (1 if step < 0 else 0)
        while 0 <= k < len(geometry.route) and layers.barrel[geometry.route.layer[k]] != is_disk:
            layer = int(geometry.route.layer[k])
            k += step
            gap = sign * (layers.across[layer] - here)
            arc = gap * tan if is_disk else gap  # no arc to a barrel is shorter, which spares most the exact one
            if not arc <= nearest.arc:
                break
            if layer == current or (not is_disk and is_past_end(layer, arc, sign * helix.cot, angle_error, helix, layers)):
                continue
            if not is_disk:
                arc = sign * arc_to_radius(layers.across[layer], helix)
            is_nearer = arc < nearest.arc or (arc == nearest.arc and layer < nearest.layer)
            if is_nearer and arc > LEAST_ARC:
                inside = distance_inside(layer, sign * arc, helix, geometry)
                margin = edge_margin(layer, angle_error * arc, helix.cot, tan, layers)
                if inside > -margin:
                    nearest = Nearest(layer, arc, inside > margin)

    if nearest.layer == NO_LAYER:
        return Crossing(NO_LAYER, Point(0.0, 0.0, 0.0, 0.0), False)
    return Crossing(nearest.layer, point_after(sign * nearest.arc, helix, geometry.field), nearest.is_sure)


def is_innermost(layer: int, geometry: Geometry) -> bool:
    """Whether it is the first barrel, inside which there is nothing to find."""
    return layer == geometry.route.layer[0] and geometry.layers.barrel[layer] == 1
