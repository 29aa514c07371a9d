"""Reads sequences whose rows are Python objects: sets, and rows of codes."""

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearwise._inputs.dense import (
    as_array,
    checked_rows,
    column_names,
    frame_column,
    holds_exactly,
    is_missing,
    may_be_rounded,
    not_finite,
)
from nearwise._kernels import engine
from nearwise._types import Array, Data

SET_COLUMNS = 2**31 - 1  # elements are numbered as they come, and unused columns cost nothing
_INFINITIES = frozenset([np.inf, -np.inf])


@dataclass(frozen=True, slots=True)
class Sets:
    sets: list[Set[Any]]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.sets), SET_COLUMNS

    def __len__(self) -> int:
        return len(self.sets)


def first_item(data: Data) -> Any:
    """The first that is not missing, of a list, a series or a 1-D array; otherwise None."""
    if isinstance(data, Sequence) or len(getattr(data, "shape", ())) == 1:
        return next((item for item in data if not _is_absent(item)), None)
    return None


def _is_absent(item: Any) -> bool:
    return not hasattr(item, "__len__") and np.ndim(item) == 0 and is_missing(item)


def is_empty_list(data: Data) -> bool:
    return getattr(data, "shape", None) == (0,) or (isinstance(data, list | tuple) and not data)


def is_sets(data: Data) -> bool:
    return isinstance(data, Set) or isinstance(first_item(data), Set)


def read_sets(data: Data, name: str, *, one_row: bool = False) -> Sets:
    if isinstance(data, Set):
        if not one_row:
            raise TypeError(f"{name} is one set, but must be a list of sets, one for each row")
        return Sets([data])
    sets = list(data)
    if not all(issubclass(kind, Set) for kind in set(map(type, sets))):
        row = next(row for row, item in enumerate(sets) if not isinstance(item, Set))
        raise TypeError(f"{name} row {row} is {sets[row]!r}, but other rows are sets")
    return Sets(sets)


def read_codes(data: Data, name: str, *, one_row: bool = False) -> Array:
    """As numbers if float64 holds them all, and otherwise as objects."""
    if type(data) is list and (array := engine.read_lists(data)) is not None:
        return array
    array = as_array(data, name)
    array = array[np.newaxis] if array.ndim == 1 and one_row else array
    if array.ndim != 2 or not array.size or np.ma.is_masked(data):
        return checked_rows(data, array, name)
    rounded = may_be_rounded(data, array)
    if isinstance(data, Sequence) and (rounded or array.dtype.kind in "US"):
        array = np.array(data, object, ndmin=2)  # NumPy would turn 1 and "1" into text alike
    elif rounded and (columns := column_names(data)) and np.ndim(data) == 2:
        parts = (frame_column(data, columns, place) for place in range(len(columns)))
        array = np.column_stack([part.astype(object) for part in parts])
    if array.dtype.kind not in "USTO" and holds_exactly(array):
        return checked_rows(array, array, name)
    array = array.astype(object)
    _check_codes(array, name)
    return array


def _check_codes(array: Array, name: str) -> None:
    with suppress(TypeError):  # from a code that cannot be hashed
        codes = set(array.flat)
        if not any(map(is_missing, codes)) and codes.isdisjoint(_INFINITIES):
            return
    for (row, column), code in np.ndenumerate(array):
        place = f"{name} row {row}, column {column}"
        try:
            hash(code)
        except TypeError:
            raise TypeError(f"{place} is {code!r}, not a single value; expand or drop it") from None
        if is_missing(code):
            raise ValueError(f"{place} is missing; fill it, or use gower")
        if code in _INFINITIES:
            raise not_finite(float(code), name, row, column)
