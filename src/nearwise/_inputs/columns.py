"""One column of a table: which rows have a value, and what kind of values they are."""

from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from nearwise._grouping import distinct_objects
from nearwise._inputs.dense import is_missing
from nearwise._types import Array

NUMBERS, BOOLEANS, TIMES, DURATIONS = "numbers", "booleans", "times", "durations"
TEXT, OBJECTS, NOTHING = "text", "mixed objects", "nothing"
_BY_DTYPE = {"f": NUMBERS, "i": NUMBERS, "u": NUMBERS, "b": BOOLEANS, "M": TIMES, "m": DURATIONS}
_TEXT_TYPES = (str, type(None), float)  # of text, and of what stands for missing text
_CONTAINERS = (list, tuple, dict, set)


@dataclass(frozen=True, slots=True)
class Column:
    known: Array  # a mask of the rows that have a value
    stored: Array  # their values; objects only if no NumPy type holds them exactly
    holds: str
    categorical: bool = False
    levels: list[Any] | None = None  # if it is ordered
    codes: Array | None = None  # if each value is stored once, which of them those rows have

    @property
    def values(self) -> Array:
        return self.first_values(None)

    def first_values(self, count: int | None) -> Array:
        return self.stored[:count] if self.codes is None else self.stored[self.codes[:count]]

    @property
    def kind(self) -> str:
        if self.levels is not None:
            return "ordinal"
        measured = self.holds in (NUMBERS, TIMES, DURATIONS) and not self.categorical
        return "numeric" if measured else "nominal"


def column_of(values: Any, place: str) -> Column:
    return from_values(values if isinstance(values, np.ndarray) else as_objects(values), place)


def as_objects(values: Any) -> Array:
    return np.fromiter(values, object)


def from_codes(distinct: list[Any], codes: Array, place: str) -> Column:
    """`distinct` has the values in the order met. A code of -1 stands for a missing one."""
    if set(map(type, distinct)) == {str}:
        stored, holds = as_objects(distinct), TEXT
    else:
        column = _from_each_value(as_objects(distinct), place, None)
        stored, holds = column.stored, column.holds
        if not all_true(column.known):
            places = np.where(column.known, column.known.cumsum() - 1, -1)
            codes = np.concatenate([places, [-1]])[codes]
    known = codes >= 0
    return Column(known, stored, holds, codes=codes if all_true(known) else codes[known])


def all_true(mask: Array) -> bool:
    """A third of the time of `mask.all()` on a short column."""
    return bool(np.count_nonzero(mask) == len(mask))


def from_values(values: Array, place: str, known: Array | None = None) -> Column:
    """`values` are those of the rows in the mask `known`, but may still hold missing ones."""
    plain = known is None and type(values) is np.ndarray
    if plain and values.dtype.kind in _BY_DTYPE and len(values):
        if all_true(present := values == values):
            return Column(present, values, _BY_DTYPE[values.dtype.kind])
    elif plain and values.dtype.kind in "OUT":
        values = values.astype(object, copy=False)
        kinds = set(map(type, values))
        if str in kinds and all(kind in _TEXT_TYPES or kind.__name__ == "NAType" for kind in kinds):
            return from_codes(*distinct_objects(values), place)
    return _from_each_value(values, place, known)


def _from_each_value(values: Array, place: str, known: Array | None) -> Column:
    present = np.ones(len(values), bool)
    if type(values) is not np.ndarray:
        present, values = ~np.ma.getmaskarray(values), np.ma.getdata(values)
    values = values.astype(object) if values.dtype.kind in "UST" else values
    kinds = set(map(type, values)) if values.dtype.kind == "O" else set()
    if kinds <= {float, int, bool}:
        present &= values == values
    elif kinds != {str}:
        others = values[[not isinstance(value, str | Real) for value in values]]
        if any(issubclass(kind, _CONTAINERS) for kind in kinds) or any(map(np.ndim, others)):
            raise TypeError(f"{place} holds containers, not single values; expand or drop it")
        present &= ~np.fromiter(map(is_missing, values), bool, len(values))
    if known is None:
        known = present
    else:
        known[known] = present
    values = values if all_true(present) else values[present]
    if len(values) == 0:
        return Column(known, values, NOTHING)
    if values.dtype.kind == "O":
        try:
            return Column(known, *_from_objects(values))
        except OverflowError as error:
            raise ValueError(f"{place} holds a number too large for float64; rescale it") from error
    if values.dtype.kind not in _BY_DTYPE:
        raise TypeError(f"{place} has dtype {values.dtype}; convert it to real numbers or text")
    return Column(known, values, _BY_DTYPE[values.dtype.kind])


def _from_objects(values: Array) -> tuple[Array, str]:
    kinds = set(map(type, values))

    def all_are(*classes: type) -> bool:
        return all(issubclass(kind, classes) for kind in kinds)

    if all_are(str, bytes):
        return values, TEXT
    if all_are(bool, np.bool_):
        return values.astype(bool), BOOLEANS
    if all_are(date, np.datetime64):
        return np.array([_instant(value) for value in values]), TIMES
    if all(kind.__name__ == "Period" for kind in kinds):
        return np.array([value.start_time.asm8 for value in values]), TIMES
    if all_are(time):
        seconds = [60 * (60 * value.hour + value.minute) + value.second for value in values]
        return np.array(seconds, "m8[s]") + np.array(
            [v.microsecond for v in values], "m8[us]"
        ), DURATIONS
    if all_are(timedelta, np.timedelta64):
        spans = [np.timedelta64(getattr(value, "asm8", value)) for value in values]
        return np.array(spans), DURATIONS
    if not all_are(Real, Decimal, np.bool_):
        return values, OBJECTS
    floats = values.astype(np.float64)
    large = values[abs(floats) >= 2**53]
    return values if any(isinstance(value, Integral) for value in large) else floats, NUMBERS


def _instant(value: Any) -> Any:
    if hasattr(value, "asm8"):  # pandas' keeps nanoseconds, in UTC
        return value.asm8
    if getattr(value, "tzinfo", None) is not None:
        value = value.replace(tzinfo=None) - value.utcoffset()
    return np.datetime64(value)
