"""Make each collision's particles: primaries, secondary hadrons from the inner material, and soft electrons in the gas."""

from numpy import float32, int8, int16, int32, int64

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import sqrt
from reco.engine.steps import Processor
from reco.engine.table import Out, Ranges, Table, Total, column
from reco.parallel.maths import TWO_PI, exp, log, sin_cos
from reco.parallel.random import normals, uniforms
from reco.tpc.detector import Chamber, PadRows

PRIMARY, SECONDARY, SOFT_ELECTRON = range(3)
LARGEST_ETA = 1.5
# For each primary. With these a minimum-bias Pb-Pb collision leaves about as many clusters as in ALICE.
SECONDARIES, SOFT_ELECTRONS = 1.0, 0.9
# Pions, kaons, protons and electrons: the code, the running sum of their shares, and half the mean pT in GeV.
CODES, SHARES, TEMPERATURES = (211, 321, 2212, 11), (0.81, 0.93, 0.98, 1.0), (0.27, 0.45, 0.65, 0.15)
HARD_SHARE, HARD_SCALE = 0.03, 3.0  # of the primaries, that are so much stiffer
SOFTEST_ELECTRON, HARDEST_ELECTRON = 0.002, 0.05  # GeV


class Keys(Table):
    """One row: the random numbers' key for each purpose."""

    particles = column(int64, "For making particles.")
    scattering = column(int64, "For their paths.")
    ionisation = column(int64, "For the electrons that they free.")
    noise = column(int64, "For the electronics.")


class Collisions(Table):
    """When and where the beams collide."""

    time = column(float32, "The time.", "ns")
    z = column(float32, "The position along the beam.", "mm")
    primaries = column(int32, "How many charged particles it makes within |eta| < 1.5.")


class Families(Ranges):
    """Each collision's particles."""


class Particles(Table, rows=Total(Families), cleared=False):
    """The true particles."""

    collision = column(int32, "Its collision.")
    origin = column(int8, "0 for a primary, 1 for a secondary hadron, 2 for a soft electron.")
    code = column(int16, "Its kind: 211, 321, 2212, 11 or 13, for either charge.")
    q = column(int8, "The charge.", "e")
    t0 = column(float32, "Its collision's time.", "ns")
    vx = column(float32, "Where it starts.", "mm")
    vy = column(float32, "Where it starts.", "mm")
    vz = column(float32, "Where it starts.", "mm")
    pt = column(float32, "The transverse momentum there.", "GeV")
    eta = column(float32, "The pseudorapidity.")
    phi = column(float32, "The direction's azimuth.", "rad")


def sinh(x: float) -> float:
    return 0.5 * (exp(x) - exp(-x))


@kernel(over=Collisions)
def count_particles(i: int, collisions: Collisions, families: Out[Families]) -> None:
    """Secondaries come in proportion to primaries."""
    families.count[i] = int(float(collisions.primaries[i]) * (1.0 + SECONDARIES + SOFT_ELECTRONS))


def collision_of(particle: int, families: Families) -> int:
    low, high = 0, len(families) - 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if families.start[middle] <= particle else (low, middle - 1)
    return low


@kernel(over=Particles)
def make_particles(
    i: int, collisions: Collisions, families: Families, chamber: Chamber, pad_rows: PadRows, keys: Keys, made: Out[Particles]
) -> None:
    """Draw a particle's kind, start and momentum."""
    collision, key = collision_of(i, families), keys.particles[0]
    place = float(i - families.start[collision]) / float(collisions.primaries[collision])
    origin = PRIMARY if place < 1.0 else SECONDARY if place < 1.0 + SECONDARIES else SOFT_ELECTRON
    (kind, sign), (u, v), (turn, along) = uniforms(key, i, 0), uniforms(key, i, 1), uniforms(key, i, 2)
    (depth, hardness), (swerve, tilt) = uniforms(key, i, 3), normals(key, i, 4)
    species = (kind > SHARES[0]) + (kind > SHARES[1]) + (kind > SHARES[2])
    pt, eta, phi = -TEMPERATURES[species] * log(u * v), LARGEST_ETA * (2.0 * along - 1.0), TWO_PI * (turn - 0.5)
    inner, outer, (sin, cos) = pad_rows.x[0], pad_rows.x[chamber.rows[0] - 1], sin_cos(phi)
    radius, z = 0.0, 0.0
    if origin == PRIMARY:
        pt *= HARD_SCALE if hardness < HARD_SHARE else 1.0
    elif origin == SECONDARY:
        radius = 0.92 * inner * sqrt(depth)
        z, pt, eta, phi = radius * sinh(eta), 0.5 * pt, eta + 0.4 * tilt, phi + 0.5 * swerve
    else:
        radius, z = inner * exp(depth * log(outer / inner)), chamber.drift_length[0] * (2.0 * along - 1.0)
        species, pt, eta, phi = (
            3,
            SOFTEST_ELECTRON * exp(u * log(HARDEST_ELECTRON / SOFTEST_ELECTRON)),
            0.8 * tilt,
            TWO_PI * (v - 0.5),
        )
    made.collision[i], made.origin[i], made.code[i], made.q[i] = collision, origin, CODES[species], 1 if sign < 0.5 else -1
    made.t0[i], made.vx[i], made.vy[i], made.vz[i] = (
        collisions.time[collision],
        radius * cos,
        radius * sin,
        collisions.z[collision] + z,
    )
    made.pt[i], made.eta[i], made.phi[i] = pt, eta, phi


GENERATION = Processor("generation", [count_particles, Scan(Families), make_particles], __doc__)
