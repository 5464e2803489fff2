"""The magnetic field: uniform, or that of a solenoid, which falls off towards the coil's ends."""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.table import Columns

WEAKEST_FIELD = 0.01  # T
MAP_STEP = 50.0  # mm
COIL_COLUMNS = ("coil_length", "coil_radius", "coil_x", "coil_y", "coil_z")


class Field(NamedTuple):
    """Bz in tesla in the middle of the coil, whose size and centre are in mm. Without a length the field is uniform."""

    bz: float
    coil_length: float = 0.0
    coil_radius: float = 0.0
    coil_x: float = 0.0
    coil_y: float = 0.0
    coil_z: float = 0.0

    @classmethod
    def checked(cls, bz: Any, **coil: Any) -> Field:
        if not isinstance(bz, numbers.Real) or not WEAKEST_FIELD <= abs(float(bz)) <= 100:
            raise RecoError(f"The field must be between {WEAKEST_FIELD} and 100 tesla, of either sign, not {bz!r}.")
        field = cls(float(bz), **{name: float(value) for name, value in coil.items()})
        has_coil = any(getattr(field, name) for name in COIL_COLUMNS)
        has_size = min(field.coil_length, field.coil_radius) > 0
        if has_coil and not (has_size and all(map(math.isfinite, field))):
            raise RecoError("A coil needs a positive coil_length and coil_radius, and a finite centre.")
        return field

    def on_axis(self, z: Any) -> Any:
        """Bz on the coil's axis, for a number or an array."""
        if not self.coil_length:
            return self.bz + 0.0 * z
        ends = [0.5 * self.coil_length + side * (z - self.coil_z) for side in (-1, 1)]
        middle = self.coil_length / math.sqrt(0.25 * self.coil_length**2 + self.coil_radius**2)
        return self.bz / middle * sum(end / np.sqrt(end * end + self.coil_radius**2) for end in ends)

    def at(self, position: np.ndarray) -> np.ndarray:
        """The field vectors, to first order in the distance from the axis. Where Bz falls, the field lines spread."""
        x, y, z = position.T
        spread = -0.5 * (self.on_axis(z + 0.5) - self.on_axis(z - 0.5))
        return np.stack([spread * (x - self.coil_x), spread * (y - self.coil_y), self.on_axis(z)], axis=1)

    def bending(self, position: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The uniform field that would turn a track as fast around the beam."""
        if not self.coil_length:
            return np.full(len(position), self.bz)
        bx, by, bz = self.at(position).T
        x, y, z = direction.T
        return bz - z * (bx * x + by * y) / np.maximum(x * x + y * y, 1e-12)

    def map(self, reach: float) -> Columns:
        """The columns of the table FieldMap: Bz on the axis, at equal steps from z = -reach to reach."""
        steps = math.ceil(reach / MAP_STEP) + 1 if self.coil_length else 1
        z = MAP_STEP * np.arange(-steps, steps + 1)
        return {"z": z, "bz": self.on_axis(z), "axis": np.tile([self.coil_x, self.coil_y], (len(z), 1))}

    def __repr__(self) -> str:
        if not self.coil_length:
            return f"{self.bz:g} T"
        return f"{self.bz:g} T in a coil {self.coil_length:g} mm long"


# Fitted to the true momenta at the hits of a TrackML event. The coil's centre does lie 150 mm off in each coordinate.
TRACKML_FIELD = Field(1.99, 5310.0, 1040.0, -150.0, -150.0, -150.0)
