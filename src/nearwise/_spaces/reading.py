"""Reads a call's inputs as sources of one kind, with their columns in one order."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nearwise._inputs import align, read, reordering
from nearwise._inputs.dense import Columns, column_names, is_plain
from nearwise._inputs.items import SET_COLUMNS, Sets, is_empty_list
from nearwise._inputs.lazy import Lazy
from nearwise._inputs.strings import Strings, is_strings, read_strings
from nearwise._inputs.tables import read_table
from nearwise._metrics import CUSTOM, Metric
from nearwise._metrics.parameters import BY_COLUMN, is_named
from nearwise._spaces.base import Space
from nearwise._spaces.custom import read_anything
from nearwise._spaces.dense import check_values
from nearwise._spaces.strings import LetterSpace, StringSpace
from nearwise._types import Data

ABSENT = object()  # the queries of an index that is being built


class _Like(NamedTuple):
    """What the rows that others are compared with have."""

    width: int
    columns: Columns
    strings: bool


def read_sources(
    metric: Metric, x: Data, y: Data, names: tuple[str, str], one_row: bool
) -> tuple[dict[str, Any], Columns]:
    """One source or two, by name, and the columns of the last. `one_row` applies to `x`."""
    if x is ABSENT or y is None:
        name, data = (names[1], y) if x is ABSENT else (names[0], x)
        return {name: _read(metric, data, name, one_row=False)}, column_names(data)
    if is_empty_list(y) and not is_empty_list(x) and "tables" not in metric.data:
        other = _read(metric, x, names[0], one_row)
        like = _Like(other.shape[1], None, isinstance(other, Strings))
        return {names[0]: other, names[1]: _read_like(metric, y, names, like, False)}, None
    model = _read(metric, y, names[1], one_row=False)
    like = _Like(model.shape[1], column_names(y), isinstance(model, Strings))
    other = model if x is y else _read_like(metric, x, names, like, one_row)
    return {names[0]: other, names[1]: model}, like.columns


def read_more(space: Space, data: Data, name: str, columns: Columns) -> Any:
    """A source with the columns of an index."""
    like = _Like(space.width, columns, isinstance(space, StringSpace | LetterSpace))
    return _read_like(space.metric, data, (name, "the index"), like, one_row=True)


def _read(metric: Metric, data: Data, name: str, one_row: bool) -> Any:
    """As whatever kind of data it is."""
    if "strings" in metric.data and ("numbers" not in metric.data or is_strings(data)):
        return read_strings(data, name, one_row=one_row)
    if "sets" in metric.data and is_empty_list(data):  # only sets need no number of columns
        return Sets([])
    return _read_rows(metric, data, name, one_row)


def _read_rows(metric: Metric, data: Data, name: str, one_row: bool) -> Any:
    """As anything but strings."""
    if isinstance(data, Lazy) or (is_plain(data) and "numbers" in metric.data):
        return data
    if metric is CUSTOM:
        return read_anything(data, name, one_row=one_row)
    if "tables" in metric.data:
        return read_table(data, name, one_row=one_row)
    return read(data, name, metric.data, one_row=one_row)


def _read_like(
    metric: Metric, data: Data, names: tuple[str, str], like: _Like, one_row: bool
) -> Any:
    if like.strings:
        return read_strings(data, names[0], one_row=one_row)
    if is_empty_list(data):  # which says nothing of its kind
        if like.width == SET_COLUMNS:
            return Sets([])
        data = np.empty((0, like.width), bool)
    source = _read_rows(metric, data, names[0], one_row)
    if "tables" in metric.data:  # whose space matches their columns
        return source
    order = reordering(data, like.columns, names)
    if order and metric is not CUSTOM:  # while an error can still name the user's column
        check_values(source, names[0], "missing" in metric.data)
    return align(source, order, like.width, names)


def refuse_positions(params: Mapping[str, Any], columns: Columns, model: Columns) -> None:
    if columns == model or {*(columns or ())} != {*(model or ())}:
        return
    for key in (*BY_COLUMN, "kinds"):
        if params.get(key) is not None and not is_named(params[key]):
            raise ValueError(
                f"X and Y have their columns in different orders, so {key} could follow either. "
                f"Put them in one order, or give {key} by column name."
            )
