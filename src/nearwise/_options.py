"""The options that every call takes: dtype, threads and progress."""

import re
from typing import Any, Self

import numpy as np

from nearwise._machine import default_threads
from nearwise._types import DType, ProgressOption

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

_WORK_PER_THREAD = 200_000  # column steps; less does not repay waking a thread
_MOST_THREADS = 1024  # libgomp ends the process if it cannot start a thread
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def positive_integer(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return int(value)


def byte_count(value: Any, name: str) -> int:
    """From a number of bytes, or from text such as "256MB" or "1.5 GiB"."""
    if isinstance(value, str):
        if not (found := _SIZE.fullmatch(value)):
            raise ValueError(f'{name} must be a size such as "256MB" or "2GiB", not {value!r}')
        number, prefix, binary = found.groups("")
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        value = float(number) * (1024 if binary else 1000) ** power
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise TypeError(f'{name} must be a number of bytes or a size like "256MB", not {value!r}')
    if not 1 <= value < np.inf:
        raise ValueError(f"{name} must be finite and at least 1 byte, not {value}")
    return round(float(value))


def float_type(dtype: DType, name: str = "dtype") -> np.dtype[Any]:
    result = np.dtype(dtype)
    if result not in (FLOAT32, FLOAT64):
        raise TypeError(f"{name} must be float32 or float64, not {result}")
    return result


def choose_types(single: bool, dtype: DType) -> tuple[bool, np.dtype[Any]]:
    """From whether all inputs are narrow: whether to compute in float32, and the result's type."""
    if dtype is None:
        return single, FLOAT32 if single else FLOAT64
    result = float_type(dtype)
    return single and result == FLOAT32, result


def choose_threads(threads: int | None, work: int, most: int | None = None) -> int:
    if threads is not None:
        return min(positive_integer(threads, "threads"), most or _MOST_THREADS)
    if work < 2 * _WORK_PER_THREAD or most == 1:
        return 1
    return min(default_threads(), work // _WORK_PER_THREAD)


def check_progress(option: ProgressOption) -> None:
    if option and option is not True and not callable(option):
        raise TypeError(f"progress must be True, False or a callable, not {option!r}")


class Progress:
    """Turns the kernels' counts of pairs into a tqdm bar or calls of `option(done, total)`."""

    def __init__(self, option: ProgressOption, total: int) -> None:
        self.done, self.total = 0, total
        self.callback = option if callable(option) else None
        self.bar = None
        if option is True:
            from tqdm.auto import tqdm

            self.bar = tqdm(total=total, unit=" pairs", unit_scale=True)
        elif option:
            check_progress(option)

    def __call__(self, pairs: int) -> None:
        self._advance(min(pairs, self.total - 1 - self.done))  # repeated work must not finish it

    def _advance(self, pairs: int) -> None:
        if pairs > 0:
            self.done += pairs
            if self.bar is not None:
                self.bar.update(pairs)
            elif self.callback is not None:
                self.callback(self.done, self.total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if error is None:
            self._advance(self.total - self.done)
        if self.bar is not None:
            self.bar.close()
