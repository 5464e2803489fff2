"""Predict each cluster of a track from those before it.

Encoder and decoder must make the very same predictions, and so must every later release. That is why this is a small Kalman
filter of its own, and not that of `reco.tracking`: any change to its arithmetic needs a new version of the file format.
It never fails. A poor prediction only costs bits, since residuals wrap round within their column's range.

It is two independent filters: a circle in the sector's x and y, and a straight line in time against the arc.
"""

from typing import NamedTuple

from numpy import float32

from reco import kernels as rk
from reco.tpc.detector import Chamber, Geometry
from reco.tpc.packing import POSITION_STEPS

# The circle's state: y in the sector, the sine of the direction, and the curvature.
# The line's: the time since the last cluster, and the rate at which that grows along the arc.
Y, SIN, CURVATURE, TIME, RATE = range(5)
YY, YS, YC, SS, SC, CC, TT, TR, RR = range(5, 14)  # their covariances, by initials
X = 14  # where in the sector the state is
STATE_SIZE = 15

CURVATURE_PER_TESLA = -0.299792458e-3  # 1/mm for each 1/GeV
Y_VARIANCE = 1.0  # mm², of a cluster
TIME_VARIANCE = 500.0  # packed steps squared, of a cluster
LARGEST_SIN = 0.97


class Position(NamedTuple):
    """Where a cluster is, with its pad and time in packed steps."""

    pad_row: int
    pad: int
    time: int


def packed_q_over_pt(q_over_pt: float) -> int:
    """In one signed byte, on a scale of square roots."""
    steps = min(int(rk.sqrt(128.0 * abs(q_over_pt)) + 0.5), 127)
    return -steps if q_over_pt < 0.0 else steps


def start_trail(packed: int, chamber: Chamber, state: rk.Array[float32]) -> Position:
    """Take the curvature from a packed q/pT. Return the position that stands before a trail's first cluster."""
    state[CURVATURE] = CURVATURE_PER_TESLA * chamber.field[0] * float(packed * abs(packed)) * (1 / 128)
    return Position(-1, 0, 0)


def pad_scale(pad_row: int, geometry: Geometry) -> tuple[float, float]:
    """The packed pad at y = 0, and the packed steps for each mm."""
    chamber, pad_rows = geometry
    side = 1.0 if pad_row < chamber.sectors[0] * chamber.rows[0] else -1.0
    middle = 0.5 * float((pad_rows.pads[pad_row] - 1) * POSITION_STEPS)
    steps_per_mm = side * float(POSITION_STEPS) / pad_rows.pad_width[pad_row]
    return middle, steps_per_mm


def y_of(cluster: Position, geometry: Geometry) -> float:
    middle, steps_per_mm = pad_scale(cluster.pad_row, geometry)
    return (float(cluster.pad) - middle) / steps_per_mm


def start_leg(cluster: Position, curvature: float, geometry: Geometry, state: rk.Array[float32]) -> None:
    """Start the filter on a cluster, as if the track came from the beam."""
    for k in range(STATE_SIZE):
        state[k] = 0.0
    state[X] = geometry.pad_rows.x[cluster.pad_row]
    state[Y] = y_of(cluster, geometry)
    state[SIN] = rk.clamp(state[Y] / state[X] + 0.5 * curvature * state[X], -0.6, 0.6)
    state[CURVATURE] = curvature
    state[YY] = Y_VARIANCE
    state[SS] = 0.3
    state[CC] = rk.square(0.2 * curvature) + 1e-9
    state[TT] = TIME_VARIANCE
    state[RR] = 150.0


def rotate_frame(sectors: int, chamber: Chamber, state: rk.Array[float32]) -> None:
    """Express the state in the frame of the sector that lies a given number of sectors further on."""
    sin, cos = rk.sin_cos(rk.TWO_PI * float(sectors) / float(chamber.sectors[0]))
    track_cos = rk.sqrt(1.0 - rk.square(state[SIN]))
    state[X], state[Y] = state[X] * cos + state[Y] * sin, state[Y] * cos - state[X] * sin
    state[SIN] = rk.clamp(state[SIN] * cos - track_cos * sin, -LARGEST_SIN, LARGEST_SIN)


def propagate_to_x(x: float, state: rk.Array[float32]) -> None:
    dx = x - state[X]
    new_sin = rk.clamp(state[SIN] + state[CURVATURE] * dx, -LARGEST_SIN, LARGEST_SIN)
    mean_sin = 0.5 * (state[SIN] + new_sin)
    mean_cos = 0.5 * (rk.sqrt(1.0 - rk.square(state[SIN])) + rk.sqrt(1.0 - rk.square(new_sin)))
    arc = dx / mean_cos
    state[X] = x
    state[Y] += arc * mean_sin
    state[SIN] = new_sin
    state[TIME] += arc * state[RATE]

    # The covariance C becomes J C Jᵀ, with the step's Jacobian J, and grows by the scattering.
    y_per_sin = arc / rk.square(mean_cos)
    y_per_curvature = 0.5 * y_per_sin * dx
    scattering = abs(arc) * (0.05 * rk.square(state[CURVATURE]) + 1e-9)
    ys = state[YS] + y_per_sin * state[SS] + y_per_curvature * state[SC]
    yc = state[YC] + y_per_sin * state[SC] + y_per_curvature * state[CC]
    state[YY] += y_per_sin * (state[YS] + ys) + y_per_curvature * (state[YC] + yc)
    state[YS] = ys + dx * yc
    state[YC] = yc
    state[SS] += dx * (2.0 * state[SC] + dx * state[CC]) + scattering
    state[SC] += dx * state[CC]
    state[TT] += arc * (2.0 * state[TR] + arc * state[RR])
    state[TR] += arc * state[RR]
    state[RR] += 300.0 * scattering


def update_circle(y: float, state: rk.Array[float32]) -> None:
    """The Kalman update with a cluster's y."""
    residual = y - state[Y]
    weight = 1.0 / (state[YY] + Y_VARIANCE)
    gain_y = state[YY] * weight
    gain_sin = state[YS] * weight
    gain_curvature = state[YC] * weight
    state[Y] += gain_y * residual
    state[SIN] = rk.clamp(state[SIN] + gain_sin * residual, -LARGEST_SIN, LARGEST_SIN)
    state[CURVATURE] += gain_curvature * residual
    state[SS] -= gain_sin * state[YS]
    state[SC] -= gain_sin * state[YC]
    state[CC] -= gain_curvature * state[YC]
    state[YY] = gain_y * Y_VARIANCE
    state[YS] = gain_sin * Y_VARIANCE
    state[YC] = gain_curvature * Y_VARIANCE


def update_line(time_step: int, state: rk.Array[float32]) -> None:
    """The Kalman update with a cluster's time since the last one. Afterwards the state's time counts from this cluster."""
    residual = float(time_step) - state[TIME]
    weight = 1.0 / (state[TT] + TIME_VARIANCE)
    gain_time = state[TT] * weight
    gain_rate = state[TR] * weight
    state[TIME] = (gain_time - 1.0) * residual
    state[RATE] += gain_rate * residual
    state[RR] -= gain_rate * state[TR]
    state[TT] = gain_time * TIME_VARIANCE
    state[TR] = gain_rate * TIME_VARIANCE


def continues_leg(last: Position, pad_row: int, chamber: Chamber) -> bool:
    """Whether a pad row lies further out than the last cluster, on the same side. If not, a new leg begins there."""
    rows_on_a_side = chamber.sectors[0] * chamber.rows[0]
    is_same_side = (last.pad_row < rows_on_a_side) == (pad_row < rows_on_a_side)
    return last.pad_row >= 0 and is_same_side and pad_row % chamber.rows[0] > last.pad_row % chamber.rows[0]


def predict(last: Position, pad_row: int, geometry: Geometry, state: rk.Array[float32]) -> Position:
    """Propagate the state to a pad row, and return where the next cluster is expected there."""
    chamber = geometry.chamber
    if not continues_leg(last, pad_row, chamber):
        return Position(pad_row, last.pad, last.time)
    sectors_on = pad_row // chamber.rows[0] - last.pad_row // chamber.rows[0]
    if sectors_on != 0:
        rotate_frame(sectors_on, chamber, state)
    propagate_to_x(geometry.pad_rows.x[pad_row], state)
    middle, steps_per_mm = pad_scale(pad_row, geometry)
    pad = int(rk.clamp(middle + state[Y] * steps_per_mm + 0.5, 0.0, 2.0 * middle))
    time_step = int(rk.clamp(state[TIME], -1e6, 1e6))
    return Position(pad_row, pad, last.time + time_step)


def update(last: Position, cluster: Position, geometry: Geometry, state: rk.Array[float32]) -> None:
    """After `predict`, correct the state with where the cluster really is."""
    if continues_leg(last, cluster.pad_row, geometry.chamber):
        update_circle(y_of(cluster, geometry), state)
        update_line(cluster.time - last.time, state)
    else:
        # A looper's next leg is listed from the inside out too, so it seems to curve the other way.
        curvature = state[CURVATURE] if last.pad_row < 0 else -state[CURVATURE]
        start_leg(cluster, curvature, geometry, state)


def pad_step(last_pad: int, pad: int, width: int) -> int:
    """From one stray's packed pad to the next, the shorter way round a row so wide. A pad beyond the row stands for itself."""
    half = width // 2
    if pad >= width:
        return pad - half
    return (pad - last_pad + half) % width - half


def pad_after(last_pad: int, step: int, width: int) -> int:
    """The inverse of `pad_step`, for a step that was stored in 16 bits."""
    half = width // 2
    shifted = (step + half) & 0xFFFF
    if shifted >= width:
        return shifted
    return (last_pad + shifted - half) % width
