"""Greedy k-means++ (Arthur and Vassilvitskii, 2007), with its candidates measured in batches.

A pass over the data for a few candidates is bound by memory. So many are drawn at once, and each
is later accepted with the share of its cost that remains, which is the same as drawing it then.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from nearwise._kernels import engine
from nearwise._types import Array

_BATCH_ROWS = 192
_BATCH_VALUES = 1 << 23


def plus_plus(
    distances_from: Callable[[Array], Array],
    unit: float,
    weights: Array,
    k: int,
    sort_key: Array | None,
    random: np.random.Generator,
) -> Array:
    """The numbers of k rows. Drawing in order of `sort_key` makes the rows' order irrelevant."""
    order = np.arange(len(weights)) if sort_key is None else np.argsort(sort_key)
    trials = 2 + int(math.log(k))
    chosen = list(_draw(weights, order, 1, random))
    costs = distances_from(np.array(chosen))[0]
    shares = (weights / weights.max()).astype(costs.dtype)
    engine.lower_costs(costs, np.full_like(costs, np.inf), shares, unit)

    def candidates() -> Iterator[tuple[int, Array]]:
        while True:
            # Early centres lower the costs by much, and would void a large batch.
            size = min(trials * min(len(chosen) // 2 + 1, k - len(chosen)), _BATCH_ROWS)
            size = min(size, max(trials, _BATCH_VALUES // len(costs)))
            chances = costs * weights
            rows = _draw(chances if chances.any() else weights, order, size, random)
            bars = costs[rows] * random.random(size)
            for row, bar, line in zip(rows, bars, distances_from(rows), strict=True):
                if costs[row] >= bar:
                    yield row, line

    stream = candidates()
    while len(chosen) < k:
        best = math.inf, 0, costs
        for _, (row, line) in zip(range(trials), stream, strict=False):
            total = engine.lower_costs(line, costs, shares, unit)
            best = (total, row, line) if total < best[0] else best
        chosen.append(best[1])
        costs = best[2]
    return np.array(chosen)


def _draw(shares: Array, order: Array, size: int, random: np.random.Generator) -> Array:
    running = shares.take(order).cumsum()
    marks = (1 - random.random(size)) * running[-1]  # above 0, so a share of 0 is never drawn
    return np.asarray(order[running.searchsorted(marks)])
