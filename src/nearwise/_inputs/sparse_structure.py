"""Refuses malformed sparse input, which SciPy's conversions and the kernels both trust.

SciPy checks little on construction, and nothing when a part is changed afterwards.
"""

from typing import Any

import numpy as np

from nearwise._types import Data


def as_csr_or_coo(data: Data, name: str) -> Any:
    """Sound CSR or COO with the same entries. CSR and COO input is returned as it is."""
    read = _READERS.get(getattr(data, "format", ""))
    if read is None:
        raise TypeError(f"{name} is not one of SciPy's sparse formats; convert it with .tocsr()")
    try:
        return read(data)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{name} is malformed: {error}; build the matrix again") from error


def _check_array(array: Any, part: str, ndim: int = 1) -> None:
    if not isinstance(array, np.ndarray) or array.ndim != ndim:
        raise ValueError(f"its {part} must be a {ndim}-D array")
    if part != "data" and array.dtype.kind not in "iu":
        raise ValueError(f"its {part} must be integers, not {array.dtype}")


def _check_range(indices: Any, size: int, data: Data) -> None:
    if len(indices) and not 0 <= indices.min() <= indices.max() < size:
        raise ValueError(f"it has indices outside its shape {data.shape}")


def _check_compressed(data: Data, lines: int, width: int) -> None:
    indptr = data.indptr
    _check_array(indptr, "indptr")
    _check_array(data.indices, "indices")
    if (
        len(indptr) != lines + 1
        or indptr[0] != 0
        or (indptr[1:] < indptr[:-1]).any()
        or indptr[-1] > min(len(data.indices), len(data.data))
    ):
        raise ValueError("it has a broken indptr")
    _check_range(data.indices[: indptr[-1]], width, data)


def _compressed_to_coo(data: Data) -> Any:
    """Without the room after the last entry, which SciPy's conversion would read."""
    used = data.indptr[-1]
    return type(data)((data.data[:used], data.indices[:used], data.indptr), data.shape).tocoo()


def _csr(data: Data) -> Any:
    _check_array(data.data, "data")
    _check_compressed(data, data.shape[0] if data.ndim == 2 else 1, data.shape[-1])
    return data


def _csc(data: Data) -> Any:
    _check_array(data.data, "data")
    _check_compressed(data, *data.shape[::-1])
    return _compressed_to_coo(data)


def _bsr(data: Data) -> Any:
    _check_array(data.data, "data", 3)
    block = data.data.shape[1:]
    if 0 in block or np.remainder(data.shape, block).any():
        raise ValueError(f"blocks of {block} do not tile its shape {data.shape}")
    _check_compressed(data, data.shape[0] // block[0], data.shape[1] // block[1])
    return _compressed_to_coo(data)


def _coo(data: Data) -> Any:
    _check_array(data.data, "data")
    axes = data.coords if hasattr(data, "coords") else (data.row, data.col)  # before SciPy 1.13
    if len(axes) != data.ndim:
        raise ValueError("it needs one array of coordinates for each axis")
    for indices, size in zip(axes, data.shape, strict=True):
        _check_array(indices, "coordinates")
        if len(indices) != len(data.data):
            raise ValueError("its coordinates and data differ in length")
        _check_range(indices, size, data)
    return data


def _dia(data: Data) -> Any:
    _check_array(data.data, "data", 2)
    _check_array(data.offsets, "offsets")
    if len(data.offsets) != len(data.data):
        raise ValueError("its offsets and data differ in length")
    # A diagonal may lie outside the matrix, but SciPy's conversion overflows on a distant one.
    inside = (-data.shape[0] < data.offsets) & (data.offsets < data.shape[1])
    return type(data)((data.data[inside], data.offsets[inside]), data.shape).tocoo()


def _lil(data: Data) -> Any:
    lengths = [len(row) for row in data.rows]
    if len(lengths) != data.shape[0] or lengths != [len(row) for row in data.data]:
        raise ValueError("its rows and data differ in length")
    return _csr(data.tocsr()).tocoo()


def _dok(data: Data) -> Any:
    return _coo(data.tocoo())


_READERS = {
    "csr": _csr,
    "csc": _csc,
    "bsr": _bsr,
    "coo": _coo,
    "dia": _dia,
    "lil": _lil,
    "dok": _dok,
}
