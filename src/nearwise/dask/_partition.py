"""Cuts an input into blocks of rows for Dask, reading none of them."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import getitem
from typing import Any, Self

import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.delayed import Delayed, delayed

from nearwise._inputs.dense import check_kind
from nearwise._inputs.lazy import Lazy, takes_numbers
from nearwise._inputs.mapped import file_span
from nearwise._inputs.selection import EVERYTHING, Selection
from nearwise._inputs.sparse import Sparse, is_sparse
from nearwise._inputs.strings import Strings
from nearwise._metrics import MetricOption, find_metric
from nearwise._options import choose_threads, choose_types, positive_integer
from nearwise._spaces import Inputs, Rows, Space, open_inputs
from nearwise._spaces.deferred import Deferred, is_read_lazily, row_work
from nearwise._types import Array, Data, DType
from nearwise.dask._tasks import Block, Job, adopt_block, as_block, pick_rows

_SEARCH_VALUES = 1 << 25  # in a block of a search, at most
_SEARCH_BLOCKS = 8  # rows that are not yet in chunks get this many, to share among workers,
_SEARCH_ROWS = 16_384  # if each has as many rows as this


def read_chunks(chunks: Any) -> tuple[int | None, int | None]:
    if chunks is None:
        return None, None
    first, second = chunks if isinstance(chunks, tuple) and len(chunks) == 2 else (chunks, chunks)
    return positive_integer(first, "chunks"), positive_integer(second, "chunks")


def open_for_dask(
    metric: MetricOption,
    params: Mapping[str, Any],
    x: Data,
    y: Data,
    search: bool,
    dtype: DType,
    threads: int | None,
) -> tuple[Inputs, Job]:
    kinds = find_metric(metric, params).data
    if search and y is not None and isinstance(x, da.Array) and x.ndim == 1:
        x = x[np.newaxis]
    names = ("queries", "data") if search else ("X", "Y")
    if takes_numbers(kinds):
        x, y = (_unread(data, name, kinds) for data, name in zip((x, y), names, strict=True))
    inputs = open_inputs(metric, params, x, y, search=search, stream=True, portable=True)
    space, _, _, narrow = inputs
    option = metric if callable(metric) else space.metric.name
    crew = choose_threads(1 if threads is None else threads, 0, space.most_threads)
    return inputs, Job(
        space.kind, option, space.params, space.width, *choose_types(narrow, dtype), crew
    )


def _unread(data: Data, name: str, kinds: Collection[str]) -> Data:
    """A Dask array as rows that are computed only to learn parameters from."""
    if not is_dask_collection(data):
        return data
    if not isinstance(data, da.Array):
        raise TypeError(
            f"{name} is a Dask collection but no array; use .to_dask_array(lengths=True)"
        )
    if np.isnan(data.shape).any():
        raise ValueError(f"{name} has chunks of unknown size; call .compute_chunk_sizes() first")
    if data.ndim != 2 or data.shape[1] == 0:
        raise ValueError(f"{name} must be 2-D with at least one column, but has shape {data.shape}")
    if is_sparse(data._meta):
        raise TypeError(f"{name} has sparse chunks; pass the SciPy array itself, with chunks=")
    if "codes" in kinds and data.dtype.kind in "USTO":  # which are numbered in one place
        return np.asarray(data)
    check_kind(data.dtype, name)
    return Lazy(data, data.dtype, name, kinds)


def _is_chunked(rows: Rows) -> bool:
    return is_read_lazily(rows) and isinstance(rows.source.stored, da.Array)


def search_rows(space: Space, rows: Rows) -> int:
    """The most in a block, by default."""
    most = _SEARCH_VALUES // max(1, space.width if is_read_lazily(rows) else row_work(space, rows))
    if not _is_chunked(rows):
        most = min(most, max(_SEARCH_ROWS, -(-len(rows) // _SEARCH_BLOCKS)))
    return max(1, most)


@dataclass(frozen=True)
class Partition:
    edges: list[int]
    blocks: list[Delayed]  # each gives a `Block`

    @classmethod
    def of(
        cls, job: Delayed, rows: Rows, name: str, most: int, selection: Selection = EVERYTHING
    ) -> Self:
        """`selection` has only the parts that go by these rows."""
        edges = _edges(rows, most)
        make = (
            partial(delayed(adopt_block), job) if isinstance(rows, Deferred) else delayed(as_block)
        )
        blocks = []
        for (start, stop), part in zip(pairwise(edges), _parts(rows, edges), strict=True):
            chosen = Selection(
                *(None if whole is None else whole[start:stop] for whole in selection)
            )
            blocks.append(make(constant(Block(name, range(start, stop), None, chosen)), part))
        return cls(edges, blocks)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(stop - start for start, stop in pairwise(self.edges))

    def as_array(self) -> da.Array:
        """A vector with a `Block` for each chunk, which lets Dask pair blocks in one layer."""
        meta = np.empty(0, object)
        parts = zip(self.blocks, self.sizes, strict=True)
        vectors = [da.from_delayed(block, (size,), meta=meta) for block, size in parts]
        joined: da.Array = da.concatenate(vectors)
        return joined

    def pick(self, numbers: Array) -> list[Delayed]:
        """Rising row numbers, as dense parts."""
        parts = np.split(numbers, np.searchsorted(numbers, self.edges[1:-1]))
        pairs = zip(self.blocks, parts, strict=True)
        return [delayed(pick_rows)(block, part) for block, part in pairs if len(part)]


def constant(value: Any) -> Delayed:
    """One key in the graph, which Dask neither hashes nor looks into."""
    shipped: Delayed = delayed(value, pure=False, traverse=False)
    return shipped


def _edges(rows: Rows, most: int) -> list[int]:
    """Blocks do not straddle stored chunks, where those are no larger."""
    bounds = [0, len(rows)]
    if _is_chunked(rows):
        bounds = [0, *np.cumsum(rows.source.stored.chunks[0]).tolist()]
    elif is_read_lazily(rows) and rows.source.chunk_rows <= most:
        most -= most % rows.source.chunk_rows
    starts = [start for first, last in pairwise(bounds) for start in range(first, last, most)]
    return [*(starts or [0]), len(rows)]


def _parts(rows: Rows, edges: list[int]) -> list[Delayed]:
    """Each block's rows, or their source if workers are to adopt them."""
    source = rows.source if isinstance(rows, Deferred) else rows
    parts = [slice(start, stop) for start, stop in pairwise(edges)]
    if _is_chunked(rows):
        sizes = tuple(part.stop - part.start for part in parts)
        return list(source.stored.rechunk((sizes, -1)).to_delayed(optimize_graph=False).flat)
    if isinstance(source, Lazy):
        stored = constant(source.stored)
        return [delayed(getitem)(stored, part) for part in parts]
    return [_by_reference(_standalone(source[part])) for part in parts]


def _by_reference(rows: Data) -> Delayed:
    """Pickling mapped rows would copy the file into the graph, so workers map it themselves."""
    span = file_span(rows)
    if span is None or not (rows.flags.c_contiguous and rows.size):
        return constant(rows)
    place: tuple[Any, ...] = span.path, rows.dtype, "r", span.start, rows.shape
    picks = slice(None, None, len(rows) // 8 + 1)
    too_short = os.path.getsize(span.path) < span.stop
    if too_short or np.memmap(*place)[picks].tobytes() != rows[picks].tobytes():
        return constant(rows)  # another file has taken its name
    mapped: Delayed = delayed(np.memmap)(*place)
    return mapped


def _standalone(rows: Rows) -> Rows:
    """A slice of sparse rows shares the entries of all, and one of strings their letters."""
    if isinstance(rows, Strings):
        return Strings.of(rows.texts, "a block")
    if not (isinstance(rows, Sparse) and len(rows)):
        return rows
    first, last = rows.spans[0, 0], rows.spans[-1, 1]
    spans = rows.spans - [first, first, 0]
    return Sparse(spans, rows.columns[first:last], rows.values[first:last], rows.width)
