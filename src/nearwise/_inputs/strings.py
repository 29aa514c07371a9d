"""Reads lists, arrays and series of strings."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nearwise._inputs.dense import is_missing
from nearwise._inputs.items import first_item
from nearwise._types import Array, Data

_compose = partial(unicodedata.normalize, "NFC")


@dataclass(frozen=True, slots=True)
class Strings:
    texts: list[str]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.texts), 1

    def __len__(self) -> int:
        return len(self.texts)

    def prepared(self, processor: Callable[[str], str] | None, name: str) -> list[str]:
        """In NFC, both before and after the processor."""
        texts = _composed(self.texts)
        if processor is None:
            return texts
        texts = list(map(processor, texts))
        _check_texts(texts, f"processor's result for {name}")
        return _composed(texts)


def is_strings(data: Data) -> bool:
    if hasattr(data, "to_pylist") and hasattr(data, "type"):  # Arrow wraps its items
        data = data.drop_null().slice(0, 1).to_pylist()
    return isinstance(data, str) or isinstance(first_item(data), str)


def read_strings(data: Data, name: str, *, one_row: bool = False) -> Strings:
    if isinstance(data, str):
        if not one_row:
            raise TypeError(
                f"{name} is one string, but must be a list of strings, one for each row"
            )
        return Strings([data])
    shape: tuple[int, ...] = getattr(data, "shape", (0,))
    if len(shape) == 2 and shape[1] == 1:  # as scikit-learn passes a single column
        data = np.asarray(data)[:, 0]
    elif len(shape) != 1 or not hasattr(data, "__getitem__") or isinstance(data, dict | bytes):
        raise TypeError(
            f"{name} must be a list, 1-D array or series of strings, not "
            + (f"of shape {shape}" if len(shape) != 1 else type(data).__name__)
        )
    lister = next((way for way in ("to_pylist", "to_list", "tolist") if hasattr(data, way)), None)
    texts = list(data) if lister is None else getattr(data, lister)()
    _check_texts(texts, name)
    return Strings(texts)


def _check_texts(texts: list[str], name: str) -> None:
    if all(issubclass(kind, str) for kind in set(map(type, texts))):
        return
    row, item = next((row, item) for row, item in enumerate(texts) if not isinstance(item, str))
    if np.ndim(item) == 0 and is_missing(item):
        raise ValueError(f"{name} row {row} is missing ({item}); drop the row or fill it")
    advice = "decode it" if isinstance(item, bytes) else "convert it"
    raise TypeError(f"{name} row {row} is {item!r}, not a string; {advice}")


def _composed(texts: list[str]) -> list[str]:
    return texts if all(map(str.isascii, texts)) else list(map(_compose, texts))


def code_points(texts: list[str]) -> Array:
    return np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
