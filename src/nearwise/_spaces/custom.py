"""Rows of anything, compared by the user's function."""

from collections.abc import Callable, Set
from typing import Any

import numpy as np

from nearwise._inputs.bits import Bits, unpacked
from nearwise._inputs.dense import as_array, read_dense
from nearwise._inputs.items import first_item
from nearwise._inputs.sparse import is_sparse, read_sparse, to_dense
from nearwise._kernels import engine
from nearwise._metrics import CUSTOM
from nearwise._spaces.base import Rows, Space
from nearwise._types import Array, Data

_WHOLE_ITEMS = (str, bytes, Set)


def read_anything(data: Data, name: str, *, one_row: bool = False) -> Any:
    """Rows of an array. A string or a set is a row with one column."""
    if isinstance(data, Bits):
        return unpacked(data).view(bool)
    if is_sparse(data):
        return read_sparse(data, name, one_row=one_row, missing=True)
    data = [data] if one_row and isinstance(data, _WHOLE_ITEMS) else data
    if isinstance(first_item(data), _WHOLE_ITEMS):
        return np.fromiter(data, object, len(data))[:, np.newaxis]
    array = as_array(data, name)
    array = array[np.newaxis] if one_row and array.ndim == 1 else array
    if array.ndim == 2 and array.size and not np.ma.is_masked(data):
        return array
    return read_dense(data, name, one_row=one_row, missing=True)


class CustomSpace(Space):
    kind = "custom"
    most_threads = 1

    def __init__(self, function: Callable[..., float], params: dict[str, Any], width: int) -> None:
        super().__init__(CUSTOM, params, width, CUSTOM.recipe(width))
        self.function = function

    def adopt(self, source: Any, name: str, remember: bool) -> Rows:
        return source

    def converted_bytes(self, rows: Rows) -> int:
        return 8 * self.width + 128

    def convert(self, rows: Rows, single: bool) -> Rows:
        """A list of the function's arguments. Integers become floats, which do not wrap."""
        array = to_dense(rows)
        if array.dtype.kind == "O" and self.width == 1 and isinstance(array[0, 0], _WHOLE_ITEMS):
            return list(array[:, 0])
        small_integers = (
            array.dtype.kind in "iu" and -(2**53) <= array.min() <= array.max() <= 2**53
        )
        widen = small_integers or (array.dtype.kind == "f" and not single)
        array = array.astype(np.float64) if widen else array.view()
        array.flags.writeable = False
        return list(array)

    def for_kernels(self, rows: Rows, order: Array | None = None, first_id: int = 0) -> engine.Rows:
        return engine.Rows(np.empty((len(rows), 1), np.uint8), order, first_id, rows)

    def measure(
        self, queries: engine.Rows, data: engine.Rows, single: bool, tile_work: int = 0
    ) -> engine.Measure:
        function, params, x, y = self.function, self.params, queries.entries, data.entries

        def distance(i: int, j: int) -> float:
            return function(x[i], y[j], **params)

        return engine.CallableMeasure(self.formula, queries, data, single, distance)
