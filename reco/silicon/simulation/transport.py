"""Carry particles outwards through a detector's modules, in float64 NumPy. It shares no code with the fit.

Each flies on a helix from layer to layer. In each module that it crosses it scatters and loses energy, and a hadron may
be absorbed. A particle is dropped once it has turned half a circle or left the detector.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from reco.engine.table import Columns
from reco.silicon.detector import SiliconDetector
from reco.tracking.generator import MASSES

GEV_PER_TESLA_MM = 0.299792458e-3
SPEED_OF_LIGHT = 299.792458  # mm/ns
LOSS_PER_RADIATION_LENGTH = 0.036  # GeV, on average, for a fast particle in silicon
ABSORPTION_PER_RADIATION_LENGTH = 0.2
SLOWEST = 0.03  # GeV: below this momentum a particle stops
NEARBY_MODULES = 16
ON_PLANE = 1e-9  # mm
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


def advance(position: np.ndarray, momentum: np.ndarray, bend: np.ndarray, arc: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along a helix, by an arc length in x and y."""
    transverse = momentum[..., 0] + 1j * momentum[..., 1]
    pt, half_turn = np.abs(transverse), np.exp(0.5j * bend * arc)
    step, turned = transverse / pt * half_turn * arc * np.sinc(bend * arc / (2 * np.pi)), transverse * half_turn**2
    moved = position + np.stack([step.real, step.imag, arc * momentum[..., 2] / pt], axis=-1)
    return moved, np.stack([turned.real, turned.imag, momentum[..., 2] + 0 * arc], axis=-1)


class Flight:
    def __init__(self, particles: Columns, detector: SiliconDetector, rng: np.random.Generator) -> None:
        self.detector, self.rng, self.q = detector, rng, particles["q"]
        self.position, self.momentum = (np.stack([particles[kind + axis] for axis in "xyz"], axis=1) for kind in "vp")
        self.mass = np.array([MASSES[abs(code)] for code in particles["particle_type"]])
        self.hadron = np.abs(particles["particle_type"]) > 13
        self.time, self.stopped = np.zeros(len(self.q)), np.zeros(len(self.q), bool)
        self.alive, self.turned = np.ones(len(self.q), bool), np.zeros(len(self.q))

    def bend(self, who: np.ndarray) -> np.ndarray:
        field = self.detector.field.bending(self.position[who], self.momentum[who])
        return -GEV_PER_TESLA_MM * field * self.q[who] / np.hypot(*self.momentum[who, :2].T)

    def arc_to_cylinder(self, who: np.ndarray, radius: np.ndarray) -> np.ndarray:
        """To where each particle passes outwards through each radius, or NaN: (particles, radii)."""
        here, heading = (values[who, 0] + 1j * values[who, 1] for values in (self.position, self.momentum))
        bend = self.bend(who)
        centre = here + 1j * heading / np.abs(heading) / bend
        since_closest = np.angle((here - centre) / -centre) * np.sign(bend)
        distance, size = np.abs(centre)[:, None], 1 / np.abs(bend)[:, None]
        turn = 2 * np.arcsin(np.sqrt((radius**2 - (distance - size) ** 2) / (4 * distance * size)))
        return (turn - since_closest[:, None]) * size

    def move(self, who: np.ndarray, arc: np.ndarray) -> None:
        bend = self.bend(who)
        self.position[who], self.momentum[who] = advance(self.position[who], self.momentum[who], bend, arc)
        self.turned[who] += np.abs(bend) * arc
        pt2, pz = np.square(self.momentum[who, :2]).sum(axis=1), self.momentum[who, 2]
        self.time[who] += arc * np.sqrt(1 + (pz**2 + self.mass[who] ** 2) / pt2) / SPEED_OF_LIGHT
        if self.detector.field.coil_length:  # the field across the beam turns the track up or down
            (px, py, pz), (bx, by, _) = self.momentum[who].T, self.detector.field.at(self.position[who]).T
            pt = np.hypot(px, py)
            angle = GEV_PER_TESLA_MM * self.q[who] * (px * by - py * bx) * arc / pt**2
            turned = (pt + 1j * pz) * np.exp(1j * angle)
            self.momentum[who] = np.stack([px * turned.real / pt, py * turned.real / pt, turned.imag], axis=1)

    def cross(self, who: np.ndarray, material: np.ndarray, normal: np.ndarray) -> None:
        """Highland's scattering, a fluctuating energy loss, and absorption."""
        p = np.linalg.norm(self.momentum[who], axis=1)
        direction, energy = self.momentum[who] / p[:, None], np.hypot(p, self.mass[who])
        path = np.maximum(material / np.maximum(np.abs((direction * normal).sum(axis=1)), 0.02), 1e-9)
        angle = 0.0136 * energy / p**2 * np.sqrt(path) * (1 + 0.038 * np.log(path))
        kick = self.rng.normal(size=direction.shape) * angle[:, None]
        direction = direction + kick - direction * (kick * direction).sum(axis=1, keepdims=True)
        energy = energy - LOSS_PER_RADIATION_LENGTH * path * (energy / p) ** 2 * self.rng.gamma(8, 1 / 8, len(who))
        p = np.sqrt(np.maximum(np.maximum(energy, 0) ** 2 - self.mass[who] ** 2, SLOWEST**2 / 4))
        self.momentum[who] = direction * (p / np.linalg.norm(direction, axis=1))[:, None]
        absorbed = self.hadron[who] & (self.rng.random(len(who)) < ABSORPTION_PER_RADIATION_LENGTH * path)
        self.stopped[who] |= absorbed | ~(p > SLOWEST)
        self.alive[who] &= ~self.stopped[who]

    def arc_to_modules(self, who: np.ndarray, modules: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """From each particle to one module, by Newton's method; infinite where it misses."""
        start = self.position[who], self.momentum[who], self.bend(who)
        centres, axes, arc = self.detector.centres[modules], self.detector.axes[modules], guess
        for _ in range(4):
            position, momentum = advance(*start, arc)
            u, v, w = np.einsum("...ij,...j->i...", axes, position - centres)
            arc = arc - w * np.hypot(momentum[..., 0], momentum[..., 1]) / (axes[..., 2, :] * momentum).sum(axis=-1)
            if not (np.abs(w) > ON_PLANE).any():
                break
        narrow, wide, half_v = (self.detector.modules[f"module_{name}"][modules] for name in ("minhu", "maxhu", "hv"))
        inside = (np.abs(v) < half_v) & (np.abs(u) < narrow + (wide - narrow) * (v / half_v + 1) / 2)
        return np.where(inside & (np.abs(w) < 1e-3) & (arc > -SAME_PLACE), arc, np.inf)

    def may_reach(self, who: np.ndarray, position: np.ndarray, momentum: np.ndarray, modules: np.ndarray) -> np.ndarray:
        """Of some modules for each particle, those that its tangent meets, with a margin for its bending on the way."""
        axes, direction = self.detector.axes[modules], momentum / np.hypot(*momentum[:, :2].T)[:, None]
        offset = np.einsum("nmij,nmj->nmi", axes, position[:, None] - self.detector.centres[modules])
        along = np.einsum("nmij,nj->nmi", axes, direction)
        arc, slant = -offset[..., 2:] / along[..., 2:], np.linalg.norm(direction, axis=1)[:, None, None] / np.abs(along[..., 2:])
        margin = TANGENT_MARGIN + 2 * np.abs(self.bend(who))[:, None, None] * arc**2 * slant
        return ~(np.abs(offset + arc * along)[..., :2] > self.detector.half_size[modules] + margin).any(axis=2)

    def cross_layer(self, who: np.ndarray, guess: np.ndarray, members: np.ndarray, tree: Any) -> list[Crossings]:
        near, heading = advance(self.position[who], self.momentum[who], self.bend(who), guess)
        modules = members[tree.query(near, range(1, min(NEARBY_MODULES, len(members)) + 1))[1]]
        arcs, (rows, ranks) = np.full(modules.shape, np.inf), np.nonzero(self.may_reach(who, near, heading, modules))
        if not len(rows):
            return []
        arcs[rows, ranks] = self.arc_to_modules(who[rows], modules[rows, ranks], guess[rows])
        order = np.argsort(np.round(arcs / SAME_PLACE), axis=1, kind="stable")
        arcs, modules = np.take_along_axis(arcs, order, 1), np.take_along_axis(modules, order, 1)
        found, flown = [], np.zeros(len(who))
        for turn in range(np.isfinite(arcs).sum(axis=1).max()):
            rows = np.flatnonzero(np.isfinite(arcs[:, turn]) & self.alive[who])
            arc = self.arc_to_modules(who[rows], modules[rows, turn], arcs[rows, turn] - flown[rows])
            rows, arc = rows[np.isfinite(arc)], arc[np.isfinite(arc)]
            movers, module = who[rows], modules[rows, turn]
            self.move(movers, arc)
            flown[rows] += arc
            found.append(Crossings(movers, module, self.position[movers], self.momentum[movers], self.time[movers]))
            is_last = ~np.isfinite(arcs[rows, turn + 1 :]).any(axis=1)
            material = self.detector.modules["material"][module] + is_last * self.detector.modules["support"][module]
            self.cross(movers, material, self.detector.axes[module, 2])
        return found

    def cross_tube(self, who: np.ndarray, arc: np.ndarray, radius: float, material: float) -> None:
        self.move(who, arc)
        self.cross(who, np.array(material), self.position[who] * [1, 1, 0] / radius)


def transport(particles: Columns, detector: SiliconDetector, rng: np.random.Generator) -> tuple[Crossings, Flight]:
    """The flight holds each particle as it was after the last thing that it crossed."""
    from scipy.spatial import KDTree  # here, since it would add half a second to every start

    layers = [np.flatnonzero(detector.layer_groups == group) for group in range(detector.layer_groups[-1] + 1)]
    trees = [KDTree(detector.centres[members]) for members in layers]
    barrel = np.array([np.abs(detector.axes[members, 2, 2]).mean() < np.sqrt(0.5) for members in layers])
    radius = np.array([np.hypot(*detector.centres[members, :2].T).mean() for members in layers])
    z = np.array([detector.centres[members, 2].mean() for members in layers])
    tubes = detector.tubes
    half_length = np.abs(detector.centres[:, 2]).max() + detector.modules["module_hv"].max()
    barrel, radius, z = np.append(barrel, tubes["radius"] > 0), np.append(radius, tubes["radius"]), np.append(z, tubes["radius"])
    flight, ahead = Flight(particles, detector, rng), np.ones((len(particles["q"]), len(barrel)), bool)
    found = [Crossings(np.empty(0, int), np.empty(0, int), np.empty((0, 3)), np.empty((0, 3)), np.empty(0))]
    with np.errstate(invalid="ignore", divide="ignore"):  # NaN stands for a surface that is never reached
        while len(who := np.flatnonzero(flight.alive)):
            per_z = np.hypot(*flight.momentum[who, :2].T) / flight.momentum[who, 2]
            arcs = np.where(barrel, flight.arc_to_cylinder(who, radius), (z - flight.position[who, 2:]) * per_z[:, None])
            room = (np.pi - flight.turned[who]) / np.abs(flight.bend(who))
            arcs = np.where(ahead[who] & (arcs > 0) & (arcs < room[:, None]), arcs, np.inf)
            nearest, arc = arcs.argmin(axis=1), arcs.min(axis=1)
            flight.alive[who] = np.isfinite(arc)
            if detector.field.coil_length:  # in such a field a track is a helix only over a short step
                step = FIELD_STEP / np.hypot(1, 1 / per_z)
                far = np.isfinite(arc) & (arc > 2 * step)
                flight.move(who[far], step[far])
                flight.alive[who[far]] = flight.position[who[far], 2] * np.sign(per_z[far]) < half_length
                who, nearest, arc = who[~far], nearest[~far], arc[~far]
            ahead[who, nearest] = False
            for layer in np.unique(nearest[np.isfinite(arc)]):
                rows = np.isfinite(arc) & (nearest == layer)
                if layer < len(layers):
                    found += flight.cross_layer(who[rows], arc[rows], layers[layer], trees[layer])
                else:
                    flight.cross_tube(who[rows], arc[rows], radius[layer], tubes["material"][layer - len(layers)])
    return Crossings(*map(np.concatenate, zip(*found, strict=True))), flight
