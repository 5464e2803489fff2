"""A beam line as a user states it: to a chain, to the simulator, or in a detector's description."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from reco.engine.errors import RecoError, unknown

LARGEST_OFFSET = 15.0  # mm
LARGEST_SLOPE = 0.1
BeamLike = Sequence[float] | Mapping[str, float]


class BeamLine(NamedTuple):
    """Where the beam crosses z = 0, in mm, and its slopes dx/dz and dy/dz."""

    x: float = 0.0
    y: float = 0.0
    slope_x: float = 0.0
    slope_y: float = 0.0

    @classmethod
    def checked(cls, given: Any) -> BeamLine:
        """From (x, y), from (x, y, slope_x, slope_y), or from a mapping with some of those names."""
        if isinstance(given, Mapping):
            values = dict(given)
        elif isinstance(given, tuple | list | np.ndarray) and np.iterable(given) and len(given) in (2, 4):
            values = dict(zip(cls._fields, given, strict=False))
        else:
            raise RecoError(f"A beam is (x, y) in mm, or (x, y, slope_x, slope_y), or a dict of those, not {given!r:.80}.")
        for name, value in values.items():
            if name not in cls._fields:
                raise unknown("property of the beam", name, cls._fields)
            limit, unit = (LARGEST_OFFSET, "mm") if name in ("x", "y") else (LARGEST_SLOPE, "rad")
            if isinstance(value, bool) or not isinstance(value, numbers.Real) or not abs(float(value)) <= limit:
                raise RecoError(f"The beam's {name} must be a number within ±{limit:g} {unit}, not {value!r:.80}.")
        return cls(**{name: float(value) for name, value in values.items()})

    def offset(self, z: np.ndarray) -> np.ndarray:
        """From the z axis to the beam at each z, as rows of x, y and 0."""
        return np.stack([self.x + self.slope_x * z, self.y + self.slope_y * z, np.zeros_like(z)], axis=1)


Z_AXIS = BeamLine()
