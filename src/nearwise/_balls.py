"""Splits rows that lie in clusters far apart into balls, most of which a query can skip.

One 8-bit scale cannot tell the rows of such a cluster apart, and a ball gets its own.
docs/bounds.md derives the bound. Gaps are distances in the form that obeys the triangle inequality.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from nearwise._ball_costs import BallCosts
from nearwise._kernels import engine
from nearwise._options import choose_threads
from nearwise._spaces import Rows, Space
from nearwise._types import Array

_RELATIVE_SLACK = 1.01
_COSINE_SLACK = 0.01
_UNDERFLOW_SLACK = 1e-18  # above four times the root of the least normal float32
_SAMPLE_PER_BALL = 4
_CLOSE = 0.45  # of the median gap; among clusters, most queries have a sample row so close
_TIGHTER = 0.85  # more pivots are weighed once they shrink the cover to this share
_STRAY = 1.5  # times the sample's cover; a row so far from every pivot would bloat its ball
_BLOCK_GAPS = 1 << 19


@dataclass(frozen=True, slots=True)
class Ruler:
    """Measures gaps to some converted rows of data."""

    space: Space
    rows: Rows
    single: bool
    threads: int

    def gaps(self, rows: Rows, numbers: Array, pivots: Array) -> Array:
        """From those `rows` to those of the data. NaN where the bound does not hold."""
        x, y = self.space.for_kernels(rows, numbers), self.space.for_kernels(self.rows, pivots)
        distances = np.empty((x.count, y.count), "f" if self.single else "d")
        threads = min(self.threads, choose_threads(None, distances.size * self.space.width))
        measure = self.space.measure(x, y, self.single)
        engine.fill_matrix(measure, engine.RECTANGLE, distances, threads, None)
        distances[distances == np.inf] = np.nan
        return self.as_gaps(distances)

    def nearest(self, rows: Rows, numbers: Array, pivots: Array) -> tuple[Array, Array]:
        """The place of each row's nearest pivot, and its gap."""
        homes, gaps = np.empty(len(numbers), np.uint16), np.empty(len(numbers))
        for part in _blocks(len(numbers), pivots):
            block = self.gaps(rows, numbers[part], pivots)
            homes[part] = places = block.argmin(axis=1)
            gaps[part] = block[np.arange(len(block)), places]
        return homes, gaps

    def as_gaps(self, distances: Array) -> Array:
        formula = self.space.formula
        squared = formula.unit_rows or (formula.step_name == "square" and not formula.root)
        return np.sqrt(distances) if squared else distances

    @np.errstate(over="ignore")
    def may_meet(self, gaps: Array, radii: Array | float, reaches: Array) -> Array:
        """Whether a ball at such a gap can have a row within reach."""
        slack = _COSINE_SLACK if self.space.formula.unit_rows else _UNDERFLOW_SLACK
        return ~(gaps > np.add(radii, reaches, dtype=float) * _RELATIVE_SLACK + slack)


class Balls:
    """The rows with some rising `numbers`, by their nearest pivot; but for the strays."""

    def __init__(self, ruler: Ruler, numbers: Array, pivots: Array, cover: float) -> None:
        self._ruler, self._pivots = ruler, pivots
        homes, gaps = ruler.nearest(ruler.rows, numbers, pivots)
        homes[~(gaps <= _STRAY * cover)] = len(pivots)
        ends = np.bincount(homes, minlength=len(pivots)).cumsum()[: len(pivots)]
        *members, strays = np.split(homes.argsort(kind="stable"), ends)
        self._members, self._strays = [numbers[inside] for inside in members], numbers[strays]
        self._radii = np.array([gaps[inside].max(initial=0) for inside in members])

    def meetings(
        self, queries: Rows, limits: Callable[[Array], Array]
    ) -> Iterator[tuple[Array, Array]]:
        """Numbers of queries, and of rows that they must search before the next is asked for."""
        numbers = np.arange(len(queries))
        blocks = _blocks(len(queries), self._pivots)
        if len(blocks) > 1:  # so that each block meets few balls
            numbers = self._ruler.nearest(queries, numbers, self._pivots)[0].argsort(kind="stable")
        for part in blocks:
            yield from self._meet_block(queries, numbers[part], limits)
        if len(self._strays):
            yield numbers, self._strays

    def _meet_block(
        self, queries: Rows, numbers: Array, limits: Callable[[Array], Array]
    ) -> Iterator[tuple[Array, Array]]:
        """Each query starts in its nearest ball, after which its limit rules most others out."""
        ruler = self._ruler
        gaps = ruler.gaps(queries, numbers, self._pivots)
        at_home = gaps.argmin(axis=1)[:, np.newaxis] == np.arange(len(self._pivots))
        for turn in (at_home, ~at_home):
            reaches = ruler.as_gaps(limits(numbers))[:, np.newaxis]
            wanted = turn & ruler.may_meet(gaps, self._radii, reaches)
            for place in np.flatnonzero(wanted.any(axis=0)):
                callers = np.flatnonzero(wanted[:, place])
                reaches = ruler.as_gaps(limits(numbers[callers]))
                callers = callers[ruler.may_meet(gaps[callers, place], self._radii[place], reaches)]
                if len(callers) and len(self._members[place]):
                    yield numbers[callers], self._members[place]


def _blocks(count: int, pivots: Array) -> list[slice]:
    step = _BLOCK_GAPS // len(pivots)
    return [slice(start, start + step) for start in range(0, count, step)]


def find_balls(
    ruler: Ruler, numbers: Array, probes: Rows, results: engine.Results, costs: BallCosts
) -> Balls | None:
    """If they pay, to judge by a sample of the rows and by `probes`, which are a few queries."""
    # Leaps of the golden ratio do not fall in step with rows that take turns among clusters.
    leaps = np.arange(_SAMPLE_PER_BALL * costs.most_balls()) * 0.6180339887 % 1
    sample = numbers[(leaps * len(numbers)).astype(int)]
    probed = ruler.gaps(probes, np.arange(len(probes)), sample)
    ordered = np.sort(probed, axis=1)
    close, middling = np.sort(ordered[:, [1, len(sample) // 2]], axis=0)[len(probes) // 2].tolist()
    most = costs.most_balls(_tightness(middling, close)) if close < _CLOSE * middling else 0
    if most < 2:
        return None
    if results.k:
        reaches = ordered[:, [min(results.k * len(sample) // len(numbers) + 1, len(sample) - 1)]]
    else:
        reaches = ruler.as_gaps(results.limits(np.zeros(1, np.int64)))
    sample, best, least = sample[: _SAMPLE_PER_BALL * most], None, 1.0
    for places, sizes, cover in _covers(ruler.gaps(ruler.rows, sample, sample), most):
        met = ruler.may_meet(probed[:, places], cover, reaches).mean(axis=0)
        # Clusters that the sample missed are about as many as those it hit once, and are strays.
        rows_met = np.where(sizes == 1, 1, met) @ sizes / len(sample)
        share = costs.share(len(places), met.sum(), rows_met, _tightness(middling, cover))
        if share < least:
            best, least = (sample[places], cover), share
    return None if best is None else Balls(ruler, numbers, *best)


def _tightness(apart: float, across: float) -> float:
    return apart / across if across else np.inf


def _covers(gaps: Array, most: int) -> Iterator[tuple[list[int], Array, float]]:
    """Ever more pivots, farthest first; how many rows each has; and their greatest gap to it."""
    nearest = np.where(gaps.diagonal() == 0, np.inf, 0)  # rows with no direction are no pivots
    places, last = [int(nearest.argmax())], np.inf
    while last and len(places) <= most:
        nearest = np.fmin(nearest, gaps[places[-1]])
        farthest = int(nearest.argmax())
        if (cover := float(nearest[farthest])) < _TIGHTER * last:
            yield places, np.bincount(gaps[places].argmin(axis=0), minlength=len(places)), cover
            last = cover
        places = [*places, farthest]
