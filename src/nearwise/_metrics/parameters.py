"""Checks a metric's parameters, and learns those that were left out from the rows."""

import math
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from nearwise._inputs.dense import Columns, decoded
from nearwise._kernels import engine
from nearwise._metrics.catalogue import Metric
from nearwise._metrics.whitening import unit_diagonal
from nearwise._types import Array

Bands = Callable[[], Iterator[Array]]  # each call gives all the rows again, contiguous float64

BY_COLUMN = ("w", "V", "VI")
_SCALINGS = ("minmax", "zscore")
_LEAST = {"p": 0, "base": 1, "universe": 0, "alpha": -1e-300, "beta": -1e-300}  # exclusive
_SINGULAR = 1e-13  # the least eigenvalue of a correlation matrix, over the largest


def settle(
    metric: Metric, given: Mapping[str, Any], width: int, columns: Columns, bands: Bands
) -> dict[str, Any]:
    """Settled parameters can be given again, and then come back the same."""
    params = {
        key: _check(key, value, width, columns) for key, value in given.items() if value is not None
    }
    if isinstance(params.get("scale"), str):
        params["scale"] = _learn_scale(params["scale"], bands, width)
    for key in {"V", "VI"} & {*metric.parameters} - {*params}:
        spread = params["scale"][1] if "scale" in params else 1
        params[key] = _frozen(_learn_spread(key, bands, width, spread, columns))
    return params


def _check(key: str, value: Any, width: int, columns: Columns) -> Any:
    if key in _LEAST:
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{key} must be a number, not {value!r}")
        if not _LEAST[key] < float(value) or (key != "p" and value == math.inf):
            bound = "at least 0" if _LEAST[key] < 0 else f"above {_LEAST[key]}"
            raise ValueError(f"{key} must be a finite number {bound}, not {value}")
        return value
    if key in ("normalize", "degrees") and not isinstance(value, bool | np.bool_):
        raise TypeError(f"{key} must be True or False, not {value!r}")
    if key in ("phi", "grad", "processor") and not callable(value):
        raise TypeError(f"{key} must be a function of one row, not {value!r}")
    if key == "scale":
        return _check_scale(value, width)
    if key not in BY_COLUMN:
        return value
    values = _numbers(key, _by_name(key, value, columns), (width,) * len(key))
    if key == "w" and (values.min() < 0 or not 0 < values.sum() < math.inf):
        raise ValueError("w must have no negative weight, and a finite sum above 0")
    if key == "V" and values.min() <= 0:
        raise ValueError(f"V is {values.min()} for column {values.argmin()}; it must be above 0")
    return values


def is_named(value: Any) -> bool:
    return hasattr(value, "keys")


def _by_name(key: str, value: Any, columns: Columns) -> Any:
    """A dict, series or frame follows the names of the data's columns, where it has them."""
    if not is_named(value):
        return value
    names = set(value.keys())
    if not isinstance(value, Mapping) and not names & {*(columns or ())}:
        return value
    if columns is None or names != {*columns}:
        raise ValueError(f"{key} has the names {sorted(names, key=str)}, but the data {columns}")
    return [_by_name(key, value[column], columns) for column in columns]


def _numbers(key: str, value: Any, shape: tuple[int, ...]) -> Array:
    values = np.asarray(decoded(value))
    if values.dtype.kind not in "fiub":
        raise TypeError(f"{key} must hold real numbers, not {values.dtype}")
    if values.shape != shape:
        raise ValueError(f"{key} must have shape {shape} to match the columns, not {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError(f"{key} holds NaN or infinity; it must be finite")
    return _frozen(values)


def _frozen(values: Array) -> Array:
    copy = np.array(values, np.float64, order="C")
    copy.flags.writeable = False
    return copy


def _check_scale(value: Any, width: int) -> str | tuple[Array, Array]:
    if isinstance(value, str) and value in _SCALINGS:
        return value
    if not (isinstance(value, tuple | list) and len(value) == 2):
        raise ValueError(f"scale must be one of {_SCALINGS} or (offsets, spreads), not {value!r}")
    offset, spread = (_numbers("scale", part, (width,)) for part in value)
    if spread.min() < np.finfo(float).tiny:
        raise ValueError(f"scale has a spread of {spread.min()}; it must be above 0")
    return offset, spread


def _ranges(bands: Bands, width: int) -> tuple[Array, Array]:
    """Of the known values. A column with none is all 0."""
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    for band in bands():
        engine.widen_ranges(band, low, high)
    return np.where(low <= high, low, 0), np.where(low <= high, high, 0)


def _moments(bands: Bands, width: int, cross: bool) -> tuple[Array, Array, Array, Array]:
    """Each column's count, mean and unit; and sums of squares or products about it, in units.

    The unit is a power of two near the range, so nothing overflows. Bands are merged as in Chan,
    Golub and LeVeque's update, so nothing cancels.
    """
    low, high = _ranges(bands, width)
    unit = np.ldexp(1.0, np.frexp(high / 2 - low / 2)[1].clip(-1000, 1000))
    count, mean, sums = np.zeros(width), np.zeros(width), np.zeros((width,) * (1 + cross))
    for band in bands():
        offsets, added, middle, squares = engine.centre_columns(band, low, 1 / unit)
        shift, share = middle - mean, added / (count + added).clip(1)
        if cross:
            sums += offsets.T @ offsets + np.outer(shift, shift) * count * share
        else:
            sums += squares + shift * shift * count * share
        mean += shift * share
        count += added
    return count, low + mean * unit, unit, sums


@np.errstate(all="ignore")
def _learn_scale(name: str, bands: Bands, width: int) -> tuple[Array, Array]:
    if name == "minmax":
        offset, high = _ranges(bands, width)
        spread = high - offset
    else:
        count, offset, unit, squares = _moments(bands, width, cross=False)
        spread = np.sqrt(squares / count.clip(1)) * unit
    if not np.isfinite(spread + 0 * offset).all():
        raise ValueError("a column's range is too large for float64, so scale= cannot learn it")
    return _frozen(offset), _frozen(np.where(spread >= np.finfo(float).tiny, spread, 1))


@np.errstate(all="ignore")
def _learn_spread(
    key: str, bands: Bands, width: int, spread: Array | float, columns: Columns
) -> Array:
    """The variances V or the inverse covariance VI, with n - 1 degrees of freedom."""
    count, _, unit, sums = _moments(bands, width, cross=key == "VI")
    needed, unit = 2 if key == "V" else width + 1, unit / spread
    if count[0] < needed:
        raise ValueError(
            f"{count[0]:.0f} rows are too few to learn {key} from: the covariance is singular "
            f"with under {needed}. Pass {key}=."
        )
    sums = sums / (count[0] - 1)
    variances = sums if key == "V" else sums.diagonal()
    for column in np.flatnonzero(variances == 0)[:1]:
        raise ValueError(
            f"column {repr(columns[column]) if columns else column} is constant, so its variance "
            f"is zero and the covariance singular. Drop it, or pass {key}=."
        )
    learnt = sums * unit * unit if key == "V" else _inverse(sums, columns) / unit / unit[:, None]
    sizes = learnt if key == "V" else learnt.diagonal()
    if not (np.isfinite(learnt).all() and sizes.min() > 1e-300):
        raise ValueError(f"{key} is beyond the range of float64 for this data; add scale='zscore'")
    return learnt


def _inverse(covariance: Array, columns: Columns) -> Array:
    roots, values, vectors = unit_diagonal(covariance)
    if values[0] < _SINGULAR * values[-1]:
        tied = np.flatnonzero(abs(vectors[:, 0]) > 1e-6).tolist()
        raise ValueError(
            f"the covariance is singular: columns {[columns[c] if columns else c for c in tied]} "
            "are linearly dependent. Drop one of them, or pass VI=."
        )
    vectors = vectors / roots[:, np.newaxis]
    return np.asarray(vectors / values @ vectors.T)
