"""A silicon detector is a table of flat modules and a magnetic field. All else is derived from those."""

from __future__ import annotations

import functools
import hashlib
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.event import typed_columns
from reco.engine.table import Columns, Table
from reco.silicon.hits import Modules
from reco.silicon.layers import PHI_BINS, LayerPairs, Layers, Layout, PhiGrid, Route, derive_layout
from reco.silicon.sorting import Sensors
from reco.tracking.propagation import FieldMap, Tubes

ID_COLUMNS = ("volume_id", "layer_id", "module_id")
AXIS_COLUMNS = tuple(f"rot_{component}{axis}" for axis in "uvw" for component in "xyz")
SIZE_COLUMNS = ("module_t", "module_minhu", "module_maxhu", "module_hv", "pitch_u", "pitch_v")
MODULE_COLUMNS = (*ID_COLUMNS, "cx", "cy", "cz", *AXIS_COLUMNS, *SIZE_COLUMNS)
# What TrackML's format leaves out, with values for its detector: in radiation lengths, and mm for a radius.
DEFAULTS = {"masked": 0.0, "pipe_radius": 19.0, "pipe_material": 0.0023, "tube_radius": 200.0, "tube_material": 0.02}
DEFAULTS_PER_MM = {"material": 1 / 93.7, "support": 0.085}  # of a sensor's thickness
OPTIONAL_COLUMNS = (*DEFAULTS, *DEFAULTS_PER_MM)
LARGEST_PIXEL = 0.5  # mm; a longer cell is a strip
WEAKEST_FIELD = 0.01  # T


class Field(NamedTuple):
    """Bz in tesla at a few |z| in mm, and linear in between. Where it changes, a radial component follows from that."""

    z: tuple[float, ...]
    bz: tuple[float, ...]

    @classmethod
    def uniform(cls, bz: Any) -> Field:
        if not isinstance(bz, numbers.Real) or not WEAKEST_FIELD <= abs(float(bz)) <= 100:
            raise RecoError(f"The field must be between {WEAKEST_FIELD} and 100 tesla, of either sign, not {bz!r}.")
        return cls((0.0,), (float(bz),))

    def bending(self, z: np.ndarray) -> np.ndarray:
        """What turns a track from the origin. Where Bz falls, a radial component must appear, and it takes away more."""
        step = 100.0
        here, nearer, further = (np.interp(np.abs(z) + shift, self.z, self.bz) for shift in (0, -step, step))
        return here + 0.5 * np.abs(z) * (further - nearer) / (2 * step)

    def __repr__(self) -> str:
        return f"{self.bz[0]:g} T" + f" falling to {self.bz[-1]:g} T at |z| = {self.z[-1]:g} mm" * (len(self.z) > 1)


class Detector:
    """`modules` has the columns of TrackML's detectors.csv. Here they are sorted by volume, layer and module."""

    def __init__(self, modules: Mapping[str, Any], field: Field, name: str = "detector") -> None:
        order = np.lexsort([np.asarray(modules[name]) for name in ID_COLUMNS[::-1]])
        given = {name: np.full(len(order), default) for name, default in DEFAULTS.items()}
        given |= {name: per_mm * np.asarray(modules["module_t"]) for name, per_mm in DEFAULTS_PER_MM.items()} | dict(modules)
        self.modules: Columns = {
            name: np.asarray(given[name], np.int64 if name in ID_COLUMNS else float)[order]
            for name in (*MODULE_COLUMNS, *OPTIONAL_COLUMNS)
        }
        for values in self.modules.values():
            values.flags.writeable = False
        self.field, self.name = field, name
        self.centres = self._stacked("cx", "cy", "cz")
        self.axes = self._stacked(*AXIS_COLUMNS).reshape(-1, 3, 3)
        self.half_size, self.pitch = self._stacked("module_maxhu", "module_hv"), self._stacked("pitch_u", "pitch_v")
        self.channels = np.ceil(2 * self.half_size / self.pitch - 1e-3).astype(np.int64)
        self.is_pixel = self.pitch.max(axis=1) <= LARGEST_PIXEL
        content = b"".join((values + 0).tobytes() for values in self.modules.values())
        self._identity = hashlib.sha256(content).digest(), tuple(field)

    def _stacked(self, *names: str) -> np.ndarray:
        return np.stack([self.modules[name] for name in names], axis=1)

    def masking(self, modules: Any) -> Detector:
        """The same detector, but the cells of these modules (row numbers) are ignored."""
        rows = np.atleast_1d(modules)
        if rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= len(self)):
            raise RecoError(f"Modules are numbered from 0 to {len(self) - 1}.")
        masked = np.isin(np.arange(len(self)), rows) | (self.modules["masked"] != 0)
        return Detector(self.modules | {"masked": masked}, self.field, self.name)

    def outline(self) -> np.ndarray:
        """Each module's corners and the middles of its sides, in turn around it: (modules, 8, 3)."""
        u, v = np.array([[-1, 0, 1, 1, 1, 0, -1, -1], [-1, -1, -1, 0, 1, 1, 1, 0]])[:, None, :, None]
        narrow, wide, half_v = (self.modules[f"module_{name}"][:, None, None] for name in ("minhu", "maxhu", "hv"))
        half_u = narrow + (wide - narrow) * (v + 1) / 2
        return self.centres[:, None] + u * half_u * self.axes[:, None, 0] + v * half_v * self.axes[:, None, 1]

    @functools.cached_property
    def layer_groups(self) -> np.ndarray:
        """Numbers each module's (volume, layer), strips included."""
        ids = self._stacked("volume_id", "layer_id")
        return np.cumsum(np.append(0, (ids[1:] != ids[:-1]).any(axis=1)))

    @functools.cached_property
    def pixel_layout(self) -> Layout:
        return derive_layout(np.where(self.is_pixel, self.layer_groups, -1), self.outline(), self.axes[:, 2], ~self.is_pixel)

    @functools.cached_property
    def layout(self) -> Layout:
        return derive_layout(self.layer_groups, self.outline(), self.axes[:, 2], ~self.is_pixel)

    @property
    def tubes(self) -> Columns:
        """The beam pipe, and the tube that carries the pixels."""
        both = {key: np.array([self.modules[f"{tube}_{key}"][0] for tube in ("pipe", "tube")]) for key in ("radius", "material")}
        return {key: values[both["material"] > 0] for key, values in both.items()}

    def tables(self, pixels_only: bool) -> dict[type[Table], Columns]:
        """The detector as kernels read it."""
        masked = (self.modules["masked"] != 0) | (~self.is_pixel & bool(pixels_only))
        layout = self.pixel_layout if pixels_only else self.layout
        modules = {"centre": self.centres, "axes": self.axes, "half_size": self.half_size, "pitch": self.pitch}
        modules |= {
            "thickness": self.modules["module_t"],
            "material": self.modules["material"],
            "support": self.modules["support"],
        }
        modules |= {"bending": self.field.bending(self.centres[:, 2]), "layer": layout.module_layers}
        tables: dict[type[Table], Columns] = {
            Sensors: {"channels0": self.channels[:, 0], "channels1": self.channels[:, 1], "masked": masked},
            Modules: modules,
            Layers: layout.layers,
            LayerPairs: layout.pairs,
            Route: layout.route,
            PhiGrid: {"layer": np.repeat(np.arange(len(layout.layers["barrel"])), PHI_BINS)},
            Tubes: self.tubes,
            FieldMap: self.field._asdict(),
        }
        return {table: typed_columns(table, columns) for table, columns in tables.items()}

    def __len__(self) -> int:
        return len(self.centres)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Detector) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        barrel = self.layout.layers["barrel"]
        layers = f"{int(barrel.sum())} barrels and {int((1 - barrel).sum())} disks"
        return f"<detector {self.name}: {len(self):,} modules, {layers}, {self.field!r}>"
