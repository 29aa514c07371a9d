"""Reads SciPy's sparse arrays and matrices as tidy rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nearwise._inputs.dense import (
    check_finite,
    check_integers,
    check_kind,
    kernel_type,
    not_finite,
    slices,
)
from nearwise._inputs.sparse_structure import as_csr_or_coo
from nearwise._kernels import engine
from nearwise._types import Array, Data

_DENSE_VALUES = 1 << 15  # converted at a time


@dataclass(frozen=True, slots=True)
class Sparse:
    """Rows, with the parts of an array's interface that callers use.

    Row i is the entries from spans[i, 0] to spans[i, 1], sorted by column and without zeros.
    spans[i, 2] holds the bits of its size under a metric, once it is `sized`.
    """

    spans: Array
    columns: Array
    values: Array  # float32 or float64
    width: int

    @classmethod
    def from_tidy(cls, indptr: Array, columns: Array, values: Array, width: int) -> Self:
        spans = np.zeros((len(indptr) - 1, 3), np.int64)
        spans[:, 0], spans[:, 1] = indptr[:-1], indptr[1:]
        return cls(spans, columns, values, width)

    def sized(self, formula: engine.Formula) -> Self:
        self.entries().fill_sizes(formula, self.spans)
        return self

    def entries(self) -> engine.Entries:
        return engine.Entries(self.columns, self.values, self.width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.spans), self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def row_entries(self) -> int:
        """Of a typical row."""
        return int(abs(self.spans[-1, 1] - self.spans[0, 0])) // len(self) if len(self) else 0

    @property
    def indptr(self) -> Array:
        """Of rows that are still in the order read."""
        return np.concatenate([[0], self.spans[:, 1]])

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: slice | Array) -> Self:
        return replace(self, spans=self.spans[rows])


def is_sparse(data: Data) -> bool:
    return hasattr(data, "tocsr")


def read_sparse(data: Data, name: str, *, one_row: bool = False, missing: bool = False) -> Sparse:
    """Shares the entries of tidy CSR input, and never changes them."""
    data = as_csr_or_coo(data, name)
    if data.ndim == 1 and one_row:
        data = data.reshape((1, -1))
    if data.ndim != 2 or data.shape[1] == 0:
        raise ValueError(f"{name} must be 2-D with at least one column, but has shape {data.shape}")
    check_kind(data.dtype, name)
    rows = _tidy(data, name)
    for at in _first_not_finite(rows.values, missing):
        row = np.searchsorted(rows.spans[:, 1], at, "right")
        raise not_finite(rows.values[at], name, int(row), rows.columns[at])
    return rows


def _first_not_finite(values: Array, missing: bool) -> Array:
    if not len(values) or np.isfinite([values.min(), values.max()]).all():
        return np.empty(0, int)
    return np.flatnonzero(np.isinf(values) if missing else ~np.isfinite(values))[:1]


def from_dense(array: Array, name: str, missing: bool = False) -> Sparse:
    check_finite(array, name, missing=missing)
    parts, width = list(slices(array, _DENSE_VALUES)), array.shape[1]
    dtype = kernel_type(array) if array.dtype.kind == "f" else np.float64
    indptr = np.zeros(len(array) + 1, np.int64)
    for part in parts:  # after conversion, since the least long doubles become 0
        indptr[1:][part] = np.count_nonzero(np.asarray(array[part], dtype), axis=1)
    np.cumsum(indptr, out=indptr)
    columns = np.empty(indptr[-1], np.int32 if width < 2**31 else np.int64)
    values = np.empty(indptr[-1], dtype)
    for part in parts:
        band = np.asarray(array[part], dtype).ravel()
        cells = np.flatnonzero(band != 0)
        entries = slice(indptr[part.start], indptr[part.start] + len(cells))
        columns[entries], values[entries] = cells % width, band[cells]
    return Sparse.from_tidy(indptr, columns, values, width)


def to_dense(rows: Sparse | Array) -> Array:
    if not isinstance(rows, Sparse):
        return rows
    starts, stops = rows.spans[:, 0], rows.spans[:, 1]
    lengths = stops - starts
    entries = np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths)
    dense = np.zeros(rows.shape, rows.dtype)
    dense[np.repeat(np.arange(len(rows)), lengths), rows.columns[entries]] = rows.values[entries]
    return dense


def _row_of(data: Data, at: int) -> int:
    if data.format == "coo":
        return int(data.row[at])
    return int(np.searchsorted(data.indptr, at, "right")) - 1


def _tidy(data: Data, name: str) -> Sparse:
    """From CSR or COO. Values become floats first, so that summing duplicates cannot wrap."""
    from scipy.sparse import csr_array

    values = data.data[: data.nnz]
    check_integers(values[:, None], lambda at, _: f"a value in {name} row {_row_of(data, at)}")
    with np.errstate(over="ignore"):
        values = np.require(
            values, kernel_type(values) if values.dtype.kind == "f" else "d", ["C", "A"]
        )
    csr = data
    if data.format == "coo":
        csr = csr_array((values, (data.row, data.col)), data.shape)
        values = csr.data
    rows = from_csr(csr.indptr, csr.indices, values, data.shape[1])
    if data.dtype == bool:  # True + True is True
        np.minimum(rows.values, 1, out=rows.values)
    return rows


def from_csr(indptr: Array, columns: Array, values: Array, width: int) -> Sparse:
    """From sound parts with float values, which are copied only if they are untidy."""
    starts, columns = indptr.astype(np.int64), columns[: len(values)]
    narrowest = np.int32 if width < 2**31 else np.int64
    columns = np.require(columns, None if columns.dtype == np.int64 else narrowest, ["C", "A"])
    tidy = engine.Entries(columns, values, width).are_sorted(starts)
    if not tidy and width < 2**31:  # as TfidfVectorizer leaves them, and SciPy sorts slowly
        given = engine.Entries(columns.astype(np.int32, copy=False), values, width)
        columns, values = np.empty(len(values), np.int32), np.empty_like(values)
        ordered = engine.Entries(columns, values, width)
        engine.sort_entries(given, starts, ordered)
        tidy = ordered.are_sorted(starts)
    if tidy and not any((values[part] == 0).any() for part in slices(values[:, np.newaxis])):
        return Sparse.from_tidy(starts, columns, values, width)
    from scipy.sparse import csr_array

    indptr = starts.astype(columns.dtype if len(values) < 2**31 else np.int64)
    rows = csr_array((values, columns, indptr), (len(starts) - 1, width), copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return Sparse.from_tidy(rows.indptr, rows.indices, rows.data, width)
