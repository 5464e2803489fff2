"""Predict each cluster of a track from those before it.

Encoder and decoder must make the very same predictions, and so must every later release. That is why this is a small filter
of its own, and not that of `reco.tracking`: any change here needs a new version of the file format. It never fails. A poor
prediction only costs bits, since residuals wrap round within their column's range.
"""

from reco.engine.primitives import sqrt
from reco.parallel.maths import TWO_PI, clamp, sin_cos, square
from reco.tpc.detector import Chamber, PadRows
from reco.tpc.packing import POSITION_STEPS
from reco.tracking.kalman import Local

# The state: y in the sector, the sine of the direction, the curvature; the time after the last cluster's, and its slope.
Y, SIN, BEND, TIME, RATE = range(5)
YY, YS, YB, SS, SB, BB, TT, TR, RR = range(5, 14)  # the covariances of the first three, and of the last two
X, STATE_SIZE = 14, 15
BEND_PER_TESLA = -0.299792458e-3  # 1/mm for each 1/GeV
Y_VARIANCE, TIME_VARIANCE = 1.0, 500.0  # of a cluster: mm², and packed steps squared
STEEPEST = 0.97


def packed_q_over_pt(q_over_pt: float) -> int:
    """In one signed byte, on a scale of square roots."""
    steps = min(int(sqrt(128.0 * abs(q_over_pt)) + 0.5), 127)
    return -steps if q_over_pt < 0.0 else steps


def first_bend(packed: int, chamber: Chamber) -> float:
    return BEND_PER_TESLA * chamber.field[0] * float(packed * abs(packed)) * (1 / 128)


def pad_scale(pad_row: int, chamber: Chamber, pad_rows: PadRows) -> tuple[float, float]:
    """The packed pad at y = 0, and the packed steps for each mm."""
    side = 1.0 if pad_row < chamber.sectors[0] * chamber.rows[0] else -1.0
    return 0.5 * float((pad_rows.pads[pad_row] - 1) * POSITION_STEPS), side * float(POSITION_STEPS) / pad_rows.pad_width[pad_row]


def begin(pad_row: int, packed_pad: int, bend: float, chamber: Chamber, pad_rows: PadRows, state: Local) -> None:
    """On a cluster, as if the track came from the beam."""
    middle, per_mm = pad_scale(pad_row, chamber, pad_rows)
    for k in range(STATE_SIZE):
        state[k] = 0.0
    state[X], state[Y], state[BEND] = pad_rows.x[pad_row], (float(packed_pad) - middle) / per_mm, bend
    state[SIN] = clamp(state[Y] / state[X] + 0.5 * bend * state[X], -0.6, 0.6)
    state[YY], state[SS], state[BB] = Y_VARIANCE, 0.3, square(0.2 * bend) + 1e-9
    state[TT], state[RR] = TIME_VARIANCE, 150.0


def turn_frame(sectors: int, chamber: Chamber, state: Local) -> None:
    """Into the sector that lies so many further on."""
    (sin, cos), forwards = sin_cos(TWO_PI * float(sectors) / float(chamber.sectors[0])), sqrt(1.0 - square(state[SIN]))
    state[X], state[Y] = state[X] * cos + state[Y] * sin, state[Y] * cos - state[X] * sin
    state[SIN] = clamp(state[SIN] * cos - forwards * sin, -STEEPEST, STEEPEST)


def predict(pad_row: int, chamber: Chamber, pad_rows: PadRows, state: Local) -> tuple[int, int]:
    """Move to a row. It gives the packed pad there, and the packed time after the last cluster's."""
    dx = pad_rows.x[pad_row] - state[X]
    sin = clamp(state[SIN] + state[BEND] * dx, -STEEPEST, STEEPEST)
    mean_sin, mean_cos = 0.5 * (state[SIN] + sin), 0.5 * (sqrt(1.0 - square(state[SIN])) + sqrt(1.0 - square(sin)))
    arc = dx / mean_cos
    state[X], state[Y], state[SIN] = pad_rows.x[pad_row], state[Y] + arc * mean_sin, sin
    state[TIME] += arc * state[RATE]
    by_sin = arc / square(mean_cos)
    by_bend, scattering = 0.5 * by_sin * dx, abs(arc) * (0.05 * square(state[BEND]) + 1e-9)
    ys, yb = state[YS] + by_sin * state[SS] + by_bend * state[SB], state[YB] + by_sin * state[SB] + by_bend * state[BB]
    state[YY] += by_sin * (state[YS] + ys) + by_bend * (state[YB] + yb)
    state[YS], state[YB] = ys + dx * yb, yb
    state[SS] += dx * (2.0 * state[SB] + dx * state[BB]) + scattering
    state[SB] += dx * state[BB]
    state[TT] += arc * (2.0 * state[TR] + arc * state[RR])
    state[TR], state[RR] = state[TR] + arc * state[RR], state[RR] + 300.0 * scattering
    middle, per_mm = pad_scale(pad_row, chamber, pad_rows)
    return int(clamp(middle + state[Y] * per_mm + 0.5, 0.0, 2.0 * middle)), int(clamp(state[TIME], -1e6, 1e6))


def learn(pad_row: int, packed_pad: int, later: int, chamber: Chamber, pad_rows: PadRows, state: Local) -> None:
    """The Kalman update with a cluster that is so much later than the last."""
    middle, per_mm = pad_scale(pad_row, chamber, pad_rows)
    residual, weight = (float(packed_pad) - middle) / per_mm - state[Y], 1.0 / (state[YY] + Y_VARIANCE)
    gain_y, gain_sin, gain_bend = state[YY] * weight, state[YS] * weight, state[YB] * weight
    state[Y], state[BEND] = state[Y] + gain_y * residual, state[BEND] + gain_bend * residual
    state[SIN] = clamp(state[SIN] + gain_sin * residual, -STEEPEST, STEEPEST)
    state[SS], state[SB] = state[SS] - gain_sin * state[YS], state[SB] - gain_sin * state[YB]
    state[BB] -= gain_bend * state[YB]
    state[YY], state[YS], state[YB] = gain_y * Y_VARIANCE, gain_sin * Y_VARIANCE, gain_bend * Y_VARIANCE
    residual, weight = float(later) - state[TIME], 1.0 / (state[TT] + TIME_VARIANCE)
    gain_time, gain_rate = state[TT] * weight, state[TR] * weight
    state[TIME], state[RATE] = (gain_time - 1.0) * residual, state[RATE] + gain_rate * residual
    state[RR] -= gain_rate * state[TR]
    state[TT], state[TR] = gain_time * TIME_VARIANCE, gain_rate * TIME_VARIANCE


def goes_on(last_row: int, pad_row: int, chamber: Chamber) -> bool:
    """Whether a cluster lies further out on the same side. If not, it begins a leg of the opposite curvature."""
    side_rows = chamber.sectors[0] * chamber.rows[0]
    same_side = (last_row < side_rows) == (pad_row < side_rows)
    return last_row >= 0 and same_side and pad_row % chamber.rows[0] > last_row % chamber.rows[0]


def expect(last_row: int, last_pad: int, pad_row: int, chamber: Chamber, pad_rows: PadRows, state: Local) -> tuple[int, int]:
    """A cluster's packed pad, and its packed time after the last one's. A trail's first has `last_row` = -1."""
    if not goes_on(last_row, pad_row, chamber):
        return last_pad, 0
    if pad_row // chamber.rows[0] != last_row // chamber.rows[0]:
        turn_frame(pad_row // chamber.rows[0] - last_row // chamber.rows[0], chamber, state)
    return predict(pad_row, chamber, pad_rows, state)


def observe(last_row: int, pad_row: int, packed_pad: int, later: int, chamber: Chamber, pad_rows: PadRows, state: Local) -> None:
    """After `expect`, take in where the cluster really is."""
    if goes_on(last_row, pad_row, chamber):
        learn(pad_row, packed_pad, later, chamber, pad_rows, state)
    else:
        begin(pad_row, packed_pad, state[BEND] if last_row < 0 else -state[BEND], chamber, pad_rows, state)


def pad_step(last: int, pad: int, width: int) -> int:
    """From one stray's packed pad to the next, the shorter way round a row so wide. A pad beyond the row stands for itself."""
    return ((pad - last + width // 2) % width if pad < width else pad) - width // 2


def pad_after(last: int, step: int, width: int) -> int:
    shifted = step + width // 2 & 0xFFFF
    return (last + shifted - width // 2) % width if shifted < width else shifted
