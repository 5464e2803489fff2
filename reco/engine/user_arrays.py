"""Check the NumPy, CuPy or Awkward arrays that a user hands to a standalone function."""

from __future__ import annotations

from typing import Any

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.event import on_gpu


def _host(values: Any) -> Any:
    """An Awkward array on the host. Checks and list offsets need the values there."""
    import awkward as ak

    if on_gpu(values):
        values = values.get()
    try:
        array = ak.Array(values if isinstance(values, ak.Array | list) else np.atleast_1d(values))
    except (TypeError, ValueError) as error:
        raise RecoError(f"A {type(values).__name__} cannot be read as an array of numbers.") from error
    return ak.to_backend(array, "cpu")


def flat_numbers(name: str, values: Any, like: int | None = None) -> np.ndarray:
    """One number for each row; a single number stands for `like` equal ones."""
    import awkward as ak

    array = _host(values)
    is_flat = array.ndim == 1 and not array.fields and not ak.any(ak.is_none(array))
    plain = ak.to_numpy(ak.drop_none(array)) if is_flat else None
    if plain is None or plain.dtype.kind not in "biuf":
        raise RecoError(f"{name} must be a flat array of numbers, not {array.type}.")
    for row in np.flatnonzero(~np.isfinite(plain))[:1]:
        raise RecoError(f"{name} must be finite, but holds {plain[row]} in row {row}.")
    if like is not None and len(plain) != like and (len(plain) != 1 or not np.isscalar(values)):
        raise RecoError(f"{name} has {len(plain):,} values where {like:,} are needed.")
    return plain if like is None else np.broadcast_to(plain, like)


def items_and_counts(name: str, values: Any) -> tuple[np.ndarray, np.ndarray]:
    """The items of a jagged or two-dimensional array, and how many each list has."""
    import awkward as ak

    array = _host(values)
    if len(array) == 0:
        return np.empty(0, int), np.empty(0, int)
    if array.ndim != 2 or ak.any(ak.is_none(array)):
        raise RecoError(f"{name} must hold one list for each track, not {array.type}.")
    return flat_numbers(name, ak.flatten(array)), ak.to_numpy(ak.num(array))


def like_input(values: np.ndarray, given: Any) -> Any:
    if on_gpu(given):
        import cupy

        return cupy.asarray(values)
    return values.copy()
