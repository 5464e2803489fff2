"""Take numeric columns from a table, whatever their names' spelling. Errors name the source, the column and the row."""

from __future__ import annotations

import functools
import re
import typing
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from reco.engine.errors import RecoError, unknown
from reco.io.unpack import check_size

LENGTH = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 1e-3, "µm": 1e-3, "μm": 1e-3}
MOMENTUM = {"gev": 1.0, "gev/c": 1.0, "mev": 1e-3, "mev/c": 1e-3}
TIME = {"ns": 1.0, "ps": 1e-3, "us": 1e3, "µs": 1e3, "μs": 1e3, "ms": 1e6, "s": 1e9}
FIELD = {"t": 1.0, "tesla": 1.0, "mt": 1e-3, "kg": 0.1, "kgauss": 0.1, "g": 1e-4, "gauss": 1e-4}
MATERIAL = {"x0": 1.0, "x/x0": 1.0, "radiation lengths": 1.0, "%": 0.01, "% x0": 0.01, "%x0": 0.01}
ENTRY = "entry number"  # the label that tells entries apart, once their lists are joined into one table
VERSION_COLUMN = "reco_format"  # in a flat table that reco wrote
Kind = type | Mapping[str, float]  # int, float, or a quantity's units with their sizes in ours
WITH_UNIT = re.compile(r"(.+?)(?:\s*[\[(]([^\[(]*)[\])]|(?:[_ ]in)?[\s_/]+(mm|cm|m|[uµμ]m|[gm]ev))", re.IGNORECASE)


@functools.lru_cache(1024)
def spelling(label: object) -> str:
    """The same for hit_id, "Hit ID" and hitId."""
    return re.sub(r"^'(.*)'$", r"\1", re.sub(r'[\s_.#"-]', "", str(label).lower()))


@functools.lru_cache(1024)
def name_and_unit(label: object) -> tuple[str, str]:
    """From a label such as "x [cm]", "x (cm)", "x / cm" or "x_cm"."""
    found = WITH_UNIT.fullmatch(str(label).strip(" \t\xa0\"'")[:200])
    return (spelling(found[1]), (found[2] or found[3] or "").strip().lower()) if found else (spelling(label), "")


def is_among(label: object, spellings: Collection[str]) -> bool:
    return spelling(label) in spellings or name_and_unit(label)[0] in spellings


class InputTable:
    """`values` has a pandas series for each of `labels` that may be asked for. `take` puts NumPy arrays in `columns`."""

    def __init__(self, name: object, labels: Sequence[object], values: Any) -> None:
        self.name = str(name)
        self.labels = [str(label).strip() for label in labels]
        self._values = values
        self.columns: dict[str, np.ndarray] = {}
        self.units: dict[str, str] = {}  # those that were stated, for the columns taken
        self._renamed: dict[str, str | None] = {}
        self._given_units: str | Mapping[str, str] = {}

    def rename(self, names: Mapping[str, str | None], units: str | Mapping[str, str] | None = None) -> Self:
        """Say what the table calls our columns, or None for one to ignore, and the unit of all lengths or of some columns."""
        self._renamed |= names
        self._given_units = units or self._given_units
        return self

    def position(self, name: str) -> int | None:
        if (label := self._renamed.get(name, name)) is None:
            return None
        tiers = [[k for k, other in enumerate(self.labels) if other == label and name in self._renamed]]
        free = [k for k, other in enumerate(self.labels) if name in self._renamed or other not in self._renamed.values()]
        tiers.append([k for k in free if spelling(self.labels[k]) == spelling(label)])
        tiers.append([k for k in free if name_and_unit(self.labels[k])[0] == spelling(label)])
        found = next(filter(None, tiers), [])
        if len(found) > 1:
            raise RecoError(f"{self.name} has two columns named {label}.")
        return found[0] if found else None

    def has(self, *names: str) -> bool:
        return all(self.position(name) is not None for name in names)

    def lacks(self, names: Sequence[str], advice: str = "") -> RecoError:
        missing = ", ".join(self._renamed.get(name) or name for name in names)
        has = ", ".join([*self.labels[:40], "..."] if len(self.labels) > 40 else self.labels)
        has = f"It has: {has}" if self.labels else "It has no header line that names any of them"
        return RecoError(f"{self.name} lacks the column{'s' if len(names) > 1 else ''} {missing}. {has}. {advice}".rstrip())

    def take(self, wanted: Mapping[str, Kind], optional: Collection[str] = ()) -> Self:
        positions = {name: self.position(name) for name in wanted}
        if missing := [name for name, position in positions.items() if position is None and name not in optional]:
            raise self.lacks(missing)
        for name, position in positions.items():
            if position is not None:
                kind = wanted[name]
                self.columns[name] = self._numbers(name, position, kind is int)
                if kind is int:
                    self.require_a_count(name)
                if not isinstance(kind, type):
                    with np.errstate(over="ignore"):
                        self.columns[name] = self.columns[name] * self._scale(name, position, kind)
        return self

    def codes(self, name: str) -> np.ndarray:
        """For a column of numbers or of text: in each row, the rank of its value among the column's distinct ones."""
        return pd.factorize(self._values[typing.cast(int, self.position(name))], sort=True)[0]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def where(self, row: int) -> str:
        return f"row {row + 1}"

    def error(self, column: str, row: int, fault: str) -> RecoError:
        label = column if (position := self.position(column)) is None else self.labels[position]
        return RecoError(f"{self.name}, column {label}, {self.where(row)}: {fault}{'' if fault.endswith('?') else '.'}")

    def require(self, column: str, sound: np.ndarray, fault: str) -> None:
        """Raise for the first row that is not sound. `fault` may hold {} for that row's value."""
        for row in np.flatnonzero(~sound)[:1]:
            raise self.error(column, row, fault.format(self.columns[column][row] if column in self.columns else ""))

    def event_keys(self) -> list[np.ndarray]:
        """The columns that together tell events apart, if there are any. Event numbers start again in each run."""
        if "event_id" not in self.columns:
            return []
        return [self.codes("run"), self["event_id"]] if self.has("run") else [self["event_id"]]

    def require_unique(self, column: str) -> None:
        """Within each event."""
        keys = pd.DataFrame(dict(enumerate([self[column], *self.event_keys()])))
        self.require(column, ~keys.duplicated().to_numpy(), f"an earlier row has the {column} {{}} too")

    def require_version(self, version: int) -> None:
        """Of a format of our own. Without that column, the version is 1."""
        if self.take({VERSION_COLUMN: int}, [VERSION_COLUMN]).has(VERSION_COLUMN):
            self.require(VERSION_COLUMN, self[VERSION_COLUMN] == version, "version {} needs a newer release of reco")

    def require_a_count(self, name: str) -> None:
        """Channels and time bins are counted. A column such as "time [ns]" holds something else."""
        label = self.labels[typing.cast(int, self.position(name))]
        unit = name_and_unit(label)[1]
        if unit in LENGTH | TIME and self._renamed.get(name) != label:
            raise RecoError(f"{self.name}, column {label}: it must count channels, frames or time bins, and it holds {unit}.")

    def _scale(self, name: str, position: int, units: Mapping[str, float]) -> float:
        label = self.labels[position]
        given = self._given_units
        argument = (given if units is LENGTH else "") if isinstance(given, str) else given.get(name, "")
        in_label = name_and_unit(label)[1]
        if in_label not in units and self._renamed.get(name) and spelling(self._renamed[name]) == spelling(label):
            in_label = ""  # the brackets are part of a name that the user gave, such as pos[0]
        stated = [unit.lower() for unit in (argument, in_label) if unit]
        if strange := [unit for unit in stated if unit not in units]:
            raise RecoError(f"{self.name}, column {label}: {unknown('unit', strange[0], units)}")
        if len({units[unit] for unit in stated}) > 1:
            raise RecoError(f"{self.name}, column {label}: its name says {in_label}, but the units given say {argument}.")
        self.units |= {name: stated[0]} if stated else {}
        return units[stated[0]] if stated else 1.0

    def _from_text(self, name: str, text: pd.Series) -> pd.Series:
        return pd.to_numeric(text, errors="coerce", dtype_backend="numpy_nullable")

    def _lost_digits(self, position: int, numbers: np.ndarray) -> np.ndarray:
        """Whole numbers so large that their neighbours would be stored as the same float."""
        kind = self._values[position].dtype
        return np.abs(numbers) >= 2.0 ** (np.finfo(f"f{kind.itemsize}" if kind.kind == "f" else float).nmant + 1)

    def _numbers(self, name: str, position: int, whole: bool) -> np.ndarray:
        given = values = self._values[position]
        if whole and isinstance(given.dtype, np.dtype) and np.can_cast(given.dtype, np.int64) and given.dtype.kind != "b":
            return given.to_numpy(np.int64)
        self.require(name, given.notna().to_numpy(), "the value is missing")
        if given.dtype.kind not in "iuf":
            text = given.astype("string").str.replace("\N{MINUS SIGN}", "-").str.strip()
            values = self._from_text(name, text)
        if whole and values.dtype.kind in "iu" and values.notna().all() and (values < 2**63).all():
            return values.to_numpy(np.int64)
        numbers = values.to_numpy(float, na_value=np.nan)
        checks = {"is not a finite number": np.isfinite(numbers)}
        if whole:
            checks["is not a whole number"] = numbers == np.round(numbers)
            lost = "has lost digits as a float, or does not fit 63 bits. Save ids as whole numbers"
            checks[lost] = ~self._lost_digits(position, numbers)
        for fault, sound in checks.items():
            for row in np.flatnonzero(~sound)[:1]:
                raise self.error(name, row, f"{str(given.iloc[row])[:80]!r} {fault}")
        return numbers.astype(np.int64) if whole else numbers


class Entry(InputTable):
    """One row of a table whose cells are lists: an event, as ROOT trees hold them. `singles` has its other cells."""

    def __init__(
        self, name: str, labels: Sequence[object], lists: Mapping[int, Any], singles: Mapping[int, Any], number: int
    ) -> None:
        lengths = {labels[k]: len(values) for k, values in lists.items()}
        if len(set(lengths.values())) > 1:
            raise RecoError(f"{name}: its lists differ in length: {lengths}.")
        check_size(name, rows := max(lengths.values()), len(lists) + len(singles))
        super().__init__(name, labels, {**lists, **{k: value.repeat(rows) for k, value in singles.items()}})
        self.number = number
        self.singles = InputTable(name, [label if k in singles else "" for k, label in enumerate(labels)], singles)
