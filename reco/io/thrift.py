"""Thrift's compact protocol, in which a Parquet file's footer is written.

A struct is read as {field number: (type, value)}, and a list as (type of its items, items). Writing that gives the same bytes.
"""

from __future__ import annotations

import itertools
from typing import Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)
STOP = 0
LONG_LIST = 15  # in place of a list's length, which then follows

Struct = dict[int, tuple[int, Any]]


class Reader:
    def __init__(self, data: bytes) -> None:
        self._bytes = iter(data)

    def _unsigned(self) -> int:
        """Seven bits in each byte, the lowest first. The eighth says that more follow."""
        number = 0
        shift = 0
        for byte in self._bytes:
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
            shift += 7
        return number

    def _signed(self) -> int:
        number = self._unsigned()
        return (number >> 1) ^ -(number & 1)

    def _take(self, count: int) -> bytes:
        return bytes(itertools.islice(self._bytes, count))

    def _list(self) -> tuple[int, list[Any]]:
        length, kind = divmod(next(self._bytes), 16)
        if length == LONG_LIST:
            length = self._unsigned()
        return kind, [self._value(kind) for _ in range(length)]

    def _value(self, kind: int) -> Any:
        if I16 <= kind <= I64:
            return self._signed()
        if kind == STRUCT:
            return self.struct()
        if kind == BINARY:
            return self._take(self._unsigned())
        if kind == LIST:
            return self._list()
        if kind in (TRUE, FALSE, BYTE, DOUBLE):
            return self._take(8 if kind == DOUBLE else 1)
        raise ValueError(f"Parquet has no use for Thrift's type {kind}.")

    def struct(self) -> Struct:
        fields: Struct = {}
        number = 0
        for header in self._bytes:
            if header == STOP:
                break
            step, kind = divmod(header, 16)
            number = number + step if step else self._signed()
            fields[number] = (kind, None if kind in (TRUE, FALSE) else self._value(kind))  # a field's type holds its truth
        return fields


class Encoded(bytes):
    """A struct that is written already."""


class Writer:
    def __init__(self) -> None:
        self.data = bytearray()

    def unsigned(self, number: int) -> None:
        while number >= 0x80:
            self.data.append(number & 0x7F | 0x80)
            number >>= 7
        self.data.append(number)

    def _list(self, kind: int, items: list[Any]) -> None:
        self.data.append(16 * min(len(items), LONG_LIST) + kind)
        if len(items) >= LONG_LIST:
            self.unsigned(len(items))
        for item in items:
            self._value(kind, item)

    def _value(self, kind: int, value: Any) -> None:
        if I16 <= kind <= I64:
            self.unsigned((value << 1) ^ (value >> 63))
        elif kind == STRUCT and not isinstance(value, Encoded):
            self.struct(value)
        elif kind == LIST:
            self._list(*value)
        elif value is not None:
            if kind == BINARY:
                self.unsigned(len(value))
            self.data += value

    def struct(self, fields: Struct, before: int = 0) -> None:
        for number, (kind, value) in fields.items():
            if 0 < number - before < 16:
                self.data.append(16 * (number - before) + kind)
            else:
                self.data.append(kind)
                self._value(I16, number)
            self._value(kind, value)
            before = number
        self.data.append(STOP)


def encoded(fields: Struct, before: int = 0) -> Encoded:
    """before: the number of the last field that is written already."""
    writer = Writer()
    writer.struct(fields, before)
    return Encoded(writer.data)


def unsigned(number: int) -> bytes:
    writer = Writer()
    writer.unsigned(number)
    return bytes(writer.data)
