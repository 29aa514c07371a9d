"""An index's own copy of its rows, with room to grow."""

from typing import Any, NamedTuple, Self

import numpy as np

from nearwise._inputs.dense import clean_copy, kernel_ready, kernel_type
from nearwise._inputs.sparse import Sparse, from_dense, to_dense
from nearwise._spaces import Rows, Space
from nearwise._types import Array

_GROWTH = 1.5


class Storage(NamedTuple):
    """Never changed where `rows` can see, so that a running search keeps a consistent view."""

    rows: Rows
    buffers: tuple[Array, ...]  # each starts with one of the rows' arrays

    @classmethod
    def copy_of(cls, rows: Rows) -> Self:
        if isinstance(rows, Sparse):
            return cls._around(
                Sparse(rows.spans, rows.columns.copy(), rows.values.copy(), rows.width)
            )
        return cls._around(clean_copy(rows))

    @classmethod
    def _around(cls, rows: Rows) -> Self:
        return cls(rows, _arrays(rows))

    def plus(self, new: Rows) -> "Storage":
        old = self.rows
        if not isinstance(old, Sparse):
            new = to_dense(new)
        elif not isinstance(new, Sparse):
            new = from_dense(new, "rows", missing=True)
        if len(old) == 0 and not isinstance(old, Sparse) and old.shape[1] != new.shape[1]:
            return Storage.copy_of(new)  # a transform of no rows cannot tell their width
        used = _arrays(old)
        grown = [_append(*arrays) for arrays in zip(self.buffers, used, _arrays(new), strict=True)]
        buffers, arrays = zip(*grown, strict=True)
        if not isinstance(old, Sparse):
            return Storage(arrays[0], buffers)
        spans, columns, values = arrays
        spans[len(old) :, :2] += len(old.values)
        return Storage(Sparse(spans, columns, values, old.width), buffers)

    def to_pickle(self) -> Any:
        """An array, or CSR's (indptr, indices, data, number of columns)."""
        rows = self.rows
        if isinstance(rows, Sparse):
            return rows.indptr, rows.columns, rows.values, rows.width
        return rows

    @classmethod
    def from_pickle(cls, stored: Any, space: Space) -> Self:
        if not isinstance(stored, tuple):
            return cls._around(kernel_ready(stored))
        indptr, columns, values = (np.require(a, kernel_type(a), ["C", "A"]) for a in stored[:3])
        return cls._around(space.restore(Sparse.from_tidy(indptr, columns, values, stored[3])))


def _arrays(rows: Rows) -> tuple[Array, ...]:
    return (rows.spans, rows.columns, rows.values) if isinstance(rows, Sparse) else (rows,)


def _append(buffer: Array, used: Array, new: Array) -> tuple[Array, Array]:
    """The buffer, or a larger or wider one, and the part of it that is now in use."""
    total, given = len(used) + len(new), kernel_type(new)
    same_family = (used.dtype.kind == "f") == (given.kind == "f")
    numbers = used.dtype.kind in "biuf" and given.kind in "biuf"
    dtype = np.result_type(used.dtype, given) if same_family or not numbers else np.dtype("d")
    if total > len(buffer) or dtype != used.dtype:
        buffer = np.empty((max(total, int(_GROWTH * len(used))), *used.shape[1:]), dtype)
        buffer[: len(used)] = used
    if len(new):
        buffer[len(used) : total] = new
    return buffer, buffer[:total]
