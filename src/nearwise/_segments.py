"""Searches take their data a range of rows at a time, which bounds their working memory."""

from bisect import bisect
from collections.abc import Iterator
from typing import Any, NamedTuple

from nearwise._inputs.sparse import Sparse
from nearwise._kernels import engine
from nearwise._spaces import FilterName, Rows, Space
from nearwise._spaces.deferred import VALUE_BYTES, slab_bytes
from nearwise._spaces.sparse import SparseSpace

SEGMENT_ROWS = 1 << 23  # filters count rows in 32 bits, and split a tree's root in one step
SPARSE_SEGMENT_ROWS = 1 << 19
SEGMENT_BYTES = 16 << 20  # for a one-off search's filter, and as much again for a copy of its rows
BATCH_BYTES = 64 << 20  # for a copy of queries
_SHORT_LIST = 16  # each segment renews part of a query's list, so a larger k gets larger ones,
_MOST_GROWTH = 8  # up to this many times
_FILTER_ROW_BYTES = 16  # besides the row's codes or coordinates
_TREE_COLUMNS = 16  # with fewer, the filter is usually a tree,
_TREE_ROWS_A_QUERY = 64  # and so many rows take longer to put in it than a query to descend
_COPY_SHARE = 8  # an index converts this share of its bytes at a time, if that is more
_MERGE_RATIO = 4  # a kept segment joins the one before it unless that is this many times larger
_SMALL_SEGMENT = 512  # or has fewer rows than this


class Segment(NamedTuple):
    """An index keeps the filters and the converted rows that it prepares for a segment."""

    start: int
    stop: int
    kept: dict[tuple[str, bool], Any] | None = None


class Slabs:
    """Gives (first row's number, converted rows), in any number of rounds. A lone slab is kept."""

    def __init__(self, space: Space, rows: Rows, single: bool, size: int) -> None:
        self._space, self._rows, self._single, self._size = space, rows, single, size
        self._whole: Rows = None

    def __iter__(self) -> Iterator[tuple[int, Rows]]:
        return self.starting_at(0)

    def starting_at(self, first: int) -> Iterator[tuple[int, Rows]]:
        for start in range(first, len(self._rows), self._size):
            slab = self._whole
            if slab is None:
                slab = self._space.convert(self._rows[start : start + self._size], self._single)
            if len(self._rows) <= self._size:
                self._whole = slab
            yield start, slab


def query_batches(space: Space, queries: Rows, single: bool) -> Slabs:
    size = BATCH_BYTES // (space.width * VALUE_BYTES)
    if len(queries) > size:
        size = BATCH_BYTES // max(1, slab_bytes(space, queries))
    return Slabs(space, queries, single, min(max(size, 1), SEGMENT_ROWS))


def _most_entries(total: int) -> int:
    """Postings take 20 bytes an entry to build, and a tidy copy of the input may take 8 more."""
    return min((5 << 20) + total * 2 // 3, 1 << 29)


def _latest_stop(space: Space, rows: Rows, start: int, queries: Rows = None, k: int = 0) -> int:
    """Without `queries`, for an index. With them, the size may follow theirs, never the data's."""
    if isinstance(space, SparseSpace) and isinstance(rows, Sparse):
        peers = rows if queries is None else queries
        total = min(len(rows.values), len(peers.values)) if isinstance(peers, Sparse) else 0
        ends = rows.spans[start : start + SPARSE_SEGMENT_ROWS, 1]
        size = bisect(ends, rows.spans[start, 0] + _most_entries(total))
    elif len(rows) * space.width * VALUE_BYTES <= SEGMENT_BYTES:
        size = len(rows)
    elif queries is None:
        copy_bytes = slab_bytes(space, rows)
        room = max(SEGMENT_BYTES, getattr(rows, "nbytes", 0) // _COPY_SHARE)
        size = room // copy_bytes if copy_bytes else SEGMENT_ROWS
    else:
        room = SEGMENT_BYTES * min(max(k // _SHORT_LIST, 1), _MOST_GROWTH)
        size = room // max(slab_bytes(space, rows), _filter_bytes(space))
        if space.width < _TREE_COLUMNS and "boxes" in space.filters(False):
            size = max(size, _TREE_ROWS_A_QUERY * len(queries))
    return min(start + min(max(size, 1), SEGMENT_ROWS), len(rows))


def _filter_bytes(space: Space) -> int:
    """For each row: a byte a column in a screen, a bit in panels, and a float in a tree."""
    filters, columns = space.filters(False), space.width
    if "boxes" in filters and columns < _TREE_COLUMNS:
        return _FILTER_ROW_BYTES + 4 * columns
    if "screen" in filters:
        return _FILTER_ROW_BYTES + columns
    return _FILTER_ROW_BYTES + (columns // 8 if "panels" in filters else 0)


def cut_into_segments(
    space: Space, rows: Rows, start: int = 0, *, queries: Rows = None, k: int = 0
) -> Iterator[Segment]:
    """`queries` and `k` are those of a one-off search."""
    while start < len(rows):
        stop = _latest_stop(space, rows, start, queries, k)
        yield Segment(start, stop)
        start = stop


def extend_segments(space: Space, segments: tuple[Segment, ...], rows: Rows) -> tuple[Segment, ...]:
    """Cover rows that have grown. Sizes fall geometrically, so a row is prepared O(log n) times."""
    start = segments[-1].stop if segments else 0
    while segments:
        first, stop, _ = segments[-1]
        much_larger = stop - first > max(_MERGE_RATIO * (len(rows) - start), _SMALL_SEGMENT)
        if much_larger or _latest_stop(space, rows, first) == stop:
            break
        start, segments = first, segments[:-1]
    return (*segments, *(Segment(i, j, {}) for i, j, _ in cut_into_segments(space, rows, start)))


def converted_rows(space: Space, data: Rows, segment: Segment, single: bool) -> Rows:
    """An index keeps these, unless they are sparse rows made dense."""
    start, stop, kept = segment
    if kept is None or not (hasattr(data, "nbytes") and space.converted_bytes(data)):
        return space.convert(data[start:stop], single)
    if ("rows", single) not in kept:
        kept["rows", single] = space.convert(data[start:stop], single)
    return kept["rows", single]


def kept_filter(
    name: FilterName, space: Space, rows: Rows, segment: Segment, single: bool, threads: int
) -> engine.Filter:
    """The filter that an index keeps for a segment. Threads that race both build a valid one."""
    assert segment.kept is not None
    key = name, single and name in ("screen", "boxes")  # the others serve both precisions
    if key not in segment.kept:
        data = space.for_kernels(rows)
        segment.kept[key] = space.prepare_filter(name, data, None, single, threads)
    skipper: engine.Filter = segment.kept[key]
    return skipper
