"""From the user's object to rows, dense or sparse, and from rows to the kernels."""

from typing import TypeAlias

import numpy as np

from nearwise._inputs import dense
from nearwise._inputs.dense import Columns, column_names, column_order, read_dense
from nearwise._inputs.sparse import Sparse, from_dense, is_sparse, read_sparse
from nearwise._kernels import engine
from nearwise._metrics import Metric
from nearwise._types import Array, Data

Rows: TypeAlias = Array | Sparse


def read(data: Data, name: str, metric: Metric) -> Rows:
    if is_sparse(data):
        return read_sparse(data, name, metric)
    rows = read_dense(data, name)
    return as_sparse(rows, name, metric) if metric.is_ratio else rows


def read_like(
    data: Data,
    names: tuple[str, str],
    metric: Metric,
    model: Rows,
    columns: Columns,
    *,
    one_row: bool = False,
) -> Rows:
    """Read the rows `names[0]` with the columns of `model`, and as sparse if that is."""
    rows: Rows
    if is_sparse(data):
        rows = read_sparse(data, names[0], metric, one_row=one_row)
    else:
        rows = read_dense(data, names[0], one_row=one_row)
        if columns and (order := column_order(column_names(data), columns, names)):
            dense.check_finite(rows, names[0])  # while an error can still name the user's column
            rows = np.take(rows, order, axis=1)
    if rows.shape[1] != model.shape[1]:
        raise ValueError(
            f"{names[0]} has {rows.shape[1]} columns but {names[1]} has {model.shape[1]}; "
            "they must have the same number"
        )
    return as_sparse(rows, names[0], metric) if isinstance(model, Sparse) else rows


def read_two(
    x: Data, y: Data, names: tuple[str, str], metric: Metric, *, one_row: bool = False
) -> tuple[Rows, Rows]:
    """Both dense or both sparse, in the column order of `y`."""
    model = read(y, names[1], metric)
    rows = model if x is y else read_like(x, names, metric, model, column_names(y), one_row=one_row)
    return rows, as_sparse(model, names[1], metric) if isinstance(rows, Sparse) else model


def as_sparse(rows: Rows, name: str, metric: Metric) -> Sparse:
    return rows if isinstance(rows, Sparse) else from_dense(rows, name, metric)


def row_entries(rows: Rows) -> int:
    return rows.row_entries if isinstance(rows, Sparse) else rows.shape[1]


def check_finite(rows: Rows, name: str, chosen: Array | None = None) -> None:
    if not isinstance(rows, Sparse):  # which were checked when read
        dense.check_finite(rows, name, chosen)


def kernel_ready(rows: Rows) -> Rows:
    return rows if isinstance(rows, Sparse) else dense.kernel_ready(rows)


def kernel_rows(rows: Rows, order: Array | None = None, first_id: int = 0) -> engine.Rows:
    """For rows that are `kernel_ready`."""
    if isinstance(rows, Sparse):
        entries = engine.Entries(rows.columns, rows.values, rows.width)
        return engine.Rows(rows.spans, order, first_id, entries, rows.row_entries)
    return engine.Rows(rows, order, first_id)
