"""Which filter a search uses. Every choice gives the same result; the limits are measured."""

from nearwise._spaces import FilterName, Space

MANY = 1 << 40  # the queries that an index expects

_SCREEN_COLUMNS = range(4, 32_769)  # beyond, its rounding bound does not hold
_SCREEN_WORK = 160_000_000  # column steps; less does not repay sampling the rows
_SHORTLIST_STEPS = 10_000  # keeping a shortlist costs about so many for each neighbour
_SCREEN_QUERIES = 56  # coding a row costs about as much as its tiles against this many
_POSTINGS_QUERIES = 300  # likewise for indexing a sparse one
_BOX_QUERIES = 128  # likewise for putting it in a tree
_PANEL_QUERIES = 32  # and for slicing its bits


def choose_filter(
    space: Space, queries: int, rows: int, k: int, farthest: bool, single: bool
) -> FilterName:
    """For `queries` that each search `rows` of the data's rows. `k` is 0 in a radius search."""
    usable, columns = space.filters(farthest), space.width
    if "panels" in usable and queries >= _PANEL_QUERIES and rows >= 3000 + 200 * k:
        return "panels"
    if "letters" in usable and _letters_pay(queries, rows, k):
        return "letters"
    if "postings" in usable and _postings_pay(queries, rows, k):
        return "postings"
    dimensions = columns - space.formula.unit_rows
    if (
        "boxes" in usable
        and queries >= _BOX_QUERIES
        and dimensions < 16
        and rows >= max(16 * k, 64) * 2 ** max(0, dimensions - 2)
    ):
        return "boxes"
    if "screen" in usable and columns in _SCREEN_COLUMNS:
        slowness = (1 if single else 2) * (2 if space.formula.step_name == "absolute" else 1)
        return "screen" if _screen_pays(queries, rows, k, columns, slowness) else "tiles"
    return "tiles"


def _letters_pay(queries: int, rows: int, k: int) -> bool:
    return queries >= 12 and rows >= 1024 + 128 * k and queries * rows >= 15_000 * (10 + k)


def _postings_pay(queries: int, rows: int, k: int) -> bool:
    if queries == MANY:  # they are built already, and give way to tiles where they are slower
        return rows >= max(512, 80 * k)
    return queries >= _POSTINGS_QUERIES + 10 * k and rows >= 2048 + 300 * k


def _screen_pays(queries: int, rows: int, k: int, columns: int, slowness: int) -> bool:
    """`slowness` is that of the tiles, against float32 Euclidean ones."""
    steps = rows * columns * slowness  # that tiles take for a query
    return (
        rows >= max(256, 4 * k)
        and queries * slowness >= _SCREEN_QUERIES + 1500 // columns
        and queries * steps >= _SCREEN_WORK
        and (steps >= _SHORTLIST_STEPS * (k + 5) or (queries == MANY and rows >= max(512, 8 * k)))
    )


def mask_beats_subset(name: FilterName, queries: int, allowed: int, rows: int) -> bool:
    """Whether a prepared filter over all rows is faster than starting anew on the allowed ones."""
    if name == "boxes":  # nanoseconds: a descent that skips masked rows; tiles or a new tree
        return queries * 1000 * rows / allowed < allowed * min(5 + queries, 30)
    # In screened pairs: one by one they cost 6 each, and a new screen 80 a row.
    return queries * rows < allowed * min(6 * queries, 80 + queries)
