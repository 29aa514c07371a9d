"""Checks the array that a user gives as `out=`."""

import numpy as np

from nearwise._inputs.bits import Bits
from nearwise._inputs.dense import as_array, is_stored
from nearwise._inputs.lazy import takes_numbers
from nearwise._inputs.mapped import file_span
from nearwise._inputs.sparse import is_sparse
from nearwise._metrics import MetricOption, find_metric
from nearwise._options import float_type
from nearwise._types import Array, Data, DType


def check_out(out: Array, shape: tuple[int, ...], dtype: DType) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    float_type(out.dtype, "out")
    if dtype is not None and float_type(dtype) != out.dtype:
        raise ValueError(f"out is {out.dtype} but dtype is {np.dtype(dtype)}; give only one")
    if out.shape != shape:
        raise ValueError(f"out must have shape {shape}, not {out.shape}")
    if not (out.flags.writeable and out.flags.aligned):
        raise ValueError("out must be writeable and aligned; np.empty makes such an array")


def check_apart(out: Array, metric: MetricOption, *inputs: Data) -> None:
    """From the user's own objects, which reading may have copied."""
    target = None if out.base is None else file_span(out)
    for data in inputs:
        values = data if isinstance(data, np.ndarray) else _values(data, metric)
        if values is None:
            continue
        source = file_span(values) if target else None
        if np.shares_memory(out, values) or (target and source and target.overlaps(source)):
            raise ValueError("out overlaps an input; give it memory of its own")


def _values(data: Data, metric: MetricOption) -> Array | None:
    if isinstance(data, list | tuple | None) or is_stored(data):
        return None
    if isinstance(data, Bits):
        return data.packed
    if is_sparse(data):
        return np.asarray(getattr(data, "data", ()))
    # A table of mixed columns may have no form as one array.
    return as_array(data, "X") if takes_numbers(find_metric(metric, {}).data) else None
