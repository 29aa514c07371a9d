"""Reads arrays, lists, frames and tensors as 2-D arrays of real numbers."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from nearwise._kernels import engine
from nearwise._types import Array, Data

_EXACT_INTEGERS = 2**53  # float64 holds every integer up to here
_KERNEL_TYPES = frozenset(np.dtype(code) for code in "fdbhilqBHILQ?")
_FLOAT_TYPES = frozenset(np.dtype(code) for code in "fd")
_SLICE_VALUES = 1 << 18  # checks take this many at a time, to stay small and interruptible
_IN_MEMORY = ("__array_interface__", "__dlpack__", "tobytes", "tocsr", "packed")

Columns = tuple[Any, ...] | None


def is_plain(data: Data) -> bool:
    """Whether it is rows of floats, which need no reading."""
    return (
        type(data) is np.ndarray and data.dtype in _FLOAT_TYPES and data.ndim == 2 and data.size > 0
    )


def read_dense(data: Data, name: str, *, one_row: bool = False, missing: bool = False) -> Array:
    """The rows of `data`, without a copy where possible. `one_row` lets 1-D input be a row.

    NaN and infinity are left for the kernels to notice as they read. With `missing`, None, NA and
    masked values become NaN.
    """
    if is_plain(data):
        return cast(Array, data)
    if type(data) is list and (array := engine.read_lists(data)) is not None:
        return array
    return checked_rows(data, as_array(data, name), name, one_row=one_row, missing=missing)


def checked_rows(
    data: Data, array: Array, name: str, *, one_row: bool = False, missing: bool = False
) -> Array:
    """As `read_dense`, given what `as_array` made of `data`."""
    if array.ndim == 1 and one_row:
        array = array[np.newaxis]
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D, a row per item, but has shape {array.shape}. "
            + _reshaping_advice(array)
        )
    if array.shape[1] == 0:
        raise ValueError(f"{name} has no columns; give it at least one")
    masked = np.ma.is_masked(data)
    if masked and missing:
        array = np.where(data.mask, np.nan, array if array.dtype.kind == "f" else array.astype("O"))
    elif masked:
        row, column = np.argwhere(np.atleast_2d(data.mask))[0]
        raise ValueError(f"{_cell(name, row, column, None)} is masked; fill it or drop the row")
    if array.dtype.kind == "O":
        if missing:
            array = np.where(np.vectorize(is_missing, [bool])(array), np.nan, array)
        return _from_objects(array, name, column_names(data))
    check_kind(array.dtype, name)
    if array.dtype.kind in "iu":
        check_integers(array, lambda row, column: _cell(name, row, column, None))
    elif may_be_rounded(data, array):
        _check_conversion(data, array, name)
    return array


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def column_names(data: Data) -> Columns:
    """The names of a frame's columns, or of the values in one row of a pandas frame."""
    if isinstance(data, np.ndarray):
        return None
    for attribute in ("column_names", "columns", "index"):
        names = getattr(data, attribute, None)
        if names is not None and not callable(names):
            return tuple(names.tolist() if hasattr(names, "tolist") else names)
    return None


def column_order(columns: Columns, model: Columns, names: tuple[str, str]) -> list[int] | None:
    """How to reorder `columns` to get `model`, if the two differ but share any name."""
    if not (columns and model and columns != model and {*columns} & {*model}):
        return None
    if odd := {*columns} ^ {*model}:
        raise ValueError(
            f"{names[0]} and {names[1]} must have the same columns, but only one has "
            f"{sorted(odd, key=str)}. Select the same ones, or pass arrays to go by position."
        )
    places = {column: place for place, column in enumerate(columns)}
    if len(places) < max(len(columns), len(model)):
        raise ValueError(f"{names[0]} and {names[1]} repeat a column name; make them unique")
    return [places[column] for column in model]


def kernel_type(array: Array) -> np.dtype[Any]:
    if array.dtype.kind == "f":
        return np.dtype(np.float32 if array.itemsize <= 4 else np.float64)
    return array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")


def is_kernel_ready(array: Array) -> bool:
    return (
        array.dtype in _KERNEL_TYPES
        and array.flags.aligned
        and (array.strides[1] == array.itemsize or array.shape[1] == 1)
    )


def aligned(array: Array) -> Array:
    """Dask, and pickles with buffers of their own, can leave an array at any address."""
    return array if array.flags.aligned else array.copy()


def kernel_ready(array: Array) -> Array:
    return array if is_kernel_ready(array) else clean_copy(array)


def clean_copy(array: Array) -> Array:
    copy = np.empty(array.shape, kernel_type(array))
    by_columns = array.dtype in _KERNEL_TYPES and array.strides[0] == array.itemsize >= 4
    # Bands that fit the cache make NumPy's own transposing copy several times faster.
    for rows in slices(array, max(1 << 16, 64 * array.shape[1])):
        if by_columns and array.flags.aligned:
            floats = f"f{array.itemsize}"
            engine.rows_from_columns(array[rows].T.view(floats), copy[rows].view(floats))
        else:
            with np.errstate(over="ignore"):
                copy[rows] = array[rows]
    return copy


def check_finite(
    array: Array, name: str, chosen: Array | None = None, missing: bool = False
) -> None:
    """Refuse infinity, and NaN unless it means `missing`, in the rows of the mask `chosen`."""
    if array.dtype.kind != "f":
        return
    for rows in slices(array):
        part = array[rows]
        finite = np.isfinite(part)
        if part.itemsize > 8:
            finite &= abs(part) <= sys.float_info.max
        if missing:
            finite |= np.isnan(part)
        if chosen is not None:
            finite[~chosen[rows]] = True
        if not finite.all():
            row, column = np.argwhere(~finite)[0]
            raise not_finite(part[row, column], name, rows.start + row, column) from None


def not_finite(value: Any, name: str, row: int, column: int) -> ValueError:
    return ValueError(
        f"{_cell(name, row, column, None)} is "
        f"{'NaN' if np.isnan(value) else f'infinite ({value!s})'}; "
        "distances need finite values, so drop the row or fill the value"
    )


def check_kind(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind not in "fiub":
        raise TypeError(f"{name} has dtype {dtype}; {_remedy(dtype.kind)}")


def slices(array: Any, values: int = _SLICE_VALUES) -> Iterable[slice]:
    rows, step = array.shape[0], values // array.shape[1] or 1
    if 0 < rows <= step:  # a generator would be most of a tiny input's check
        return (slice(0, rows),)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def _cell(name: str, row: int, column: int, columns: Columns) -> str:
    return f"{name} row {row}, column {repr(columns[column]) if columns else column}"


def _remedy(kind: str) -> str:
    if kind in "mM":
        return "turn times into numbers first, such as seconds since the earliest"
    if kind == "c":
        return "put real and imaginary parts in separate columns"
    return "convert it to plain real numbers"


def _reshaping_advice(array: Array) -> str:
    if array.ndim == 0:
        return "If it was meant for another argument, pass it by name, as in k= or metric=."
    if array.dtype.kind == "O":
        return "Use np.stack on a column of vectors."
    return "Use .reshape(-1, 1) for a single column or .reshape(1, -1) for a single row."


def is_stored(data: Data) -> bool:
    """Whether it has rows by slice, and is not one of the kinds that NumPy reads in place."""
    shape = getattr(data, "shape", None)
    return (
        isinstance(shape, (tuple, list))
        and not isinstance(data, np.ndarray)
        and len(shape) == 2
        and all(isinstance(size, int | np.integer) and size > 0 for size in shape)
        and hasattr(data, "__getitem__")
        and not any(hasattr(data, attribute) for attribute in _IN_MEMORY)
        and column_names(data) is None
    )


def decoded(data: Data) -> Data:
    """Arrow hands NumPy some value for each null in a dictionary, and polars no 128-bit integer."""
    arrow, polars = sys.modules.get("pyarrow"), sys.modules.get("polars")
    if polars and isinstance(data, polars.Series) and "Int128" in str(data.dtype):
        return np.array(data.to_list(), object)
    if polars and isinstance(data, polars.DataFrame) and "Int128" in str(set(data.dtypes)):
        return np.array(data.rows(), object) if len(data) else np.empty(data.shape)
    if arrow and isinstance(data, arrow.Table):
        return arrow.table([*map(decoded, data.columns)], data.column_names)
    if arrow and isinstance(data, arrow.ChunkedArray) and arrow.types.is_dictionary(data.type):
        # A cast would be faster, but there is none for string views.
        return arrow.array(data.to_pylist(), data.type.value_type) if data.null_count else data
    return data


def as_array(data: Data, name: str) -> Array:
    if type(data) is np.ndarray:
        return data
    if hasattr(data, "shape") and not hasattr(data, "__array__") and is_stored(data):
        data = data[0 : data.shape[0]]
    if hasattr(data, "detach"):  # a tensor: NumPy takes neither gradients nor bfloat16
        data = data.detach()
        data = data.float() if str(data.dtype).endswith("bfloat16") else data
    schema = data.collect_schema() if hasattr(type(data), "collect_schema") else {}
    for column, dtype in schema.items():
        if dtype.is_temporal():  # polars would hand over bare ticks
            raise TypeError(f"{name} column {column!r} holds times; {_remedy('M')}")
    try:
        return np.asarray(decoded(data))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} cannot be read as rows of numbers, all of one length: {error}"
        ) from error


def _inexact(value: int, place: str) -> ValueError:
    return ValueError(
        f"{place} is {value}, an integer that float64 cannot hold exactly. Subtract a common "
        "offset from the column, or convert it to float if rounding is acceptable."
    )


def _rounded_cells(array: Data, dtype: np.dtype[Any]) -> Iterator[tuple[int, int]]:
    for rows in slices(array) if dtype.kind in "iu" and dtype.itemsize == 8 else ():
        part = np.asarray(array[rows])
        if int(part.min()) >= -_EXACT_INTEGERS and int(part.max()) <= _EXACT_INTEGERS:
            continue
        with np.errstate(invalid="ignore"):
            rounded = part.astype(np.float64)
            changed = (rounded.astype(part.dtype) != part) | (rounded >= np.iinfo(part.dtype).max)
        yield from ((rows.start + row, column) for row, column in np.argwhere(changed)[:1])


def holds_exactly(array: Data, dtype: np.dtype[Any] | None = None) -> bool:
    """`dtype` is for stored arrays, which may not declare theirs."""
    return not any(_rounded_cells(array, array.dtype if dtype is None else dtype))


def check_integers(array: Array, describe: Callable[[int, int], str]) -> None:
    """Refuse integers that float64 would round. `describe` words a row and column."""
    for row, column in _rounded_cells(array, array.dtype):
        raise _inexact(array[row, column], describe(row, column))


def may_be_rounded(data: Data, array: Array) -> bool:
    """Mixed with floats in a list or a frame, large integers are rounded on the way to `array`."""
    if isinstance(data, np.ndarray) or array.dtype.kind != "f" or array.itemsize < 8:
        return False
    sizes = (abs(pick.reduce(array, None, initial=0)) for pick in (np.fmin, np.fmax))
    return bool(max(sizes) >= _EXACT_INTEGERS)


def frame_column(frame: Data, columns: tuple[Any, ...], place: int) -> Array:
    """In its own type."""
    column = frame.iloc[:, place] if hasattr(frame, "iloc") else frame[columns[place]]
    return np.asarray(decoded(column))


def _check_conversion(data: Data, array: Array, name: str) -> None:
    columns = column_names(data)
    if columns is None or np.ndim(data) == 1:
        if isinstance(data, Sequence):
            _from_objects(np.array(data, object, ndmin=2), name, None)
        return
    for place in np.flatnonzero((abs(array) >= _EXACT_INTEGERS).any(axis=0)).tolist():
        column = frame_column(data, columns, place).reshape(len(array), -1)
        if column.dtype.kind == "O":
            _from_objects(column, name, columns[place : place + 1])
        check_integers(column, partial(_in_column, name, place))


def _in_column(name: str, column: int, row: int, _: int) -> str:
    return _cell(name, row, column, None)


def _from_objects(array: Array, name: str, columns: Columns) -> Array:
    def is_number(kind: type) -> bool:
        return kind is not np.timedelta64 and issubclass(kind, Real | Decimal | np.bool_)

    if not all(map(is_number, set(map(type, array.flat)))):
        (row, column), value = next(c for c in np.ndenumerate(array) if not is_number(type(c[1])))
        place = _cell(name, row, column, columns)
        if value is None or type(value).__name__ in ("NAType", "NaTType"):
            raise ValueError(f"{place} is missing ({value}); drop the row or fill the value")
        raise TypeError(
            f"{place} is {value!r}, not a real number; convert or drop the column, or use gower"
        )
    try:
        result = array.astype(np.float64)
    except OverflowError as error:
        raise ValueError(f"{name} holds a number too large for float64; rescale it") from error
    for row, column in np.argwhere(abs(result) >= _EXACT_INTEGERS):
        value = array[row, column]
        if isinstance(value, Integral | Decimal) and value != np.inf and int(value) != float(value):
            raise _inexact(int(value), _cell(name, row, column, columns))
    return result
