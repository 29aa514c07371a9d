"""Reads `allow=` and `by=`: which data rows each query may match."""

from datetime import date
from typing import Any, NamedTuple

import numpy as np

from nearwise._inputs.dense import decoded, is_missing
from nearwise._types import Array


class Selection(NamedTuple):
    """Each part is None where it would exclude nothing."""

    allowed: Array | None = None  # a mask of the data rows that some query may match
    query_labels: Array | None = None  # codes from 0; a pair matches only if they are equal
    data_labels: Array | None = None

    def admits(self, queries: Array, rows: Array) -> Array:
        admitted = np.ones(len(rows), bool) if self.allowed is None else self.allowed[rows]
        if self.query_labels is not None and self.data_labels is not None:
            admitted &= self.query_labels[queries] == self.data_labels[rows]
        return admitted

    def admitted_rows(self, queries: Array, m: int) -> tuple[Array, Array, Array]:
        """Data rows, and the start and length of each query's rising run of them."""
        rows = np.arange(m) if self.allowed is None else np.flatnonzero(self.allowed)
        if self.query_labels is None or self.data_labels is None:
            return rows, np.zeros_like(queries), np.full_like(queries, len(rows))
        rows = rows[np.argsort(self.data_labels[rows], kind="stable")]
        labels, wanted = self.data_labels[rows], self.query_labels[queries]
        starts = np.searchsorted(labels, wanted)
        return rows, starts, np.searchsorted(labels, wanted, "right") - starts


EVERYTHING = Selection()


def read_selection(allow: Any, by: Any, n: int, m: int, among_themselves: bool) -> Selection:
    allowed = None if allow is None else _read_mask(allow, m)
    query_codes = data_codes = None
    if by is not None:
        queries, data = _read_labels(by, n, m, among_themselves)
        if n and m:
            query_codes, data_codes = _encode(queries, data)
            wanted = data_codes >= 0
            allowed = wanted if allowed is None else allowed & wanted
            if not query_codes.any():  # one label: a mask says it all
                query_codes = data_codes = None
    return Selection(None if allowed is None or allowed.all() else allowed, query_codes, data_codes)


def _read_mask(allow: Any, m: int) -> Array:
    mask = np.asarray(decoded(allow))
    if mask.shape != (m,):
        raise ValueError(f"allow must have one boolean for each of {m} data rows, not {mask.shape}")
    if (mask.dtype != bool and m) or np.ma.is_masked(allow):  # 0 and 1 could as well be row numbers
        raise TypeError(
            f"allow must be a boolean mask with nothing missing, not {mask.dtype}. "
            "Use .astype(bool) for 0 and 1, or np.isin(np.arange(len(data)), rows) for row numbers."
        )
    return np.ascontiguousarray(mask, bool)


def _read_labels(by: Any, n: int, m: int, among_themselves: bool) -> tuple[Array, Array]:
    if isinstance(by, tuple | list) and len(by) == 2 and np.ndim(by[1]) > 0:
        return _labels(by[0], n, "query"), _labels(by[1], m, "data")
    if not among_themselves:
        raise ValueError("with separate queries, by must be a pair: (query labels, data labels)")
    labels = _labels(by, m, "data")
    return labels, labels


def _labels(given: Any, count: int, side: str) -> Array:
    labels = np.atleast_1d(decoded(given))
    if isinstance(given, list | tuple) and labels.dtype.kind in "USf":
        labels = np.array(given, object)  # NumPy would turn 1, "1" and NaN into text alike
    elif labels.dtype.kind == "T":
        labels = labels.astype(object)
    if labels.shape != (count,):
        raise ValueError(f"by must have one label for each of {count} {side} rows: {labels.shape}")
    missing = np.ma.getmaskarray(given) if np.ma.isMaskedArray(given) else np.zeros(0, bool)
    if labels.dtype.kind in "fmM" and not missing.any():
        missing = np.isnan(labels)
    elif labels.dtype.kind == "O" and any(map(is_missing, set(labels.tolist()))):
        missing = np.array([is_missing(label) for label in labels])
    if missing.any():
        raise ValueError(
            f"by has no label for {side} row {missing.argmax()}; fill it or drop the row"
        )
    if labels.dtype.kind == "O" and count and all(map(_is_naive_time, labels)):
        return np.array([np.datetime64(label.isoformat()) for label in labels])
    return labels


def _is_naive_time(label: Any) -> bool:
    return isinstance(label, date) and getattr(label, "tzinfo", None) is None


def _encode(queries: Array, data: Array) -> tuple[Array, Array]:
    """Number the queries' labels from 0. Data rows with none of them get -1."""
    if queries.dtype.kind == data.dtype.kind != "O":
        known, codes = np.unique(queries, return_inverse=True)
        if queries is data:
            return codes, codes
        if len(known) == 1:
            return codes, (data == known[0]).view(np.int8) - 1
        places = np.searchsorted(known, data).clip(max=len(known) - 1)
        return codes, np.where(known[places] == data, places, -1)
    # Python's own equality is exact across integers, floats and text.
    numbers = {label: code for code, label in enumerate(dict.fromkeys(queries.tolist()))}
    codes, places = (
        np.array([numbers.get(label, -1) for label in side.tolist()]) for side in (queries, data)
    )
    if places.max() < 0 and _sort_of(queries[0]) != _sort_of(data[0]):
        raise TypeError(
            f"by has query labels like {queries[0]!r} but data labels like {data[0]!r}; "
            "convert them to one type"
        )
    return codes, places


def _sort_of(label: Any) -> str:
    kind = np.asarray(label).dtype.kind
    return "number" if kind in "biuf" else type(label).__name__ if kind == "O" else kind
