"""Row transforms. Each takes a band of float64 rows, and gives a row the same bits in any band.

A row that a transform cannot take comes out with NaN, which the kernels notice. The functions at
the end then find the cause: they return a mask of the cells or rows at fault, and what to say.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearwise._grouping import equal_runs
from nearwise._kernels import engine
from nearwise._types import Array


def rescaled(offset: Array, spread: Array, rows: Array) -> Array:
    return np.asarray((rows - offset) / spread)


def centred(w: Array, rows: Array) -> Array:
    """As `engine.centred_rows`, with weights."""
    w = w / w.max()
    rows = engine.rows_near_one(rows * (w > 0))
    rows = rows - rows[:, [w.argmax()]]
    rows -= (rows * w).sum(axis=1, keepdims=True) / w.sum()
    return engine.rows_near_one(rows * np.sqrt(w))


def centred_ranks(rows: Array) -> Array:
    """Twice the mean rank of each value, less that of the row: whole numbers."""
    order = rows.argsort(axis=1)
    rising = np.take_along_axis(rows, order, axis=1)
    firsts, ties = equal_runs(rising)
    ranks = np.repeat(2 * (firsts % rows.shape[1]) + ties - rows.shape[1], ties)
    result = np.empty(rows.shape)
    np.put_along_axis(result, order, ranks.reshape(rows.shape), axis=1)
    result[~np.isfinite(rising[:, [0, -1]]).all(axis=1)] = np.nan
    return result


def sparse_shares(values: Array, columns: Array, indptr: Array) -> Array:
    """For rows that are not empty."""
    lengths = np.diff(indptr)
    _, exponents = np.frexp(np.maximum.reduceat(values, indptr[:-1]))
    values = np.ldexp(values, np.repeat(-exponents, lengths))
    return np.asarray(values / np.repeat(np.add.reduceat(values, indptr[:-1]), lengths))


def kl(rows: Array) -> Array:
    """Σ(x ln x - x) + Σy - x · ln y"""
    logs = np.log(rows)
    terms = np.where(rows > 0, rows * logs, 0)
    mass = rows.sum(axis=1)
    return np.column_stack([rows, logs, terms.sum(axis=1) - mass, mass, abs(terms).sum(1) + mass])


def itakura_saito(rows: Array) -> Array:
    """-Σ(ln x + 1) + Σ ln y - x · (-1 / y)"""
    logs, width = np.log(rows), rows.shape[1]
    total = np.where(rows.min(axis=1) > 1e-140, logs.sum(axis=1), np.nan)  # else term by term
    return np.column_stack([rows, -1 / rows, -total - width, total, abs(logs).sum(axis=1) + width])


def bregman(phi: Callable[..., Any], grad: Callable[..., Any], rows: Array) -> Array:
    """φ(x) + (∇φ(y) · y - φ(y)) - x · ∇φ(y)"""
    values = np.array([phi(row) for row in rows.copy()], float)
    gradients = np.array([grad(row) for row in rows.copy()], float)
    if values.shape != rows.shape[:1] or gradients.shape != rows.shape:
        raise ValueError("for a row, phi must return one number, and grad one for each column")
    terms = gradients * rows
    bulk = abs(values) + abs(terms).sum(axis=1)
    return np.column_stack([rows, gradients, values, terms.sum(axis=1) - values, bulk])


def on_sphere(turn: float, rows: Array) -> Array:
    """Unit vectors. Each is followed in memory by the three values that `Formula` describes."""
    if (wound := abs(rows[:, 1]) > turn).any():
        rows, far = rows.copy(), rows[wound, 1]
        rows[wound, 1] = np.fmod(far, turn) if turn == 360 else np.angle(np.exp(1j * far))
    return engine.sphere_rows(turn, _pole(turn), rows)


def _pole(turn: float) -> float:
    return turn / 4 * (1 + 2.0**-23)  # float32 rounds π / 2 up


def negative(rows: Array) -> tuple[Array, str]:
    return rows < 0, "is negative; this metric takes only values from 0 up"


def no_distribution(rows: Array) -> tuple[Array, str]:
    if (rows < 0).any():
        return negative(rows)
    return np.asarray(
        ~rows.any(axis=1)
    ), "sums to 0, so it is no distribution; drop it or add a pseudo-count"


def beyond_pole(turn: float, rows: Array) -> tuple[Array, str]:
    advice = "at most 90 degrees" if turn == 360 else "in radians; for degrees pass degrees=True"
    return abs(rows[:, 0]) > _pole(turn), f"lies beyond the pole: latitude comes first, {advice}"
