"""Large sources are adopted a slab at a time, so that a space only ever sees rows in memory."""

from functools import cached_property
from typing import Any

import numpy as np

from nearwise._inputs.bits import Bits
from nearwise._inputs.dense import slices
from nearwise._inputs.lazy import Lazy, numbering_rows
from nearwise._inputs.mapped import file_span
from nearwise._inputs.sparse import Sparse
from nearwise._spaces.base import Rows, Space
from nearwise._types import Array

_SMALL_VALUES = 1 << 16  # adopted at once
_HEAD_ROWS = 16
VALUE_BYTES = 256  # more than any slab takes for a column; it spares small calls the reckoning
_CHECKED_VALUES = 1 << 17
_ENTRY_BYTES = 48  # a sparse entry, with SciPy's copies on the way to it, or with its postings


class Deferred:
    """Indexing it by row gives adopted rows."""

    def __init__(self, space: Space, source: Any, name: str) -> None:
        self.space, self.source, self.name = space, source, name

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: slice | Array) -> Rows:
        source = self.source[rows]
        with numbering_rows(self.name, self.numbers(rows)):
            return self.space.adopt(source, self.name, remember=False)

    def numbers(self, rows: slice | Array) -> range | Array:
        return range(len(self))[rows] if isinstance(rows, slice) else rows

    @cached_property
    def head(self) -> Rows:
        return self[:_HEAD_ROWS]

    @cached_property
    def row_bytes(self) -> int:
        """What reading and adopting a row takes."""
        read = self.source.row_bytes if isinstance(self.source, Lazy) else 0
        if isinstance(self.head, Sparse):  # later rows may be fuller
            return read + _ENTRY_BYTES * (1 + max(self.head.row_entries, self.head.width // 8))
        unchanged = read and self.head.shape[1] * self.head.itemsize == read
        return read if unchanged else read + int(self.head[:1].nbytes)


def adopt_by_slabs(space: Space, source: Any, name: str, remember: bool) -> Rows:
    """As `space.adopt`, unless that would read or copy many numbers at once."""
    if isinstance(source, Lazy):
        return Deferred(space, source, name)
    values = source.packed if isinstance(source, Bits) else source
    large = isinstance(values, np.ndarray) and values.size > _SMALL_VALUES
    # The user's own transform is too slow to repeat, unless the rows may not fit in memory.
    if large and values.dtype.kind in "fiub" and (not space.recipe.once or file_span(values)):
        rows = Deferred(space, source, name)
        if not (isinstance(rows.head, np.ndarray) and np.may_share_memory(rows.head, values)):
            return rows
    return space.adopt(source, name, remember)


def adopted(rows: Rows) -> Rows:
    """All of them at once."""
    return rows[:] if isinstance(rows, Deferred) else rows


def is_read_lazily(rows: Rows) -> bool:
    return isinstance(rows, Deferred) and isinstance(rows.source, Lazy)


def row_work(space: Space, rows: Rows) -> int:
    return space.row_work(rows.head if isinstance(rows, Deferred) else rows)


def slab_bytes(space: Space, rows: Rows) -> int:
    """For each row of a slab that is made ready for the kernels; 0 if they read it in place."""
    if isinstance(rows, Deferred):
        return rows.row_bytes + space.converted_bytes(rows.head)
    return space.converted_bytes(rows)


def check_rows(space: Space, rows: Rows, name: str, chosen: Array | None = None) -> None:
    """As `space.check`."""
    if not isinstance(rows, Deferred):
        return space.check(rows, name, chosen)
    for part in slices(rows.source, _CHECKED_VALUES):
        slab = rows[part]
        with numbering_rows(name, rows.numbers(part)):
            space.check(slab, name, None if chosen is None else chosen[part])
