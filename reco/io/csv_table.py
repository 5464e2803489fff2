"""Read named numeric columns from a text table as people save it. Errors name the file, the column and the row."""

from __future__ import annotations

import csv
import io
import re
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import pandas as pd

from reco.engine.errors import RecoError

SEPARATORS = (",", ";", "\t", "|", " ")
HEADER_SEARCH_LINES = 100
LARGEST_EXACT_FLOAT = 2**53


class CsvTable:
    """`wanted` maps each column to int or float. Other columns, empty rows, comments and a title are passed over."""

    def __init__(self, path: Path, wanted: Mapping[str, type], optional: Collection[str] = ()) -> None:
        self.path, self.columns = path, dict[str, np.ndarray]()
        text = self._text()
        self._header_line, separator, names = self._header(text, [name for name in wanted if name not in optional])
        if twice := [name for name in wanted if names.count(name) > 1]:
            raise RecoError(f"{path} has two columns named {twice[0]}.")
        self._decimal_comma = separator != ","
        self._frame = self._parse(text, separator, len(names))
        self.columns = {name: self._numbers(name, names.index(name), kind) for name, kind in wanted.items() if name in names}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def error(self, column: str, row: int, fault: str) -> RecoError:
        line = self._header_line + 1 + self._frame.index[row]
        return RecoError(f"{self.path}, column {column}, row {row + 1} (line {line}): {fault}.")

    def require(self, column: str, sound: np.ndarray, fault: str) -> None:
        """Raise for the first row that is not sound. `fault` may hold {} for that row's value."""
        for row in np.flatnonzero(~sound)[:1]:
            raise self.error(column, row, fault.format(self.columns[column][row] if column in self.columns else ""))

    def _text(self) -> str:
        try:
            with self.path.open("rb") as file:
                source = fsspec.compression.compr[fsspec.utils.infer_compression(self.path.name)](file, mode="rb")
                return io.TextIOWrapper(source, encoding="utf-8-sig", errors="replace").read()
        except (OSError, EOFError, zlib.error) as error:
            raise RecoError(f"Cannot read {self.path}: {getattr(error, 'strerror', None) or error}.") from error

    def _header(self, text: str, required: list[str]) -> tuple[int, str, list[str]]:
        if "\0" in text[:1000]:
            raise RecoError(f"{self.path} is not UTF-8 text. If it is UTF-16 or a spreadsheet, save it as CSV in UTF-8.")
        best: tuple[int, int, str, list[str]] = (0, 0, ",", [])
        for number, line in enumerate(text[:100_000].split("\n")[:HEADER_SEARCH_LINES], start=1):
            for separator in SEPARATORS:
                fields = (
                    line.split() if separator == " " else next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                )
                names = [re.sub(r"[\s-]+", "_", field.strip(" \t\xa0\"'#").lower()) for field in fields]
                if (found := len(set(names) & set(required))) > best[0]:
                    best = found, number, separator, names
        if missing := [name for name in required if name not in best[3]]:
            has = f"It has: {', '.join(best[3])}" if best[0] else "It has no header line that names any of them"
            raise RecoError(f"{self.path} lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}. {has}.")
        return best[1:]

    def _parse(self, text: str, separator: str, width: int) -> pd.DataFrame:
        body = "".join(text.split("\n", self._header_line)[self._header_line :])
        if "#" in body:
            body = re.sub(r"(?m)^[ \t]*#.*$", "", body)
        options: dict[str, Any] = {"sep": r"\s+" if separator == " " else separator, "skipinitialspace": True}
        options |= {"skip_blank_lines": False, "keep_default_na": False, "na_values": [""], "low_memory": False}
        # Empty lines keep their place and a line of our own fixes the width, so row k is line k after the header.
        padding = "\n" * (self._header_line - 1) + separator.join("0" * (width + 1)) + "\n"
        try:
            frame = pd.read_csv(
                io.StringIO(padding + body),
                skiprows=self._header_line - 1,
                header=None,
                dtype_backend="numpy_nullable",
                **options,
            )
        except pd.errors.ParserError as error:
            raise RecoError(f"{self.path} has {width} columns, but not every row does: {str(error).strip()}") from error
        self._frame = frame = frame.iloc[1:].reset_index(drop=True).dropna(how="all")
        self.require(str(width + 1), frame[width].isna().to_numpy(), f"the header names only {width} columns")
        return frame

    def _numbers(self, name: str, position: int, kind: type) -> np.ndarray:
        given = values = self._frame[position]
        self.require(name, given.notna().to_numpy(), "the value is missing")
        if not pd.api.types.is_numeric_dtype(given):
            text = given.astype("string").str.replace("\N{MINUS SIGN}", "-").str.strip()
            values = pd.to_numeric(text.str.replace(",", ".") if self._decimal_comma else text, errors="coerce")
        if kind is int and pd.api.types.is_signed_integer_dtype(values) and values.notna().all():
            return values.to_numpy(np.int64)
        numbers = values.to_numpy(float, na_value=np.nan)
        checks = {"is not a finite number": np.isfinite(numbers)}
        if kind is int:
            checks["is not a whole number"] = numbers == np.round(numbers)
            checks["has lost digits as a float, or does not fit 63 bits"] = np.abs(numbers) < LARGEST_EXACT_FLOAT
        for fault, sound in checks.items():
            for row in np.flatnonzero(~sound)[:1]:
                raise self.error(name, row, f"{str(given.iloc[row])!r} {fault}")
        return numbers.astype(np.int64 if kind is int else float)
