"""Searches take their data a range of rows at a time, which bounds their working memory."""

from bisect import bisect
from collections.abc import Iterator
from typing import NamedTuple

from nearwise import _planning
from nearwise._inputs import Rows, kernel_rows
from nearwise._inputs.dense import is_kernel_ready
from nearwise._inputs.sparse import Sparse
from nearwise._kernels import engine
from nearwise._metrics import Metric
from nearwise._planning import FilterName

SEGMENT_ROWS = 1 << 23  # filters count rows in 32 bits, and split a tree's root in one step
SPARSE_SEGMENT_ROWS = 1 << 19
_COPY_BYTES = 16 << 20  # rows that kernels cannot read in place are copied this much at a time,
_COPY_SHARE = 8  # or in this many parts if those are larger
_MERGE_RATIO = 4  # a kept segment joins the one before it unless that is this many times larger
_SMALL_SEGMENT = 512  # or has fewer rows than this


class Segment(NamedTuple):
    """An index keeps the filters that it prepares for a segment."""

    start: int
    stop: int
    filters: dict[tuple[FilterName, bool], engine.Filter] | None = None


def _most_entries(total: int) -> int:
    """Postings take 20 bytes an entry to build, and a tidy copy of the input may take 8 more."""
    return min((5 << 20) + total * 2 // 3, 1 << 29)


def _latest_stop(rows: Rows, start: int, indexed: bool) -> int:
    size = SEGMENT_ROWS
    if isinstance(rows, Sparse):
        if indexed:
            ends = rows.spans[start : start + SPARSE_SEGMENT_ROWS, 1]
            most = rows.spans[start, 0] + _most_entries(len(rows.values))
            size = min(size, max(1, bisect(ends, most)))
    elif not is_kernel_ready(rows):
        row_bytes = rows.shape[1] * max(rows.itemsize, 4)
        size = min(size, max(_COPY_BYTES // row_bytes, len(rows) // _COPY_SHARE, 1))
    return min(start + size, len(rows))


def cut_into_segments(rows: Rows, start: int = 0, *, indexed: bool = True) -> Iterator[Segment]:
    """`indexed` is false for queries, for which no filter is prepared."""
    while start < len(rows):
        stop = _latest_stop(rows, start, indexed)
        yield Segment(start, stop)
        start = stop


def extend_segments(segments: tuple[Segment, ...], rows: Rows) -> tuple[Segment, ...]:
    """Cover rows that have grown. Sizes fall geometrically, so a row is prepared O(log n) times."""
    start = segments[-1].stop if segments else 0
    while segments:
        first, stop, _ = segments[-1]
        much_larger = stop - first > max(_MERGE_RATIO * (len(rows) - start), _SMALL_SEGMENT)
        if much_larger or _latest_stop(rows, first, True) == stop:
            break
        start, segments = first, segments[:-1]
    return (*segments, *(Segment(i, j, {}) for i, j, _ in cut_into_segments(rows, start)))


def kept_filter(
    name: FilterName, metric: Metric, data: Rows, segment: Segment, single: bool, threads: int
) -> engine.Filter:
    """The filter that an index keeps for a segment. Threads that race both build a valid one."""
    assert segment.filters is not None
    key = name, single and name != "postings"  # which serve both precisions
    if key not in segment.filters:
        rows = kernel_rows(data[segment.start : segment.stop])
        segment.filters[key] = _planning.prepare_filter(name, metric, rows, None, single, threads)
    return segment.filters[key]
