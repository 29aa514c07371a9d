"""Reads the columns of frames.

Narwhals reads any of them, but takes longer over a column than a small call's arithmetic, and
makes an object of every text. So the commonest types are read from their own libraries.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nearwise._grouping import distinct_objects
from nearwise._inputs.columns import Column, as_objects, column_of, from_codes, from_values
from nearwise._inputs.dense import is_missing

# Python numbers so many texts sooner than the library does.
_FEW_PANDAS_TEXTS, _FEW_POLARS_TEXTS = 256, 4096


def read_columns(frame: Any, name: str) -> Iterator[tuple[Any, Column]]:
    """Of a narwhals frame, with their names."""
    import narwhals

    read: Callable[[Any, str], Column | None]
    native, library = frame.to_native(), frame.implementation
    if library.is_pandas():
        read, columns = _from_pandas, native.items()
    elif library.is_polars():
        read, columns = _from_polars, ((series.name, series) for series in native.get_columns())
    elif library.is_pyarrow():
        read, columns = _from_arrow, zip(native.column_names, native.columns, strict=True)
    else:
        for series in frame.iter_columns():
            yield series.name, _from_narwhals(series, f"{name} column {series.name!r}")
        return
    for key, series in columns:
        place = f"{name} column {key!r}"
        column = read(series, place)
        yield key, column or _from_narwhals(narwhals.from_native(series, series_only=True), place)


def _from_pandas(series: Any, place: str) -> Column | None:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        plain = dtype.kind in "fiubmMO" and dtype.itemsize <= 8
        return from_values(np.asarray(series.values), place) if plain else None
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_arrow(series.array.__arrow_array__(), place)
    if dtype.name == "category":
        levels = np.asarray(dtype.categories, object)
        if len(series) <= _FEW_PANDAS_TEXTS:
            met, codes = distinct_objects(series.array.codes)
            column = from_codes([None if at < 0 else levels[at] for at in met], codes, place)
        else:
            codes, found = series.array.factorize()
            column = from_codes(levels[found.codes].tolist(), codes, place)
        return _categorical(column, levels.tolist() if dtype.ordered else None)
    if dtype.name not in ("str", "string"):
        return None
    if len(series) <= _FEW_PANDAS_TEXTS:
        return from_values(np.asarray(series.array, object), place)
    codes, met = series.array.factorize()
    return from_codes(np.asarray(met, object).tolist(), codes, place)


def _from_polars(series: Any, place: str) -> Column | None:
    import polars

    dtype = series.dtype
    kind = type(dtype).__name__
    if kind in ("String", "Categorical", "Enum"):
        if len(series) <= _FEW_POLARS_TEXTS:
            column = from_codes(*distinct_objects(series.to_list()), place)
        else:
            texts = series.cast(polars.String)
            distinct = texts.unique(maintain_order=True).drop_nulls()
            codes = texts.cast(polars.Enum(distinct)).to_physical().cast(polars.Int64)
            column = from_codes(distinct.to_list(), codes.fill_null(-1).to_numpy(), place)
        levels = dtype.categories.to_list() if kind == "Enum" else None
        return column if kind == "String" else _categorical(column, levels)
    whole = (dtype.is_integer() and "128" not in kind) or kind == "Boolean"
    if kind in ("Float32", "Float64") or (whole and not series.null_count()):
        return from_values(series.to_numpy(), place)
    return None


def _from_arrow(values: Any, place: str) -> Column | None:
    """Narwhals has neither the order of a dictionary nor the nulls inside it."""
    from pyarrow import types  # type: ignore[import-untyped]

    kind = values.type
    if types.is_dictionary(kind):
        return _from_dictionary(values, place)
    if types.is_string(kind) or types.is_large_string(kind):
        met = values.dictionary_encode().combine_chunks()
        return from_codes(met.dictionary.to_pylist(), met.indices.fill_null(-1).to_numpy(), place)
    if str(kind).startswith(("string_view", "run_end_encoded")):
        return column_of(values.to_pylist(), place)
    if types.is_floating(kind) or (types.is_integer(kind) and not values.null_count):
        return from_values(values.to_numpy(), place)
    return None


def _from_dictionary(values: Any, place: str) -> Column:
    kind, parts = values.type, [chunk.dictionary for chunk in values.chunks]
    # Arrow refuses to unify no dictionaries or ones with nulls, and garbles those of float16.
    if not parts or any(part.null_count for part in parts) or str(kind.value_type) == "halffloat":
        column = column_of(values.to_pylist(), place)
        order = list(dict.fromkeys(level for part in parts for level in part.to_pylist()))
    else:
        whole = values.unify_dictionaries().combine_chunks()
        order, met = whole.dictionary.to_pylist(), whole.indices.dictionary_encode()
        distinct = [order[at] for at in met.dictionary.to_pylist()]
        column = from_codes(distinct, met.indices.fill_null(-1).to_numpy(), place)
    return _categorical(column, order if kind.ordered else None)


def _from_narwhals(series: Any, place: str) -> Column:
    import narwhals

    dtype = series.dtype
    if dtype.is_nested():
        raise TypeError(f"{place} holds {dtype}, not single values; expand or drop it")
    known, present = ~series.is_null().to_numpy().astype(bool), series.drop_nulls()
    if dtype == narwhals.Datetime and dtype.time_zone is not None:
        present = present.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    plain = dtype.is_float() or dtype.is_temporal() or dtype.is_boolean() or dtype.is_integer()
    if plain and dtype not in (narwhals.Int128, narwhals.UInt128, narwhals.Time):
        values = present.to_numpy()
    else:
        values = as_objects(present.to_list())
    column = from_values(values, place, known)
    if dtype not in (narwhals.Categorical, narwhals.Enum):
        return column
    return _categorical(column, getattr(dtype, "categories", None))


def _categorical(column: Column, order: Any) -> Column:
    levels = None if order is None else [level for level in order if not is_missing(level)]
    return replace(column, categorical=True, levels=levels)
