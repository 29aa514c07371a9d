"""What Gower's distance learns about each column, and the numbers that it makes of them.

The settled `ranges` has a dict for each column, in order: what it `holds`; whether its kind was
`inferred`; any `levels`, and whether they are only its values in order (`by_value`); and for the
kinds that are measured, the `low` and `high` of its numbers. Times are in nanoseconds.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any
from unicodedata import normalize

import numpy as np

from nearwise._grouping import distinct_objects
from nearwise._inputs.columns import (
    BOOLEANS,
    DURATIONS,
    NOTHING,
    NUMBERS,
    OBJECTS,
    TEXT,
    TIMES,
    Column,
    all_true,
    column_of,
)
from nearwise._inputs.numeric_text import refuse_numbers_as_text
from nearwise._kernels import engine
from nearwise._metrics.recipes import Recipe
from nearwise._types import Array

_KINDS = ("numeric", "nominal", "ordinal", "asymmetric", "log", "rank")
_MEASURED = ("numeric", "ordinal", "log", "rank")
_NANOSECONDS = {"W": 604_800 * 10**9, "D": 86_400 * 10**9, "h": 3600 * 10**9, "m": 60 * 10**9}
_NANOSECONDS |= {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

Placed = tuple[str, Column]  # with the words for it in an error


def settle(given: Mapping[str, Any], teachers: dict[Any, list[Placed]]) -> dict[str, Any]:
    """`teachers` has, by name, the column in each table that may be learnt from."""
    kinds, weights = (_by_name(key, given.get(key), list(teachers)) for key in ("kinds", "w"))
    known = _by_name("ranges", given.get("ranges"), list(teachers))
    ranges, settled = {}, {}
    for name, columns in teachers.items():
        settled[name], levels = _read_kind(name, kinds.get(name), columns)
        ranges[name] = known.get(name) or _learn(settled[name], levels, name not in kinds, columns)
    w = {name: weights.get(name, 1) for name in teachers}
    for name, weight in w.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise ValueError(f"w for column {name!r} is {weight!r}; give a finite number from 0 up")
    used, least = np.count_nonzero(list(w.values())), given.get("min_overlap")
    if used == 0:
        raise ValueError("w is 0 for every column; give at least one a weight")
    least = 1 if least is None else least
    if isinstance(least, bool) or not isinstance(least, int | np.integer) or not 0 <= least <= used:
        raise ValueError(f"min_overlap must be a number of columns up to {used}, not {least!r}")
    return {"kinds": settled, "w": w, "min_overlap": least, "ranges": ranges}


def _by_name(key: str, value: Any, names: list[Any]) -> dict[Any, Any]:
    if value is None:
        return {}
    if not hasattr(value, "keys"):
        if isinstance(value, str) or not hasattr(value, "__len__") or len(value) != len(names):
            raise ValueError(
                f"{key} must be a dict by column name, or have an entry for each column"
            )
        return dict(zip(names, value, strict=True))
    named = {name: value[name] for name in value.keys()}  # noqa: SIM118
    if unknown := [name for name in named if name not in names]:
        raise ValueError(f"{key} names {unknown}, but the columns are {names}")
    return named


def _read_kind(name: Any, kind: Any, columns: list[Placed]) -> tuple[Any, list[Any] | None]:
    """The kind, and the levels if they were given as that."""
    if kind is None:
        refuse_numbers_as_text(columns)
        found = [column.kind for _, column in columns if column.holds != NOTHING or column.levels]
        return "ordinal" if "ordinal" in found else found[-1] if found else "numeric", None
    if isinstance(kind, str):
        if kind in _KINDS:
            return kind, None
    elif isinstance(kind, Sequence | np.ndarray) and len(kind):
        if not (len(kind) == 2 and kind[0] == "cyclic" and isinstance(kind[1], Real)):
            if len(set(kind)) < len(kind):
                raise ValueError(f"kinds repeats a level of column {name!r}")
            return "ordinal", list(kind)
        if 0 < float(kind[1]) < math.inf:
            return ("cyclic", kind[1]), None
    raise ValueError(
        f"kinds for column {name!r} is {kind!r}; give one of {_KINDS}, a list of levels, or "
        "('cyclic', period) with a period above 0"
    )


def _learn(kind: Any, levels: Any, inferred: bool, columns: list[Placed]) -> dict[str, Any]:
    holding = [column.holds for _, column in columns if column.holds != NOTHING] or [NOTHING]
    facts: dict[str, Any] = {"holds": holding[-1], "inferred": inferred}
    for placed in columns:
        check_column(kind, facts, placed, typed=False)
    if kind == "ordinal":
        facts["levels"] = _as_labels(levels or _levels(columns))
        facts["by_value"] = not (levels or any(column.levels for _, column in columns))
    elif kind == "rank":
        for placed in columns:
            _measurable(placed)
        facts["levels"] = _labels(columns)
    if kind == "numeric":
        ends = [end for placed in columns for end in _ends(placed)]
    elif kind in _MEASURED:
        parts = [numbers(kind, facts, placed) for placed in columns]
        ends = [float(end) for part in parts if len(part) for end in (part.min(), part.max())]
    else:
        return facts
    facts |= {"low": min(ends, default=0), "high": max(ends, default=0)}
    if not facts["high"] - facts["low"] < math.inf:
        raise ValueError(f"{columns[-1][0]} has a range too large for float64; rescale it")
    return facts


def _levels(columns: list[Placed]) -> list[Any]:
    declared = [column.levels for _, column in columns if column.levels is not None]
    if declared:
        return max(declared, key=len)
    for place, column in columns:
        if column.holds not in (NUMBERS, BOOLEANS, TIMES, DURATIONS, NOTHING):
            raise ValueError(f"{place} has no order of its own; give kinds its list of levels")
    return _labels(columns)


def _as_labels(levels: list[Any]) -> list[Any]:
    distinct, which = _distinct(column_of(levels, "a list of levels").values)
    return [distinct[at] for at in which]


def check_column(kind: Any, facts: Mapping[str, Any], placed: Placed, typed: bool = True) -> None:
    place, column = placed
    holds = {facts["holds"], column.holds}
    if column.holds == NOTHING:
        return
    differs = facts["inferred"] and typed and (kind == "numeric") != (column.kind == "numeric")
    if differs or not (len(holds - {NOTHING, OBJECTS}) <= 1 or holds == {NUMBERS, BOOLEANS}):
        raise TypeError(
            f"{place} is {column.kind} and holds {column.holds}, but in the other table it is "
            f"{kind} and holds {facts['holds']}. Convert one to match the other."
        )
    if kind == "ordinal" and facts["inferred"] and column.levels and "levels" in facts:
        mine = _as_labels(column.levels)
        shared = {*mine} & {*facts["levels"]}
        if [*filter(shared.__contains__, mine)] != [*filter(shared.__contains__, facts["levels"])]:
            raise ValueError(f"{place} has its levels in another order than the other table")


def _labels(columns: list[Placed]) -> list[Any]:
    """The distinct values, in order."""
    return sorted({label for _, column in columns for label in _distinct(column.stored)[0]})


def by_label(column: Column, number_of: Callable[[Any], float]) -> Array:
    """A number for each known row, worked out once for each distinct value."""
    if column.codes is not None and column.holds == TEXT:  # which are distinct already
        return np.array([*map(number_of, _composed(column.stored.tolist()))], float)[column.codes]
    distinct, which = _distinct(column.stored)
    numbers = np.array([*map(number_of, distinct)], float).take(which)
    return numbers if column.codes is None else numbers.take(column.codes)


def _distinct(values: Array) -> tuple[list[Any], Array]:
    """The distinct values, and which of them each is."""
    if values.dtype.kind == "O":
        found, which = distinct_objects(values)
        return _composed(found), which
    if values.dtype == bool and values.any() and not values.all():  # sorting them is slow
        return [False, True], values.astype(np.uint8)
    distinct, which = np.unique(values, return_inverse=True)
    ticks, unit = _ticks(distinct)
    return ticks.tolist() if unit == 1 else [tick * unit for tick in ticks.tolist()], which


def _composed(labels: list[Any]) -> list[Any]:
    return [normalize("NFC", label) if isinstance(label, str) else label for label in labels]


def _ticks(values: Array) -> tuple[Array, int]:
    """Whole numbers, and the size of their unit."""
    if values.dtype.kind not in "mM":
        return values, 1
    unit, count = np.datetime_data(values.dtype)
    if unit not in _NANOSECONDS:
        return _ticks(values.astype(values.dtype.char + ("8[D]" if unit in "YM" else "8[ns]")))
    return values.astype(np.int64), _NANOSECONDS[unit] * count


def _measurable(placed: Placed) -> tuple[Array, int]:
    place, column = placed
    if column.holds not in (NUMBERS, BOOLEANS, TIMES, DURATIONS, NOTHING):
        raise TypeError(f"{place} holds {column.holds}, which its kind cannot measure; see kinds")
    values, unit = _ticks(column.values)
    if values.dtype.kind in "fO" and not all_true(
        finite := np.isfinite(values.astype(float, copy=False))
    ):
        row = np.flatnonzero(column.known)[finite.argmin()]
        raise ValueError(f"{place} is infinite in row {row}; make it missing or drop the row")
    return values, unit


def _ends(placed: Placed) -> list[Any]:
    values, unit = _measurable(placed)
    ends = (values.min(), values.max()) if len(values) else ()
    return [(float(end) if values.dtype.kind == "f" else _whole(end)) * unit for end in ends]


def _whole(value: Any) -> Any:
    return int(value) if value == int(value) else float(value)


def _offsets(placed: Placed, origin: int) -> Array:
    """Values less `origin`, rounded only once they are small."""
    values, unit = _measurable(placed)
    if values.dtype.kind == "O":
        return np.array([float(_whole(value) - origin) for value in values])
    if origin == 0:
        return np.multiply(values, unit, dtype=float)
    if values.dtype.kind == "f":
        near = float(origin)
        return np.asarray((values.astype(float) * unit - near) - (origin - int(near)))
    whole, rest = divmod(origin, unit)
    values = values if values.itemsize == 8 else values.astype(np.int64)
    high = (values >> 32).astype(float) - (whole >> 32)
    low = (values & 0xFFFFFFFF).astype(float) - (whole & 0xFFFFFFFF)
    return np.asarray((high * 2**32 + low) * unit - rest)


def numbers(kind: Any, facts: Mapping[str, Any], placed: Placed) -> Array:
    """For the known rows of any column but a nominal one."""
    place, column = placed
    if kind == "numeric":
        return _offsets(placed, int(facts["low"]) if 2**52 < abs(facts["low"]) < 2**100 else 0)
    if kind == "ordinal" and not facts.get("by_value"):
        return _level_codes(facts["levels"], placed)
    if kind in ("rank", "ordinal"):
        return _ranks(facts["levels"], placed)
    if column.holds == TIMES or (column.holds == DURATIONS and kind != "log"):
        raise TypeError(f"{place} holds {column.holds}; make numbers of them for this kind")
    values = _offsets(placed, 0)
    if kind == "log":
        _refuse(values <= 0, placed, "but a log column must be above 0")
        return np.log10(values)
    if kind == "asymmetric":
        _refuse((values != 0) & (values != 1), placed, "but an asymmetric column must be 0 or 1")
        return values
    return np.asarray(values % kind[1])


def _refuse(faults: Array, placed: Placed, reason: str) -> None:
    place, column = placed
    for at in np.flatnonzero(faults)[:1]:
        row = np.flatnonzero(column.known)[at]
        raise ValueError(
            f"{place} is {column.values[at : at + 1].tolist()[0]!r} in row {row}, {reason}"
        )


def _level_codes(levels: list[Any], placed: Placed) -> Array:
    """A new level of an ordered column lies half a step after the known one before it."""
    codes: dict[Any, float] = {level: code for code, level in enumerate(levels)}
    before = -1.0
    for level in _as_labels(placed[1].levels) if placed[1].levels else ():
        before = codes.get(level, before)
        codes.setdefault(level, before + 0.5)
    found = by_label(placed[1], lambda label: codes.get(label, np.nan))
    _refuse(np.isnan(found), placed, f"which is not among its levels {levels[:20]}")
    return found


def _ranks(levels: list[Any], placed: Placed) -> Array:
    """A new value ranks half-way between its neighbours, or half a rank beyond the ends."""
    _measurable(placed)
    return by_label(placed[1], lambda x: (bisect_left(levels, x) + bisect_right(levels, x)) / 2)


def recipe(
    width: int, kinds: dict[Any, Any], w: dict[Any, float], min_overlap: int, ranges: dict[Any, Any]
) -> Recipe:
    settings = np.array([_settings(kinds[name], w[name], ranges[name]) for name in ranges], float)
    rule = engine.Rule("gower", list(settings.T.copy()), total=max(min_overlap, 1) - 0.5)
    return Recipe(engine.Formula(rule=rule), keeps_zeros=False, needs_double=True)


def _settings(kind: Any, weight: float, facts: Mapping[str, Any]) -> tuple[float, ...]:
    """In the order of `Rule`'s settings."""
    factor, cap, slope, floor = 1.0, 1.0, 0, 0 if kind == "asymmetric" else -math.inf
    if kind in _MEASURED:
        spread, cap = facts["high"] - facts["low"], math.inf
        factor = 1 / max(spread, np.finfo(float).tiny) if spread else 0
    elif isinstance(kind, tuple):
        factor, cap, slope = 2 / kind[1], 2, 1
    return weight, factor if weight else 0, cap, slope, floor, 1 / weight if weight else 0
