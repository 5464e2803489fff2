"""One simulation of the whole barrel. Each particle goes from detector to detector, as the last one left it.

The ITS, the TRD and the TOF use the silicon simulation's transport, and the TPC its own kernels.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from reco.barrel.detector import Barrel
from reco.barrel.event import BarrelFrame, BarrelTruth
from reco.engine.chain import Chain
from reco.engine.errors import RecoError
from reco.engine.event import Event, typed_columns
from reco.engine.table import Columns, Table
from reco.pixels.hits import UNIFORM_ERROR
from reco.silicon.detector import SiliconDetector
from reco.silicon.simulation import labelled_event, simulated_beam
from reco.silicon.simulation.digitise import digitise
from reco.silicon.simulation.transport import Crossings, Flight, transport
from reco.silicon.slices import MOST_SLICES
from reco.tpc.simulation import frame_of, simulation_chain, simulation_input
from reco.tpc.simulation import transport as in_gas
from reco.tpc.simulation.particles import GENERATION, PRIMARY, SOFT_ELECTRON, Collisions, Keys, Particles
from reco.tracking.beam_line import BeamLike, BeamLine
from reco.tracking.generator import momentum, particle_table

ITS_NOISE = 0.1  # cells on a module, in each time slice
TRD_EFFICIENCY, TOF_EFFICIENCY = 0.9, 0.97
# For each true one. They stand in for conversions, showers and neutrons, which are not simulated.
TRD_BACKGROUND, TOF_BACKGROUND = 1.0, 2.0
BACKGROUND_SLOPE, BACKGROUND_DELAY = 0.3, 5.0  # its spread; ns after the true hit, on average
AT_REST = 1e-9  # GeV


def _generated(tables: dict[type[Table], Any], detector: Barrel, on: str) -> Columns:
    if Particles in tables:
        return typed_columns(Particles, tables[Particles])
    chain = Chain([GENERATION], inputs=[Collisions, Keys], constants=detector.tpc.tables, products=[Particles])
    return chain.run(Event(tables), on).columns(Particles)


def _on_beam(particles: Columns, beam: BeamLine) -> Columns:
    """The generator starts the primaries on the z axis."""
    offset = beam.offset(particles["vz"]) * (particles["origin"] == PRIMARY)[:, None]
    return particles | {name: (particles[name] + offset[:, axis]).astype(np.float32) for axis, name in enumerate(("vx", "vy"))}


def _starting(particles: Columns, rows: np.ndarray, position: np.ndarray, momenta: np.ndarray) -> Columns:
    """Some of the particles, as the silicon simulation takes them. The lower bits of an id are the row plus 1."""
    collision, code, q = (particles[name].astype(int) for name in ("collision", "code", "q"))
    return {name: values[rows] for name, values in particle_table(collision, code, q, position, momenta).items()}


def _after(flight: Flight, rows: np.ndarray, particles: Columns) -> Columns:
    """The particles as they leave the ITS."""
    (x, y, z), (px, py, pz) = flight.position.T, flight.momentum.T
    pt, later = np.hypot(px, py), {name: values.copy() for name, values in particles.items()}
    changed = {"vx": x, "vy": y, "vz": z, "pt": np.where(flight.stopped, AT_REST, pt), "eta": np.arcsinh(pz / pt)}
    for name, values in (changed | {"phi": np.arctan2(py, px)}).items():
        later[name][rows] = np.round(values, 5 if name in ("vx", "vy", "vz") else 7)  # CPUs differ in the last bits
    later["pt"] = np.maximum(later["pt"], AT_REST)
    return later


def _read_out(
    crossings: Crossings, detector: SiliconDetector, efficiency: float, background: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each reading: its crossing, whether it is background that only shares that one's time, its module, and (u, v)."""
    seen = np.flatnonzero(rng.random(len(crossings.module)) < efficiency)
    causes = np.repeat(np.arange(len(crossings.module)), rng.poisson(background, len(crossings.module)))
    anywhere = rng.integers(len(detector), size=len(causes))
    module = np.append(crossings.module[seen], anywhere)
    own = np.einsum(
        "nij,nj->ni", detector.axes[module[: len(seen)], :2], crossings.position[seen] - detector.centres[module[: len(seen)]]
    )
    local = np.vstack([own, rng.uniform(-1, 1, (len(causes), 2)) * detector.half_size[anywhere]])
    return np.append(seen, causes), np.arange(len(module)) >= len(seen), module, local + detector.half_size[module]


def _points(detector: SiliconDetector, module: np.ndarray, channels: np.ndarray) -> Columns:
    return dict(zip("xyz", detector.positions(module, channels).round(2).T, strict=True))


def _tracklets(crossings: Crossings, bunches: np.ndarray, barrel: Barrel, rng: np.random.Generator) -> tuple[Columns, np.ndarray]:
    trd = barrel.trd
    crossing, is_background, module, local = _read_out(crossings, trd, TRD_EFFICIENCY, TRD_BACKGROUND, rng)
    u, v = (local / trd.pitch[module]).T
    along, _, across = np.einsum("nij,nj->in", trd.axes[crossings.module[crossing]], crossings.momentum[crossing])
    scatter = rng.standard_normal((2, len(crossing)))
    slope = np.where(is_background, BACKGROUND_SLOPE * scatter[0], along / across + barrel.slope_resolution * scatter[0])
    points = _points(trd, module, np.stack([u - 0.5 + UNIFORM_ERROR * scatter[1], np.floor(v)], axis=1))
    readings = {"slope": slope.clip(-10, 10).round(4), "bunch": bunches[crossings.particle[crossing]]}
    return points | readings, np.where(is_background, -1, crossings.particle[crossing])


def _tof_hits(crossings: Crossings, bunches: np.ndarray, barrel: Barrel, rng: np.random.Generator) -> tuple[Columns, np.ndarray]:
    crossing, is_background, module, local = _read_out(crossings, barrel.tof, TOF_EFFICIENCY, TOF_BACKGROUND, rng)
    delay = rng.normal(0, barrel.time_resolution, len(crossing)) + is_background * rng.exponential(
        BACKGROUND_DELAY, len(crossing)
    )
    later, time = np.divmod(np.maximum(crossings.time[crossing] + delay, 0).round(3), barrel.bunch_spacing)
    readings = {"bunch": bunches[crossings.particle[crossing]] + later.astype(int), "time": time}
    labels = np.where(is_background, -1, crossings.particle[crossing])
    return _points(barrel.tof, module, np.floor(local / barrel.tof.pitch[module])) | readings, labels


def _outside(
    particles: Columns, exits: Columns, earlier: np.ndarray, barrel: Barrel, rng: np.random.Generator
) -> tuple[Crossings, Crossings]:
    """Through the TRD and the TOF, as one detector. `earlier` is the time in the ITS. Times are since the collision."""
    state, rows = exits["state"].astype(float).T, np.flatnonzero(exits["outwards"])
    eta = np.arcsinh(state[in_gas.COT])
    momenta = momentum(state[in_gas.MOMENTUM] / np.cosh(eta), eta, state[in_gas.PHI])
    trd, tof = barrel.trd.modules, barrel.tof.modules | {"volume_id": barrel.tof.modules["volume_id"] + 1}
    both = SiliconDetector({name: np.append(trd[name], tof[name]) for name in trd}, barrel.field)
    found, _ = transport(_starting(particles, rows, state[:3].T, momenta), both, rng)
    who, in_tof = rows[found.particle], found.module >= len(barrel.trd)
    time = found.time + earlier[who] + state[in_gas.TIME, who]
    found = found._replace(particle=who, module=found.module - len(barrel.trd) * in_tof, time=time)
    return Crossings(*(values[~in_tof] for values in found)), Crossings(*(values[in_tof] for values in found))


def simulate_barrel(barrel: Barrel, seed: int, on: str, dead_modules: float, beam: BeamLike | None, **frame: Any) -> BarrelFrame:
    rng = np.random.default_rng(seed)
    tables = simulation_input(barrel.tpc, rng, on=on, bunch_spacing=barrel.bunch_spacing, **frame)
    particles = _on_beam(_generated(tables, barrel, on), simulated_beam(beam, barrel.its))
    bunches = np.round(particles["t0"].astype(float) / barrel.bunch_spacing).astype(int)
    if (n_slices := int(bunches.max(initial=0)) // barrel.bunches_per_slice + 1) >= MOST_SLICES:
        raise RecoError(f"These collisions take {n_slices:,} time slices, and the limit is {MOST_SLICES - 1:,}.")

    rows = np.flatnonzero(particles["origin"] != SOFT_ELECTRON)  # those start in the gas
    vertex = np.stack([particles[name] for name in ("vx", "vy", "vz")], axis=1).astype(float)
    inner = _starting(particles, rows, vertex, momentum(*(particles[name].astype(float) for name in ("pt", "eta", "phi"))))
    crossings, flight = transport(inner, barrel.its, rng)
    slices, dead = bunches[rows[crossings.particle]] // barrel.bunches_per_slice, rng.random(len(barrel.its)) < dead_modules
    cells = digitise(crossings, slices, n_slices, barrel.its, ITS_NOISE, dead, rng)

    gas = simulation_chain(barrel.tpc.replace(tubes=barrel.walls), from_collisions=False)
    run = gas.run(Event(tables | {Particles: _after(flight, rows, particles)}), on)

    earlier = np.bincount(rows, flight.time, len(bunches))
    in_trd, in_tof = _outside(particles, run.columns(in_gas.Exits), earlier, barrel, rng)
    (trd, trd_labels), (tof, tof_labels) = _tracklets(in_trd, bunches, barrel, rng), _tof_hits(in_tof, bunches, barrel, rng)
    met = {"its_modules": rows[crossings.particle], "trd_chambers": in_trd.particle, "tof_modules": in_tof.particle}
    reached = {name: np.bincount(who, minlength=len(bunches)) for name, who in met.items()}
    return BarrelFrame(
        barrel,
        its=labelled_event(cells, crossings, inner, barrel.its, seed),
        tpc=frame_of(run, particles, barrel.tpc, seed),
        trd=trd,
        tof=tof,
        number=seed,
        truth=BarrelTruth(particles | reached, trd_labels, tof_labels),
    )
