"""Reads lists, arrays and series of strings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self
from unicodedata import is_normalized, normalize

import numpy as np

from nearwise._inputs.dense import decoded, is_missing
from nearwise._inputs.items import first_item
from nearwise._kernels import engine
from nearwise._types import Array, Data


@dataclass(frozen=True, slots=True)
class Strings:
    """With the parts of an array's interface that callers use."""

    texts: list[str]  # in NFC
    spans: Array  # each text's start and stop in `letters`
    letters: Array  # code points

    @classmethod
    def of(cls, texts: list[Any], name: str) -> Self:
        try:
            spans, letters, doubtful = engine.pack_letters(texts)
        except TypeError:
            raise _no_string(texts, name) from None
        if changed := [row for row in doubtful if not is_normalized("NFC", texts[row])]:
            texts = texts.copy()
            for row in changed:
                texts[row] = normalize("NFC", texts[row])
            spans, letters, _ = engine.pack_letters(texts)
        return cls(texts, spans, letters)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.texts), 1

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: slice | Array) -> Self:
        if isinstance(rows, slice):
            whole = rows.indices(len(self)) == (0, len(self), 1)
            return self if whole else replace(self, texts=self.texts[rows], spans=self.spans[rows])
        return replace(self, texts=[self.texts[row] for row in rows], spans=self.spans[rows])

    def processed(self, processor: Callable[[str], str] | None, name: str) -> "Strings":
        if processor is None:
            return self
        return Strings.of(list(map(processor, self.texts)), f"processor's result for {name}")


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
        return Strings.of([data], name)
    shape: tuple[int, ...] = getattr(data, "shape", (0,))
    if len(shape) == 2 and shape[1] == 1:  # as scikit-learn passes a single column
        data = np.asarray(decoded(data))[:, 0]
    elif len(shape) != 1 or not hasattr(data, "__getitem__") or isinstance(data, dict | bytes):
        raise TypeError(
            f"{name} must be a list, 1-D array or series of strings, not "
            + (f"of shape {shape}" if len(shape) != 1 else type(data).__name__)
        )
    if hasattr(data, "chunks") and not hasattr(data, "to_pylist"):  # Zarr's, HDF5's or Dask's
        data = np.asarray(data)
    lister = next((way for way in ("to_pylist", "to_list", "tolist") if hasattr(data, way)), None)
    texts = getattr(data, lister)() if lister else data if type(data) is list else list(data)
    return Strings.of(texts, name)


def _no_string(texts: list[Any], name: str) -> Exception:
    row, item = next((row, item) for row, item in enumerate(texts) if not isinstance(item, str))
    if np.ndim(item) == 0 and is_missing(item):
        return ValueError(f"{name} row {row} is missing ({item}); drop the row or fill it")
    advice = "decode it" if isinstance(item, bytes) else "convert it"
    return TypeError(f"{name} row {row} is {item!r}, not a string; {advice}")
