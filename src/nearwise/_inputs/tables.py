"""Reads tables of mixed columns: frames through narwhals, and plain arrays, rows and dicts."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from nearwise._inputs.dense import as_array, is_missing
from nearwise._types import Array, Data

NUMBERS, BOOLEANS, TIMES, DURATIONS = "numbers", "booleans", "times", "durations"
TEXT, OBJECTS, NOTHING = "text", "mixed objects", "nothing"
_BY_DTYPE = {"f": NUMBERS, "i": NUMBERS, "u": NUMBERS, "b": BOOLEANS, "M": TIMES, "m": DURATIONS}


@dataclass(frozen=True, slots=True)
class Column:
    known: Array  # a mask of the rows that have a value
    values: Array  # of those rows; of objects only if no NumPy type holds them exactly
    holds: str
    categorical: bool = False
    levels: list[Any] | None = None  # if it is ordered

    @property
    def kind(self) -> str:
        if self.levels is not None:
            return "ordinal"
        measured = self.holds in (NUMBERS, TIMES, DURATIONS) and not self.categorical
        return "numeric" if measured else "nominal"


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
    columns = {series.name: _from_series(series, name) for series in frame.iter_columns()}
    narrow = all(dtype == narwhals.Float32 for dtype in frame.schema.dtypes())
    return Table(columns, len(frame), True, dtype=np.dtype("f" if narrow else object))


def _from_series(series: Any, name: str) -> Column:
    import narwhals

    dtype, place = series.dtype, f"{name} column {series.name!r}"
    if dtype.is_nested():
        raise TypeError(f"{place} holds {dtype}, not single values; expand or drop it")
    arrow = _as_arrow(series)
    if arrow is not None and dtype in (narwhals.String, narwhals.Categorical):
        return _from_arrow(arrow, place)
    known, present = ~series.is_null().to_numpy().astype(bool), series.drop_nulls()
    if dtype == narwhals.Datetime and dtype.time_zone is not None:
        present = present.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    plain = dtype.is_float() or dtype.is_temporal() or dtype.is_boolean() or dtype.is_integer()
    if plain and dtype not in (narwhals.Int128, narwhals.UInt128, narwhals.Time):
        values = present.to_numpy()
    else:
        values = np.fromiter(present.to_list(), object, len(present))
    column = _from_values(values, place, known)
    if dtype not in (narwhals.Categorical, narwhals.Enum):
        return column
    return replace(column, categorical=True, levels=_levels(getattr(dtype, "categories", None)))


def _as_arrow(series: Any) -> Any:
    native = series.to_native()
    if hasattr(getattr(native, "dtype", None), "pyarrow_dtype"):
        return native.array.__arrow_array__()
    return native if series.implementation.is_pyarrow() else None


def _from_arrow(values: Any, place: str) -> Column:
    """Narwhals has neither the order of a dictionary nor the nulls inside it."""
    column = _from_values(np.fromiter(values.to_pylist(), object, len(values)), place)
    if not hasattr(values.type, "ordered"):
        return column
    order = values.unify_dictionaries().combine_chunks().dictionary.to_pylist()
    return replace(column, categorical=True, levels=_levels(order if values.type.ordered else None))


def _levels(order: Any) -> list[Any] | None:
    return None if order is None else [level for level in order if not is_missing(level)]


def column_of(values: Any, place: str) -> Column:
    if not isinstance(values, np.ndarray):
        values = np.fromiter(values, object)
    return _from_values(values, place)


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
    columns = {n: _from_values(values, f"{name} column {n}") for n, values in enumerate(array.T)}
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


def _from_values(values: Array, place: str, known: Array | None = None) -> Column:
    """`values` are those of the rows in the mask `known`, but may still hold missing ones."""
    known = np.ones(len(values), bool) if known is None else known.copy()
    present = ~np.ma.getmaskarray(values)
    values = np.ma.getdata(values)
    values = values.astype(object) if values.dtype.kind in "UST" else values
    if values.dtype.kind != "O":
        present &= values == values
    elif set(map(type, values)) != {str}:
        if any(map(np.ndim, values[[not isinstance(value, str | Real) for value in values]])):
            raise TypeError(f"{place} holds sequences, not single values; expand or drop it")
        present &= ~np.fromiter(map(is_missing, values), bool, len(values))
    known[known] = present
    values = values if present.all() else values[present]
    if len(values) == 0:
        return Column(known, values, NOTHING)
    if values.dtype.kind == "O":
        return Column(known, *_from_objects(values))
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
