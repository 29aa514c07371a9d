"""Which filter a search uses. Every choice gives the same result; the limits are measured."""

from typing import Literal

from nearwise._kernels import engine
from nearwise._metrics import Metric
from nearwise._sampling import sample_rows, screen_frame
from nearwise._types import Array

FilterName = Literal["tiles", "screen", "boxes"]

MANY = 1 << 40  # the queries that an index expects

_SCREEN_COLUMNS = range(12, 32_769)  # beyond, its rounding bound does not hold
_SCREEN_QUERIES = 24  # coding a row costs about as much as its tiles against this many
_BOX_QUERIES = 128  # likewise for putting it in a tree


def can_use(name: FilterName, metric: Metric, farthest: bool) -> bool:
    if name == "boxes":
        return not (metric.signed or farthest)
    return name == "tiles" or metric.step != "largest"


def choose_filter(
    metric: Metric, queries: int, rows: int, columns: int, k: int, farthest: bool
) -> FilterName:
    """For `queries` that each search `rows` data rows. `k` is 0 in a radius search."""
    dimensions = columns - metric.unit_rows
    if (
        can_use("boxes", metric, farthest)
        and queries >= _BOX_QUERIES
        and dimensions < 16
        and rows >= max(16 * k, 64) * 2 ** max(0, dimensions - 2)
    ):
        return "boxes"
    if (
        can_use("screen", metric, farthest)
        and columns in _SCREEN_COLUMNS
        and queries >= _SCREEN_QUERIES
        and rows >= max(512, 8 * k)
        and queries * rows * columns >= 20_000_000
    ):
        return "screen"
    return "tiles"


def mask_beats_subset(name: FilterName, queries: int, allowed: int, rows: int) -> bool:
    """Whether a prepared filter over all rows is faster than starting anew on the allowed ones."""
    if name == "boxes":  # nanoseconds: a descent that skips masked rows; tiles or a new tree
        return queries * 1000 * rows / allowed < allowed * min(5 + queries, 30)
    # In screened pairs: one by one they cost 6 each, and a new screen 80 a row.
    return queries * rows < allowed * min(6 * queries, 80 + queries)


def prepare_filter(
    name: FilterName,
    metric: Metric,
    rows: Array,
    order: Array | None,
    edges: Array | None,
    single: bool,
    threads: int,
) -> engine.Filter:
    """A filter for the rows `order` of `rows`, in groups that start and end at `edges`."""
    data = engine.Rows(rows, order)
    if name == "boxes":
        leaf_rows = 32 if data.columns <= 4 else 96
        return engine.Boxes(engine.Tree(data, metric.unit_rows, single, edges, leaf_rows, threads))
    if name == "screen":
        centre, scale = screen_frame(metric, sample_rows(metric, rows, order, single))
        measure = engine.Measure(metric.formula, data, data, single)
        return engine.Screen(measure, centre, scale, threads)
    return engine.FloatTiles()
