"""Whether to search ball by ball. Either way gives the same result; the times are measured."""

import math
from typing import NamedTuple

from nearwise._planning import MANY, choose_filter
from nearwise._spaces import Space

# Nanoseconds. Python's parts take one thread, and the kernels' are shared among all.
_TILE_STEP, _SCREEN_STEP, _CODING_STEP = 0.034, 0.011, 1.6  # for a column
_BALL_ROW, _BALL_VISIT, _BALL_GAP, _BALL_PASS = 90, 150, 4, 250_000
_LOOSE = 2.5  # the tightness of ordinary data, such as images
_BLIND_SCREEN = 6000  # from this (tightness - _LOOSE)² × columns, it skips nothing in a cluster
_BALL_MARGIN, _MOST_MET = 1.2, 0.7
_MOST_VISITS = 8  # balls that overlap more are no clusters, and their passes are slow
_SAMPLE_SHARE = 4096  # pairs of the search, for each pair of pivots
_FEWEST_BALLS, _MOST_BALLS = 8, 256


class BallCosts(NamedTuple):
    """Weighs a search ball by ball against one of all the rows.

    A `tightness` is the distance between clusters over their width.
    """

    queries: int
    rows: int
    columns: int
    tiled: float  # the time for a pair,
    screened: float
    coding: float  # and for a row
    coded: bool  # an index has done that

    def _whole(self, tightness: float) -> float:
        excess = max(0, tightness - _LOOSE)
        blindness = min(1, excess * excess * self.columns / _BLIND_SCREEN)
        pair = self.screened + blindness * self.tiled
        return self.rows * (self.queries * pair + (0 if self.coded else self.coding))

    def _split(self, balls: int, visits: float, met: float) -> float:
        return _BALL_MARGIN * (
            (self.queries + self.rows) * (balls * self.tiled + _BALL_ROW)
            + self.rows * self.queries * met * (self.screened + self.tiled) / 2
            + self.queries * (visits * _BALL_VISIT + balls * _BALL_GAP)
            + min(visits, 3) * (balls * _BALL_PASS + self.rows * self.coding)
        )

    def most_balls(self, tightness: float = math.inf) -> int:
        """That could pay, at best."""
        fixed = self._split(0, 1, 0)
        affordable = int((self._whole(tightness) - fixed) / (self._split(1, 1, 0) - fixed))
        return min(affordable, math.isqrt(self.queries * self.rows // _SAMPLE_SHARE), _MOST_BALLS)

    def share(self, balls: int, visits: float, met: float, tightness: float) -> float:
        """Of the time, if a query `visits` so many balls that hold the share `met` of the rows."""
        if met > _MOST_MET or visits > _MOST_VISITS:
            return 1
        return self._split(balls, visits, met) / self._whole(tightness)


def suits_balls(space: Space) -> bool:
    return space.kind == "dense" and space.formula.is_plain_metric


def ball_costs(
    space: Space, queries: int, rows: int, k: int, single: bool, threads: int, kept: bool
) -> BallCosts | None:
    """For a search of near rows, if it is worth looking for clusters."""
    if not suits_balls(space):
        return None
    columns = space.width
    if queries * rows * (columns + 20) * _SCREEN_STEP < _FEWEST_BALLS * _BALL_PASS * threads:
        return None
    name = choose_filter(space, MANY if kept else queries, rows, k, False, single)
    if name == "boxes":
        return None
    tiled = _TILE_STEP * (columns + 8) * (1 if single else 2) / threads
    screened = _SCREEN_STEP * (columns + 20) / threads if name == "screen" else tiled / 2
    coding = _CODING_STEP * columns / threads
    costs = BallCosts(queries, rows, columns, tiled, screened, coding, kept or name == "tiles")
    return costs if costs.most_balls() >= _FEWEST_BALLS else None
