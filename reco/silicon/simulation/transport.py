"""Carry particles outwards through a detector's modules, in float64 NumPy. It shares no code with the fit.

Each flies on a helix from layer to layer. In each module that it crosses it scatters and loses energy, and a hadron may
be absorbed. A particle is dropped once it has turned half a circle or left the detector.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from reco.engine.table import Columns
from reco.silicon.detector import SiliconDetector
from reco.tracking.generator import MASSES, MUON

GEV_PER_TESLA_MM = 0.299792458e-3
SPEED_OF_LIGHT = 299.792458  # mm/ns
LOSS_PER_RADIATION_LENGTH = 0.036  # GeV, on average, for a fast particle in silicon
ABSORPTION_PER_RADIATION_LENGTH = 0.2
SLOWEST = 0.03  # GeV: below this momentum a particle stops
NEARBY_MODULES = 16
NEWTON_STEPS = 4
ON_PLANE = 1e-9  # mm; this near to all planes, Newton's method stops early
OFF_PLANE = 1e-3  # mm; if it ends further from a plane, it has not converged
TANGENT_MARGIN = 2.0  # mm
FIELD_STEP = 10.0  # mm
# Modules that overlap in one plane are equally far. Rounding, which NumPy does differently on different CPUs, must not
# choose among them: one crossing more or less would shift all later random numbers.
SAME_PLACE = 1e-4  # mm


class Crossings(NamedTuple):
    particle: np.ndarray
    module: np.ndarray
    position: np.ndarray
    momentum: np.ndarray
    time: np.ndarray  # ns since the particle's start


def along_helix(
    position: np.ndarray, momentum: np.ndarray, curvature: np.ndarray, arc: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The position and the momentum after an arc length in x and y. Complex numbers stand for x + iy."""
    transverse = momentum[..., 0] + 1j * momentum[..., 1]
    pt = np.abs(transverse)
    half_turn = np.exp(0.5j * curvature * arc)
    chord = transverse / pt * half_turn * arc * np.sinc(curvature * arc / (2 * np.pi))
    moved = position + np.stack([chord.real, chord.imag, arc * momentum[..., 2] / pt], axis=-1)
    turned = transverse * half_turn**2
    pz = np.broadcast_to(momentum[..., 2], turned.shape)
    return moved, np.stack([turned.real, turned.imag, pz], axis=-1)


def transverse_size(vectors: np.ndarray) -> np.ndarray:
    return np.hypot(vectors[..., 0], vectors[..., 1])


class Flight:
    """The state of all particles. Each method acts on those whose rows are listed in `who`."""

    def __init__(self, particles: Columns, detector: SiliconDetector, rng: np.random.Generator) -> None:
        self.detector = detector
        self.rng = rng
        self.q = particles["q"]
        self.position = np.stack([particles[name] for name in ("vx", "vy", "vz")], axis=1)
        self.momentum = np.stack([particles[name] for name in ("px", "py", "pz")], axis=1)
        self.mass = np.array([MASSES[abs(code)] for code in particles["particle_type"]])
        self.is_hadron = np.abs(particles["particle_type"]) > MUON
        self.time = np.zeros(len(self.q))  # ns
        self.turned = np.zeros(len(self.q))  # rad
        self.stopped = np.zeros(len(self.q), bool)  # absorbed, or too slow
        self.alive = np.ones(len(self.q), bool)  # not stopped, and with a surface ahead

    def curvature(self, who: np.ndarray) -> np.ndarray:
        """In 1/mm, and positive for a particle that turns anticlockwise."""
        field = self.detector.field.bending(self.position[who], self.momentum[who])
        return -GEV_PER_TESLA_MM * field * self.q[who] / transverse_size(self.momentum[who])

    def arc_to_cylinder(self, who: np.ndarray, radius: np.ndarray) -> np.ndarray:
        """To where each particle passes outwards through each radius, or NaN: (particles, radii)."""
        here = self.position[who, 0] + 1j * self.position[who, 1]
        heading = self.momentum[who, 0] + 1j * self.momentum[who, 1]
        curvature = self.curvature(who)
        centre = here + 1j * heading / np.abs(heading) / curvature
        centre_distance = np.abs(centre)[:, None]
        helix_radius = 1 / np.abs(curvature)[:, None]
        # Both angles are measured around the helix, from its closest approach to the z axis.
        turn_so_far = np.angle((here - centre) / -centre) * np.sign(curvature)
        closest_approach = centre_distance - helix_radius
        turn = 2 * np.arcsin(np.sqrt((radius**2 - closest_approach**2) / (4 * centre_distance * helix_radius)))
        return (turn - turn_so_far[:, None]) * helix_radius

    def move(self, who: np.ndarray, arc: np.ndarray) -> None:
        curvature = self.curvature(who)
        self.position[who], self.momentum[who] = along_helix(self.position[who], self.momentum[who], curvature, arc)
        self.turned[who] += np.abs(curvature) * arc
        pt_squared = np.square(self.momentum[who, :2]).sum(axis=1)
        energy_over_pt = np.sqrt(1 + (self.momentum[who, 2] ** 2 + self.mass[who] ** 2) / pt_squared)
        self.time[who] += arc * energy_over_pt / SPEED_OF_LIGHT
        if self.detector.field.coil_length:
            self._turn_in_radial_field(who, arc)

    def _turn_in_radial_field(self, who: np.ndarray, arc: np.ndarray) -> None:
        """A coil's field has a component across the beam, which changes a track's polar angle."""
        px, py, pz = self.momentum[who].T
        bx, by, _ = self.detector.field.at(self.position[who]).T
        pt = np.hypot(px, py)
        angle = GEV_PER_TESLA_MM * self.q[who] * (px * by - py * bx) * arc / pt**2
        turned = (pt + 1j * pz) * np.exp(1j * angle)
        self.momentum[who] = np.stack([px * turned.real / pt, py * turned.real / pt, turned.imag], axis=1)

    def cross(self, who: np.ndarray, material: np.ndarray, normal: np.ndarray) -> None:
        """Highland's scattering, a fluctuating energy loss, and absorption."""
        p = np.linalg.norm(self.momentum[who], axis=1)
        direction = self.momentum[who] / p[:, None]
        energy = np.hypot(p, self.mass[who])
        cos_incidence = np.maximum(np.abs((direction * normal).sum(axis=1)), 0.02)
        path = np.maximum(material / cos_incidence, 1e-9)  # in radiation lengths

        angle = 0.0136 * energy / p**2 * np.sqrt(path) * (1 + 0.038 * np.log(path))
        kick = self.rng.normal(size=direction.shape) * angle[:, None]
        kick_along_track = direction * (kick * direction).sum(axis=1, keepdims=True)
        direction = direction + kick - kick_along_track

        mean_loss = LOSS_PER_RADIATION_LENGTH * path * (energy / p) ** 2
        energy = np.maximum(energy - mean_loss * self.rng.gamma(8, 1 / 8, len(who)), 0)
        p = np.sqrt(np.maximum(energy**2 - self.mass[who] ** 2, SLOWEST**2 / 4))
        self.momentum[who] = direction * (p / np.linalg.norm(direction, axis=1))[:, None]

        absorbed = self.is_hadron[who] & (self.rng.random(len(who)) < ABSORPTION_PER_RADIATION_LENGTH * path)
        self.stopped[who] |= absorbed | ~(p > SLOWEST)
        self.alive[who] &= ~self.stopped[who]

    def arc_to_modules(self, who: np.ndarray, modules: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """From each particle to one module, by Newton's method; infinite where it misses."""
        curvature = self.curvature(who)
        centres = self.detector.centres[modules]
        axes = self.detector.axes[modules]
        arc = guess
        for _ in range(NEWTON_STEPS):
            position, momentum = along_helix(self.position[who], self.momentum[who], curvature, arc)
            u, v, w = np.einsum("...ij,...j->i...", axes, position - centres)
            normal_momentum = (axes[..., 2, :] * momentum).sum(axis=-1)
            arc = arc - w * transverse_size(momentum) / normal_momentum
            if not (np.abs(w) > ON_PLANE).any():
                break
        # A module is a trapezoid, which widens along v.
        narrow = self.detector.modules["module_minhu"][modules]
        wide = self.detector.modules["module_maxhu"][modules]
        half_v = self.detector.modules["module_hv"][modules]
        half_u = narrow + (wide - narrow) * (v / half_v + 1) / 2
        is_inside = (np.abs(v) < half_v) & (np.abs(u) < half_u) & (np.abs(w) < OFF_PLANE)
        return np.where(is_inside & (arc > -SAME_PLACE), arc, np.inf)

    def may_reach(self, who: np.ndarray, position: np.ndarray, momentum: np.ndarray, modules: np.ndarray) -> np.ndarray:
        """Whether each particle's tangent meets each of its modules, with a margin for its bending: (particles, modules)."""
        axes = self.detector.axes[modules]
        tangent = momentum / transverse_size(momentum)[:, None]
        local_position = np.einsum("nmij,nmj->nmi", axes, position[:, None] - self.detector.centres[modules])
        local_tangent = np.einsum("nmij,nj->nmi", axes, tangent)
        arc = -local_position[..., 2:] / local_tangent[..., 2:]
        slant = np.linalg.norm(tangent, axis=1)[:, None, None] / np.abs(local_tangent[..., 2:])
        margin = TANGENT_MARGIN + 2 * np.abs(self.curvature(who))[:, None, None] * arc**2 * slant
        from_centre = np.abs(local_position + arc * local_tangent)[..., :2]
        return ~(from_centre > self.detector.half_size[modules] + margin).any(axis=2)

    def modules_ahead(self, who: np.ndarray, guess: np.ndarray, members: np.ndarray, tree: Any) -> tuple[np.ndarray, np.ndarray]:
        """For each particle, the layer's nearby modules and the arcs to them, in order of flight. A miss is infinitely far."""
        position, momentum = along_helix(self.position[who], self.momentum[who], self.curvature(who), guess)
        _, nearby = tree.query(position, range(1, min(NEARBY_MODULES, len(members)) + 1))
        modules = members[nearby]
        rows, ranks = np.nonzero(self.may_reach(who, position, momentum, modules))
        arcs = np.full(modules.shape, np.inf)
        arcs[rows, ranks] = self.arc_to_modules(who[rows], modules[rows, ranks], guess[rows])
        order = np.argsort(np.round(arcs / SAME_PLACE), axis=1, kind="stable")
        return np.take_along_axis(modules, order, 1), np.take_along_axis(arcs, order, 1)

    def cross_layer(self, who: np.ndarray, guess: np.ndarray, members: np.ndarray, tree: Any) -> list[Crossings]:
        """Modules overlap, so a particle may cross several. It crosses the layer's support after the last of them."""
        modules, arcs = self.modules_ahead(who, guess, members, tree)
        found = []
        flown = np.zeros(len(who))
        for rank in range(np.isfinite(arcs).sum(axis=1).max()):
            rows = np.flatnonzero(np.isfinite(arcs[:, rank]) & self.alive[who])
            # The module before may have scattered the particle, so the arc is found again.
            arc = self.arc_to_modules(who[rows], modules[rows, rank], arcs[rows, rank] - flown[rows])
            arrives = np.isfinite(arc)
            rows = rows[arrives]
            arc = arc[arrives]
            movers = who[rows]
            module = modules[rows, rank]
            self.move(movers, arc)
            flown[rows] += arc
            found.append(Crossings(movers, module, self.position[movers], self.momentum[movers], self.time[movers]))
            is_last = ~np.isfinite(arcs[rows, rank + 1 :]).any(axis=1)
            support = np.where(is_last, self.detector.modules["support"][module], 0.0)
            self.cross(movers, self.detector.modules["material"][module] + support, self.detector.axes[module, 2])
        return found

    def cross_tube(self, who: np.ndarray, arc: np.ndarray, radius: float, material: float) -> None:
        self.move(who, arc)
        self.cross(who, np.array(material), self.position[who] * [1, 1, 0] / radius)

    def arc_per_z(self, who: np.ndarray) -> np.ndarray:
        return transverse_size(self.momentum[who]) / self.momentum[who, 2]

    def arc_to_surfaces(self, who: np.ndarray, surfaces: Surfaces) -> np.ndarray:
        """Infinite for a surface that lies behind, or beyond the particle's first half circle: (particles, surfaces)."""
        to_disks = (surfaces.z - self.position[who, 2:]) * self.arc_per_z(who)[:, None]
        arcs = np.where(surfaces.is_cylinder, self.arc_to_cylinder(who, surfaces.radius), to_disks)
        longest = (np.pi - self.turned[who]) / np.abs(self.curvature(who))
        return np.where((arcs > 0) & (arcs < longest[:, None]), arcs, np.inf)

    def step_if_far(self, who: np.ndarray, arc: np.ndarray) -> np.ndarray:
        """In a coil's field a track is a helix only over a short step. Move those with a longer arc, and say which they are."""
        arc_per_z = self.arc_per_z(who)
        step = FIELD_STEP / np.hypot(1, 1 / arc_per_z)
        is_far = np.isfinite(arc) & (arc > 2 * step)
        movers = who[is_far]
        self.move(movers, step[is_far])
        half_length = np.abs(self.detector.centres[:, 2]).max() + self.detector.modules["module_hv"].max()
        self.alive[movers] = self.position[movers, 2] * np.sign(arc_per_z[is_far]) < half_length
        return is_far


class Surfaces(NamedTuple):
    """Each layer as the cylinder or the disk that its modules lie around, and after the layers the tubes."""

    is_cylinder: np.ndarray
    radius: np.ndarray  # of a cylinder
    z: np.ndarray  # of a disk


def surfaces_of(detector: SiliconDetector, layers: list[np.ndarray]) -> Surfaces:
    is_barrel = [np.abs(detector.axes[members, 2, 2]).mean() < np.sqrt(0.5) for members in layers]
    radius = [transverse_size(detector.centres[members]).mean() for members in layers]
    z = [detector.centres[members, 2].mean() for members in layers]
    tube_radius = detector.tubes["radius"]
    return Surfaces(np.append(is_barrel, tube_radius > 0), np.append(radius, tube_radius), np.append(z, tube_radius))


def transport(particles: Columns, detector: SiliconDetector, rng: np.random.Generator) -> tuple[Crossings, Flight]:
    """Every crossing of a module, and each particle's state after the last thing that it crossed."""
    from scipy.spatial import KDTree  # here, since it would add half a second to every start

    layers = [np.flatnonzero(detector.layer_groups == group) for group in range(detector.layer_groups[-1] + 1)]
    trees = [KDTree(detector.centres[members]) for members in layers]
    surfaces = surfaces_of(detector, layers)
    tube_material = detector.tubes["material"]
    flight = Flight(particles, detector, rng)
    is_passed = np.zeros((len(flight.q), len(surfaces.radius)), bool)
    found = [Crossings(np.empty(0, int), np.empty(0, int), np.empty((0, 3)), np.empty((0, 3)), np.empty(0))]
    with np.errstate(invalid="ignore", divide="ignore"):  # NaN stands for a surface that is never reached
        while flight.alive.any():
            who = np.flatnonzero(flight.alive)
            arcs = np.where(is_passed[who], np.inf, flight.arc_to_surfaces(who, surfaces))
            nearest = arcs.argmin(axis=1)
            arc = arcs.min(axis=1)
            arrives = np.isfinite(arc)
            flight.alive[who] = arrives
            if detector.field.coil_length:
                arrives &= ~flight.step_if_far(who, arc)
            is_passed[who[arrives], nearest[arrives]] = True
            for surface in np.unique(nearest[arrives]):
                rows = arrives & (nearest == surface)
                if surface < len(layers):
                    found += flight.cross_layer(who[rows], arc[rows], layers[surface], trees[surface])
                else:
                    flight.cross_tube(who[rows], arc[rows], surfaces.radius[surface], tube_material[surface - len(layers)])
    return Crossings(*map(np.concatenate, zip(*found, strict=True))), flight
