"""From the user's object to a source: rows of one kind, checked but not yet fit for a metric."""

from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np

from nearwise._inputs.bits import Bits
from nearwise._inputs.dense import Columns, column_names, column_order, read_dense
from nearwise._inputs.items import SET_COLUMNS, Sets, is_sets, read_codes, read_sets
from nearwise._inputs.sparse import Sparse, is_sparse, read_sparse
from nearwise._types import Array, Data

Source: TypeAlias = Array | Sparse | Bits | Sets


def read(data: Data, name: str, kinds: Collection[str], *, one_row: bool = False) -> Source:
    """`kinds` are the metric's. `one_row` lets a single row stand for a list of it."""
    if isinstance(data, Bits):
        _require("bits", kinds, name, "np.unpackbits(packed, axis=1)")
        return data[:]  # checked again, since it shares its array with the caller
    if is_sparse(data):
        return read_sparse(data, name, one_row=one_row, missing="missing" in kinds)
    if is_sets(data):
        _require("sets", kinds, name, "scikit-learn's MultiLabelBinarizer")
        return read_sets(data, name, one_row=one_row)
    if "codes" in kinds:
        return read_codes(data, name, one_row=one_row)
    return read_dense(data, name, one_row=one_row, missing="missing" in kinds)


def _require(kind: str, kinds: Collection[str], name: str, converter: str) -> None:
    if kind not in kinds:
        raise TypeError(
            f"{name} holds {kind}, which this metric does not take. Use one that does, such as "
            f"jaccard or hamming, or make numbers with {converter}."
        )


def reordering(data: Data, columns: Columns, names: tuple[str, str]) -> list[int] | None:
    return column_order(column_names(data), columns, names) if columns else None


def align(source: Source, order: list[int] | None, width: int, names: tuple[str, str]) -> Source:
    """Put the columns of `names[0]` in the order of `names[1]`, which has `width` of them."""
    if order and isinstance(source, np.ndarray):
        source = np.take(source, order, axis=1)
    if source.shape[1] != width:
        if SET_COLUMNS in (width, source.shape[1]):
            raise TypeError(f"only one of {names[0]} and {names[1]} holds sets; convert the other")
        raise ValueError(
            f"{names[0]} has {source.shape[1]} columns but {names[1]} has {width}; "
            "they must have the same number"
        )
    return source


def is_narrow(source: Any) -> bool:
    """Whether it is float32 or float16, and so may have float32 results."""
    return hasattr(source, "dtype") and source.dtype.char in "fe"
