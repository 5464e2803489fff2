"""Check the keys and values of a section of a detector's description."""

from __future__ import annotations

from typing import Any

from reco.engine.errors import RecoError, unknown

FARTHEST = 2e4  # mm from the origin
LARGEST_COUNT = 10**6
Keys = dict[str, tuple[str, Any]]  # each key's kind of value, and its default
REQUIRED = object()
TUBE_KEYS: Keys = {"radius": ("length", REQUIRED), "material": ("material", REQUIRED)}
# Each kind's types, range and wording. A kind in the plural is a list of them.
KINDS: dict[str, tuple[tuple[type, ...], tuple[float, float] | None, str]] = {
    "number": ((int, float), (-FARTHEST, FARTHEST), "a number"),
    "length": ((int, float), (1e-4, FARTHEST / 2), f"a positive length in mm, up to {FARTHEST / 2:g}"),
    "material": ((int, float), (0, 1), "a share of a radiation length from 0 to 1, such as 0.01 for 1%"),
    "angle": ((int, float), (-1, 1), "an angle in radians from -1 to 1"),
    "count": ((int,), (1, LARGEST_COUNT), f"a whole number from 1 to {LARGEST_COUNT:,}"),
    "positive": ((int, float), (1e-6, 1e9), "a positive number"),
    "switch": ((bool,), None, "true or false"),
    "name": ((str,), None, "a name in quotes"),
    "section": ((dict,), None, "a [section]"),
}


def _fits(value: Any, kind: str) -> bool:
    if kind not in KINDS:
        return isinstance(value, list) and bool(value) and all(_fits(item, kind[:-1]) for item in value)
    types, limits, _ = KINDS[kind]
    return type(value) in types and (limits is None or limits[0] <= value <= limits[1])


def checked(section: dict[str, Any], keys: Keys) -> dict[str, Any]:
    for key, value in section.items():
        if key not in keys:
            raise unknown("key", key, keys)
        if not _fits(value, kind := keys[key][0]):
            wanted = KINDS[kind][2] if kind in KINDS else f"a list whose every entry is {KINDS[kind[:-1]][2]}"
            raise RecoError(f"{key} must be {f'written [[{key}]]' if kind == 'sections' else wanted}, not {value!r:.80}.")
    if missing := [key for key, (_, default) in keys.items() if default is REQUIRED and key not in section]:
        raise RecoError(f"{missing[0]} is missing.")
    return {key: section.get(key, default) for key, (_, default) in keys.items()}
