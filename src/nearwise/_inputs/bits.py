"""Rows of packed bits."""

from typing import Any

import numpy as np

from nearwise._types import Array, Data


class Bits:
    """Binary rows as `np.packbits(rows, axis=1)` gives them, without a copy.

    Parameters
    ----------
    packed : (n, bytes) uint8 array, or (bytes,) for one row
    n_bits : int, optional
        The length of a row, if it does not fill its last byte.

    Examples
    --------
    >>> import numpy as np, nearwise as nw
    >>> rows = nw.Bits(np.packbits([[1, 1, 0, 0], [1, 0, 1, 0]], axis=1), n_bits=4)
    >>> nw.pdist(rows, "hamming")
    array([0.5])
    """

    __module__ = "nearwise"  # the name that pickles record

    def __init__(self, packed: Data, n_bits: int | None = None) -> None:
        array = np.atleast_2d(packed)
        if array.dtype != np.uint8:
            raise TypeError(
                f"packed must be uint8, as from np.packbits(rows, axis=1), not {array.dtype}. "
                "Use .view(np.uint8) on wider words."
            )
        if array.ndim != 2 or array.shape[1] == 0:
            raise ValueError(f"packed must be 2-D with at least one byte a row, not {array.shape}")
        room = 8 * array.shape[1]
        n_bits = room if n_bits is None else n_bits
        if isinstance(n_bits, bool) or not isinstance(n_bits, int | np.integer):
            raise TypeError(f"n_bits must be an integer, not {n_bits!r}")
        if not room - 8 < n_bits <= room:
            raise ValueError(
                f"n_bits is {n_bits}, but rows of {room // 8} bytes hold {room - 7} to {room} bits"
            )
        if n_bits < room and (stray := array[:, -1] & (1 << int(room - n_bits)) - 1).any():
            raise ValueError(
                f"packed row {np.flatnonzero(stray)[0]} has bits set beyond n_bits={n_bits}; "
                "check n_bits, and pack with the default bitorder='big'"
            )
        self._packed: Array = array
        self._n_bits = int(n_bits)

    @property
    def packed(self) -> Array:
        return self._packed

    @property
    def n_bits(self) -> int:
        return self._n_bits

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._packed), self._n_bits

    def __len__(self) -> int:
        return len(self._packed)

    def __getitem__(self, rows: Any) -> "Bits":
        if isinstance(rows, tuple) and rows[1:] not in ((...,), (slice(None),)):
            raise TypeError("Bits can be indexed only by row")
        return Bits(self._packed[rows], self._n_bits)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bits, (self._packed, self._n_bits)

    def __repr__(self) -> str:
        return f"<nearwise.Bits of {len(self)} x {self._n_bits}>"


def unpacked(bits: Bits) -> Array:
    """A byte of 0 or 1 for each bit."""
    return np.unpackbits(bits.packed, axis=1, count=bits.n_bits)
