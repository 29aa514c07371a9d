"""Reads arrays that live elsewhere, such as Zarr's and HDF5's, a range of rows at a time."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nearwise._inputs.dense import holds_exactly, is_stored, read_dense
from nearwise._types import Array, Data

_PIECE_BYTES = 4 << 20  # asked for at a time, since Ctrl-C may not reach into another library
_LARGEST_CHUNK = 256 << 20  # bytes across all columns; taller chunks are read in parts


class Lazy:
    """Indexing it by row gives an array. Rows that are taken in order are each read once."""

    def __init__(
        self, stored: Data, dtype: np.dtype[Any], name: str, kinds: Collection[str]
    ) -> None:
        self.stored, self.dtype, self._name, self._missing = stored, dtype, name, "missing" in kinds
        self.shape = int(stored.shape[0]), int(stored.shape[1])
        self.row_bytes = self.shape[1] * dtype.itemsize
        self.chunk_rows = _chunk_rows(stored, self.row_bytes)
        self._piece_start, self._piece = 0, np.empty((0, self.shape[1]), dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Array) -> Array:
        if not isinstance(rows, slice):
            picked = np.empty((len(rows), self.shape[1]), self.dtype)
            for place in np.argsort(rows):
                picked[place] = self._next_rows(int(rows[place]), int(rows[place]) + 1)[0]
            return picked
        start, stop, _ = rows.indices(len(self))
        slab, done = np.empty((stop - start, self.shape[1]), self.dtype), 0
        while done < len(slab):
            part = self._next_rows(start + done, stop)
            slab[done : done + len(part)] = part
            done += len(part)
        return slab

    def _next_rows(self, start: int, stop: int) -> Array:
        """One or more of these rows. The rest of their last chunk is kept for the next call."""
        if not 0 <= start - self._piece_start < len(self._piece):
            end = min(stop, start + max(1, _PIECE_BYTES // self.row_bytes))
            end = min(end + -end % self.chunk_rows, len(self))
            self._piece_start, self._piece = start, self._read(start, end)
        return self._piece[start - self._piece_start : stop - self._piece_start]

    def _read(self, start: int, stop: int) -> Array:
        with numbering_rows(self._name, range(start, stop)):
            piece = read_dense(self.stored[start:stop], self._name, missing=self._missing)
        shape = stop - start, self.shape[1]
        if piece.shape != shape or not np.can_cast(piece.dtype, self.dtype):
            raise ValueError(
                f"{self._name}[{start}:{stop}] should be {self.dtype} of shape {shape}, but is "
                f"{piece.dtype} of shape {piece.shape}"
            )
        return piece


def read_lazily(
    x: Data, y: Data, names: tuple[str, str], kinds: Collection[str]
) -> tuple[Data, Data]:
    """Both inputs, each as a `Lazy` if it can be one. `kinds` are the metric's."""
    if type(x) is np.ndarray and (y is None or type(y) is np.ndarray):
        return x, y
    return as_lazy(x, names[0], kinds), as_lazy(y, names[1], kinds)


def takes_numbers(kinds: Collection[str]) -> bool:
    """A callable lists no kinds. Tables and strings have readers of their own, which read whole."""
    return "numbers" in kinds or not kinds


def as_lazy(data: Data, name: str, kinds: Collection[str]) -> Data:
    if not takes_numbers(kinds) or isinstance(data, Lazy) or not is_stored(data):
        return data
    dtype = np.asarray(data[0:0]).dtype  # a reader that unpacks values declares the packed type
    if dtype.kind not in "fiub" or ("codes" in kinds and not holds_exactly(data, dtype)):
        return data
    return Lazy(data, dtype, name, kinds)


def _chunk_rows(stored: Data, row_bytes: int) -> int:
    """Zarr and h5py give one chunk's shape, and Dask the sizes of all."""
    chunks = getattr(stored, "chunks", None)
    rows = int(np.max(chunks[0])) if isinstance(chunks, tuple) and chunks else 1
    return rows if 0 < rows * row_bytes <= _LARGEST_CHUNK else 1


@contextmanager
def numbering_rows(name: str, numbers: range | Array) -> Iterator[None]:
    """Makes an error about some of an input's rows cite their `numbers` in the whole."""

    def renumber(found: re.Match[str]) -> str:
        return f"{name} row {numbers[int(found[1])]}"

    try:
        yield
    except (TypeError, ValueError) as error:
        if error.args and isinstance(error.args[0], str):
            error.args = (re.sub(rf"\b{name} row (\d+)", renumber, error.args[0]), *error.args[1:])
        raise
