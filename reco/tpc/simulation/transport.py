"""Step each particle along its helix, from the edge of one row to the next, while it scatters and slows."""

from typing import NamedTuple

from numpy import float32, int8, int16, int32

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import Out, Ranges, Table, Total, column
from reco.parallel.maths import PI, atan2, clamp, hypot, sin_cos, square, wrap_angle
from reco.parallel.random import normals
from reco.tpc.detector import Chamber, PadRows, sector_width
from reco.tpc.simulation.particles import Keys, Particles, sinh
from reco.tracking.kalman import Local
from reco.tracking.physics import (
    CURVATURE_PER_TESLA,
    ELECTRON_MASS,
    KAON_MASS,
    LOSS_PER_RADIATION_LENGTH,
    MUON_MASS,
    PION_MASS,
    PROTON_MASS,
    SPEED_OF_LIGHT,
    bethe_bloch,
    scattering_strength,
)
from reco.tracking.propagation import Tubes

X, Y, Z, PHI, COT, MOMENTUM, PATH, TIME, STATE_SIZE = range(9)
LONGEST_STEP, LONGEST_RISE, SHORTEST_STEP = 18.0, 16.0, 0.2  # mm in x and y; in z; past a row's edge
LARGEST_TURN = 0.5  # rad in one step
LONGEST_PATH, MOST_STEPS = 15_000.0, 4000  # mm
SLOWEST = 0.1  # beta gamma; a slower particle stops
OUTER_WALL = 60.0  # mm beyond the last row's middle
GAS_LOSS = 1.8e-7  # GeV/mm, at minimum ionisation
WHOLE_GAS = 0.006  # radiation lengths: the path for which Highland's logarithm is taken


class Trails(Ranges, rows=Particles):
    """Each particle's steps above pads."""


class Exits(Table, rows=Particles, cleared=False):
    """Where each particle leaves the chamber, or stops."""

    state = column(float32, "x, y, z, phi, cot(theta), p, and the path and time since its start.", shape=(STATE_SIZE,))
    outwards = column(int8, "1 if it leaves through the outer wall.")


class Steps(Table, rows=Total(Trails), cleared=False):
    """Short stretches of a particle's path, each within one row."""

    particle = column(int32, "Whose it is.")
    pad_row = column(int16, "The row.")
    middle = column(float32, "Its middle: y in the sector's frame, and z.", "mm", shape=(2,))
    span = column(float32, "How far it goes in those two.", "mm", shape=(2,))
    ionisation = column(float32, "Its length, times the ionisation relative to the minimum.", "mm")


class Stride(NamedTuple):
    """A row of the steps; but `pad_row` is -1 where there are no pads."""

    pad_row: int
    y: float
    z: float
    dy: float
    dz: float
    ionisation: float


def mass_of(code: int) -> float:
    if code == 211 or code == 13:
        return PION_MASS if code == 211 else MUON_MASS
    return KAON_MASS if code == 321 else PROTON_MASS if code == 2212 else ELECTRON_MASS


def launch(i: int, particles: Particles, state: Local) -> None:
    state[X], state[Y], state[Z], state[PHI] = particles.vx[i], particles.vy[i], particles.vz[i], particles.phi[i]
    state[COT], state[PATH], state[TIME] = sinh(particles.eta[i]), 0.0, 0.0
    state[MOMENTUM] = particles.pt[i] * sqrt(1.0 + square(state[COT]))


def is_beyond_wall(chamber: Chamber, pad_rows: PadRows, state: Local) -> bool:
    return hypot(state[X], state[Y]) >= pad_rows.x[chamber.rows[0] - 1] + OUTER_WALL


def goes_on(i: int, step: int, particles: Particles, chamber: Chamber, pad_rows: PadRows, state: Local) -> bool:
    inside = not is_beyond_wall(chamber, pad_rows, state) and abs(state[Z]) < chamber.drift_length[0]
    return inside and state[MOMENTUM] > SLOWEST * mass_of(particles.code[i]) and state[PATH] < LONGEST_PATH and step < MOST_STEPS


def row_at(x: float, chamber: Chamber, pad_rows: PadRows) -> tuple[int, float, float]:
    """The row at a sector's x, or -1 between rows, and where that row or gap begins and ends."""
    low, high = 0, chamber.rows[0] - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if x < pad_rows.x[middle] + 0.5 * pad_rows.height[middle] else (middle + 1, high)
    begin, end = pad_rows.x[low] - 0.5 * pad_rows.height[low], pad_rows.x[low] + 0.5 * pad_rows.height[low]
    if x < begin:
        return -1, pad_rows.x[low - 1] + 0.5 * pad_rows.height[low - 1] if low else -1e6, begin
    return (low, begin, end) if x < end else (-1, end, 1e6)


def stride(
    i: int, step: int, particles: Particles, chamber: Chamber, pad_rows: PadRows, tubes: Tubes, key: int, state: Local
) -> Stride:
    """Take one step."""
    mass, p, slope = mass_of(particles.code[i]), state[MOMENTUM], sqrt(1.0 + square(state[COT]))
    bend = -CURVATURE_PER_TESLA * chamber.field[0] * float(particles.q[i]) * slope / p
    sector = int((atan2(-state[Y], -state[X]) + PI) / sector_width(chamber)) % chamber.sectors[0]
    angle = (float(sector) + 0.5) * sector_width(chamber)
    (frame_sin, frame_cos), outwards = sin_cos(angle), sin_cos(state[PHI] - angle)[1]
    x, y = state[X] * frame_cos + state[Y] * frame_sin, state[Y] * frame_cos - state[X] * frame_sin
    row, begin, end = row_at(x, chamber, pad_rows)
    to_edge = (end - x if outwards > 0.0 else x - begin) / max(abs(outwards), 1e-3) + SHORTEST_STEP
    arc = min(to_edge, LONGEST_STEP, LONGEST_RISE / max(abs(state[COT]), 1e-3), LARGEST_TURN / abs(bend))
    (sin, cos), chord = sin_cos(state[PHI] + 0.5 * bend * arc), arc * (1.0 - square(bend * arc) * (1 / 24))
    dy, dz, radius = chord * (sin * frame_cos - cos * frame_sin), state[COT] * arc, hypot(state[X], state[Y])
    z, ionisation = state[Z] + 0.5 * dz, bethe_bloch(p / mass) * arc * slope
    state[X], state[Y], state[Z] = state[X] + chord * cos, state[Y] + chord * sin, state[Z] + dz

    slowness, rise = 1.0 + square(mass / p), hypot(state[X], state[Y]) - radius
    strength = scattering_strength(WHOLE_GAS) / WHOLE_GAS * arc * slope / chamber.radiation_length[0]
    loss = GAS_LOSS * ionisation
    for tube in range(len(tubes)):
        if (radius < tubes.radius[tube]) != (radius + rise < tubes.radius[tube]):
            thickness = tubes.material[tube] * arc * slope / max(abs(rise), 0.1 * arc)
            strength, loss = strength + scattering_strength(thickness), loss + LOSS_PER_RADIATION_LENGTH * thickness * slowness
    (swerve, tilt), deflection = normals(key, i, step), min(sqrt(strength * slowness) / p, 0.3)
    state[PHI] = wrap_angle(state[PHI] + bend * arc + clamp(swerve * deflection * slope, -1.0, 1.0))
    state[COT] = clamp(state[COT] + tilt * deflection * square(slope), -100.0, 100.0)
    state[MOMENTUM], state[PATH] = p - loss * sqrt(slowness), state[PATH] + arc * slope
    state[TIME] += arc * slope * sqrt(slowness) / SPEED_OF_LIGHT
    pad_row = (sector + chamber.sectors[0] * (z < 0.0)) * chamber.rows[0] + row
    return Stride(pad_row if row >= 0 else -1, y + 0.5 * dy, z, dy, dz, ionisation)


@kernel(over=Particles)
def count_steps(
    i: int,
    particles: Particles,
    chamber: Chamber,
    pad_rows: PadRows,
    tubes: Tubes,
    keys: Keys,
    trails: Out[Trails],
    exits: Out[Exits],
) -> None:
    """Go the whole way once, to count, and to see where it ends."""
    state, step = local(STATE_SIZE, float32), 0
    launch(i, particles, state)
    while goes_on(i, step, particles, chamber, pad_rows, state):
        trails.count[i] += stride(i, step, particles, chamber, pad_rows, tubes, keys.scattering[0], state).pad_row >= 0
        step += 1
    exits.outwards[i] = is_beyond_wall(chamber, pad_rows, state) and state[MOMENTUM] > 0.0
    for k in range(STATE_SIZE):
        exits.state[i, k] = state[k]


@kernel(over=Particles)
def take_steps(
    i: int, particles: Particles, chamber: Chamber, pad_rows: PadRows, tubes: Tubes, keys: Keys, trails: Trails, steps: Out[Steps]
) -> None:
    """The same random numbers lead the same way again."""
    state, step, k = local(STATE_SIZE, float32), 0, trails.start[i]
    launch(i, particles, state)
    while k < trails.start[i] + trails.count[i] and step < MOST_STEPS:
        taken, step = stride(i, step, particles, chamber, pad_rows, tubes, keys.scattering[0], state), step + 1
        if taken.pad_row >= 0:
            steps.particle[k], steps.pad_row[k], steps.ionisation[k] = i, taken.pad_row, taken.ionisation
            steps.middle[k, 0], steps.middle[k, 1], steps.span[k, 0], steps.span[k, 1] = taken.y, taken.z, taken.dy, taken.dz
            k += 1


TRANSPORT = Processor("transport", [count_steps, Scan(Trails), take_steps], __doc__)
