"""Which filter a search uses. Every choice gives the same result; the limits are measured."""

from typing import Literal

from nearwise._inputs import Rows
from nearwise._inputs.sparse import Sparse
from nearwise._kernels import engine
from nearwise._metrics import Metric
from nearwise._sampling import make_measure, sample_rows, screen_frame
from nearwise._types import Array

FilterName = Literal["tiles", "screen", "boxes", "postings"]

MANY = 1 << 40  # the queries that an index expects

_SCREEN_COLUMNS = range(4, 32_769)  # beyond, its rounding bound does not hold
_SCREEN_QUERIES = 24  # coding a row costs about as much as its tiles against this many
_POSTINGS_QUERIES = 100  # likewise for indexing a sparse one
_BOX_QUERIES = 128  # likewise for putting it in a tree


def can_use(name: FilterName, metric: Metric, sparse: bool, farthest: bool) -> bool:
    return {
        "tiles": True,
        "screen": not sparse and metric.step != "largest",
        "boxes": not (sparse or metric.signed or farthest),
        "postings": sparse and metric.step != "largest" and not farthest,
    }[name]


def choose_filter(
    metric: Metric, data: Rows, queries: int, rows: int, k: int, farthest: bool
) -> FilterName:
    """For `queries` that each search `rows` of the data's rows. `k` is 0 in a radius search."""
    sparse, columns = isinstance(data, Sparse), data.shape[1]
    if (
        can_use("postings", metric, sparse, farthest)
        and queries >= _POSTINGS_QUERIES
        and rows >= max(512, 16 * k)
    ):
        return "postings"
    dimensions = columns - metric.unit_rows
    if (
        can_use("boxes", metric, sparse, farthest)
        and queries >= _BOX_QUERIES
        and dimensions < 16
        and rows >= max(16 * k, 64) * 2 ** max(0, dimensions - 2)
    ):
        return "boxes"
    if (
        can_use("screen", metric, sparse, farthest)
        and columns in _SCREEN_COLUMNS
        and queries >= _SCREEN_QUERIES + 1500 // columns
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
    data: engine.Rows,
    edges: Array | None,
    single: bool,
    threads: int,
) -> engine.Filter:
    """A filter for the data, in groups that start and end at `edges`."""
    if name == "boxes":
        leaf_rows = 32 if data.columns <= 4 else 96
        return engine.Boxes(engine.Tree(data, metric.unit_rows, single, edges, leaf_rows, threads))
    measure = make_measure(metric, data, data, single)
    if name == "screen":
        centre, scale = screen_frame(metric, sample_rows(metric, data, single))
        return engine.Screen(measure, centre, scale, threads)
    if name == "postings":
        return engine.SparseFilter(engine.Postings(measure, edges, threads))
    return engine.FloatTiles()
