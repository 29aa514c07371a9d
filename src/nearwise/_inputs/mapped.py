"""Where a memory-mapped array lies in its file."""

import mmap
import os
from typing import NamedTuple

import numpy as np

from nearwise._types import Data


class FileSpan(NamedTuple):
    path: str
    start: int  # in bytes
    stop: int

    def overlaps(self, other: "FileSpan") -> bool:
        same_file = os.path.samefile(self.path, other.path)
        return same_file and self.start < other.stop and other.start < self.stop


def file_span(array: Data) -> FileSpan | None:
    """For a contiguous array that shows what is in a file; otherwise None."""
    whole = array
    while isinstance(whole, np.ndarray) and not isinstance(whole.base, mmap.mmap):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and whole.filename and os.path.exists(whole.filename)):
        return None
    if whole.mode == "c" or not array.flags.forc:  # copy-on-write may differ from the file
        return None
    start = whole.offset + array.ctypes.data - whole.ctypes.data  # a view keeps its base's offset
    return FileSpan(os.fspath(whole.filename), start, start + array.nbytes)
