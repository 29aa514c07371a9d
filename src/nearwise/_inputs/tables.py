"""Reads tables of mixed columns: frames through narwhals, and plain arrays, rows and dicts."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearwise._inputs.columns import Column, column_of, from_values
from nearwise._inputs.dense import as_array
from nearwise._inputs.series import read_columns
from nearwise._types import Data


@dataclass(frozen=True, slots=True)
class Table:
    columns: dict[Any, Column]  # by name, or else by number
    rows: int
    named: bool
    typed: bool = True  # false for loose values, which cannot say that they are categories
    dtype: np.dtype[Any] = field(default=np.dtype(object))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, len(self.columns)

    def __len__(self) -> int:
        return self.rows


def read_table(data: Data, name: str, *, one_row: bool = False) -> Table:
    table = None if isinstance(data, np.ndarray | Sequence | Mapping) else _from_frame(data, name)
    table = _from_plain(data, name, one_row) if table is None else table
    if not table.columns:
        raise ValueError(f"{name} has no columns; give it at least one")
    return table


def _from_frame(data: Data, name: str) -> Table | None:
    import narwhals

    try:
        frame = narwhals.from_native(data, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise ValueError(f"{name} repeats a column name; make them unique. {error}") from None
    if isinstance(frame, narwhals.LazyFrame):
        raise TypeError(f"{name} is a lazy frame; collect or compute it first")
    if not isinstance(frame, narwhals.DataFrame):
        return None
    columns = dict(read_columns(frame, name))
    narrow = all(column.stored.dtype == np.float32 for column in columns.values())
    return Table(columns, len(frame), True, dtype=np.dtype("f" if narrow else object))


def _from_plain(data: Data, name: str, one_row: bool) -> Table:
    if isinstance(data, Sequence) and len(data) and isinstance(data[0], Mapping):
        keys = dict.fromkeys(key for record in data for key in record)
        data = {key: [record.get(key) for record in data] for key in keys}
    if hasattr(data, "keys"):
        return _from_mapping({key: data[key] for key in data.keys()}, name, one_row)  # noqa: SIM118
    if getattr(getattr(data, "dtype", None), "names", None):
        return _from_mapping({key: data[key] for key in data.dtype.names}, name, one_row)
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is sparse, and gower takes tables; use .toarray()")
    array = np.array(data, object) if isinstance(data, Sequence) else as_array(data, name)
    array = np.ma.array(array, mask=data.mask) if np.ma.is_masked(data) else array
    array = array[np.newaxis] if one_row and array.ndim == 1 else array
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be a table, with rows of one length, but has shape {array.shape}"
        )
    columns = {n: from_values(values, f"{name} column {n}") for n, values in enumerate(array.T)}
    return Table(columns, len(array), named=False, typed=False, dtype=array.dtype)


def _from_mapping(given: dict[Any, Any], name: str, one_row: bool) -> Table:
    if one_row and all(np.ndim(value) == 0 for value in given.values()):
        given = {key: [value] for key, value in given.items()}
    lengths = {len(value) if np.ndim(value) == 1 else -1 for value in given.values()}
    if len(lengths) > 1 or -1 in lengths:
        raise ValueError(f"{name} must be a table, with a list of one length for each column")
    columns = {key: _from_vector(values, name, key) for key, values in given.items()}
    return Table(columns, max(lengths, default=0), named=True, typed=False)


def _from_vector(values: Any, name: str, key: Any) -> Column:
    library = type(values).__module__.partition(".")[0]
    if library not in ("pandas", "polars", "pyarrow"):
        return column_of(values, f"{name} column {key!r}")
    module = sys.modules[library]
    frame = (module.table if library == "pyarrow" else module.DataFrame)({str(key): values})
    return read_table(frame, name).columns[str(key)]
