"""Searches take their data a range of rows at a time, which bounds their working memory."""

from bisect import bisect
from collections.abc import Iterator
from typing import Any, NamedTuple

from nearwise._kernels import engine
from nearwise._spaces import FilterName, Rows, Space
from nearwise._spaces.sparse import SparseSpace

SEGMENT_ROWS = 1 << 23  # filters count rows in 32 bits, and split a tree's root in one step
SPARSE_SEGMENT_ROWS = 1 << 19
_COPY_BYTES = 16 << 20  # rows that kernels cannot read in place are copied this much at a time,
_COPY_SHARE = 8  # or this share of their own bytes, if that is more
_MERGE_RATIO = 4  # a kept segment joins the one before it unless that is this many times larger
_SMALL_SEGMENT = 512  # or has fewer rows than this


class Segment(NamedTuple):
    """An index keeps the filters and the converted rows that it prepares for a segment."""

    start: int
    stop: int
    kept: dict[tuple[str, bool], Any] | None = None


def _most_entries(total: int) -> int:
    """Postings take 20 bytes an entry to build, and a tidy copy of the input may take 8 more."""
    return min((5 << 20) + total * 2 // 3, 1 << 29)


def _latest_stop(space: Space, rows: Rows, start: int, indexed: bool) -> int:
    size = SEGMENT_ROWS
    if isinstance(space, SparseSpace):
        if indexed:
            ends = rows.spans[start : start + SPARSE_SEGMENT_ROWS, 1]
            most = rows.spans[start, 0] + _most_entries(len(rows.values))
            size = min(size, max(1, bisect(ends, most)))
    elif row_bytes := space.converted_bytes(rows):
        held = getattr(rows, "nbytes", 0)
        size = min(size, max(max(_COPY_BYTES, held // _COPY_SHARE) // row_bytes, 1))
    return min(start + size, len(rows))


def cut_into_segments(
    space: Space, rows: Rows, start: int = 0, *, indexed: bool = True
) -> Iterator[Segment]:
    """`indexed` is false for queries, for which no filter is prepared."""
    while start < len(rows):
        stop = _latest_stop(space, rows, start, indexed)
        yield Segment(start, stop)
        start = stop


def extend_segments(space: Space, segments: tuple[Segment, ...], rows: Rows) -> tuple[Segment, ...]:
    """Cover rows that have grown. Sizes fall geometrically, so a row is prepared O(log n) times."""
    start = segments[-1].stop if segments else 0
    while segments:
        first, stop, _ = segments[-1]
        much_larger = stop - first > max(_MERGE_RATIO * (len(rows) - start), _SMALL_SEGMENT)
        if much_larger or _latest_stop(space, rows, first, True) == stop:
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
