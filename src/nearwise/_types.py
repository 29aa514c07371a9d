"""Type aliases shared by the package."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Data: TypeAlias = Any  # arrays, lists, frames, tensors: whatever NumPy can read
DType: TypeAlias = np.dtype[Any] | type | str | None
ProgressOption: TypeAlias = bool | Callable[[int, int], object] | None
