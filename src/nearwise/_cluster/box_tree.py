"""Single linkage of dense rows with few columns: a minimum spanning tree, from bounding boxes."""

import numpy as np

from nearwise._cluster.bridge import Items
from nearwise._inputs.dense import slices
from nearwise._kernels import engine
from nearwise._options import Progress, choose_threads
from nearwise._types import Array

_LEAF_ROWS = 16
_MOST_ROWS = 2**31 - 1  # boxes number their rows in 32 bits
_SORTED_ROWS = 1 << 19  # at a time, so that Ctrl-C is heard
_ROW_WORK = 400  # of a search, in column steps
_SQUARABLE = 1e-130, 1e150  # values of these sizes have differences that square safely
# Measured limits. Otherwise a matrix or lists of neighbours are faster.
_ROWS_PER_COLUMN = 120
_MOST_SCANNED = 1 / 7  # the share of the rows that a search reads


def box_spanning_tree(items: Items, merges: Array, report: Progress) -> bool:
    """Fill `merges` with the tree's edges, shortest first, or say that boxes do not suit."""
    if items.array is None:
        return False
    n, columns = items.array.shape
    if columns > engine.MOST_FOREST_COLUMNS or not _ROWS_PER_COLUMN * columns <= n <= _MOST_ROWS:
        return False
    if (rows := items.plain_vectors()) is None or not _is_squarable(rows):
        return False
    edges = _edges_along(items, rows[:, 0]) if columns == 1 else _box_edges(items, rows, report)
    if edges is None:
        return False
    order = _rising_order(edges[:, 2])
    for part in slices(merges):
        edges.take(order[part], axis=0, out=merges[part], mode="clip")
    return True


def _rising_order(keys: Array) -> Array:
    if len(keys) <= _SORTED_ROWS:
        return keys.argsort()
    order = keys.argpartition(middle := len(keys) // 2)
    for half in order[:middle], order[middle:]:
        half[:] = half[_rising_order(keys[half])]
    return order


def _edges_along(items: Items, column: Array) -> Array:
    order, edges = _rising_order(column), np.empty((len(column) - 1, 4))
    for part in slices(edges):
        a, b = order[:-1][part], order[1:][part]
        edges[part, 0], edges[part, 1], edges[part, 2] = a, b, items.paired(a, b)
    return edges


def _box_edges(items: Items, rows: Array, report: Progress) -> Array | None:
    n, formula = len(rows), items.space.formula
    threads = choose_threads(items.threads, n * _ROW_WORK)
    boxes = engine.Tree(engine.Rows(rows), formula, False, None, _LEAF_ROWS, threads)
    forest = engine.BoxForest(boxes, formula, edges := np.empty((n - 1, 4)))
    if forest.typical_scan() > n * _MOST_SCANNED:
        return None
    while forest.merged < n - 1:
        forest.grow_all(threads)
        report(n * forest.merged - report.done)
    for side in edges.T[:2]:
        side[:] = boxes.positions.take(side.astype(np.intp))
    if formula.root:
        np.sqrt(edges[:, 2], out=edges[:, 2])
    return edges


def _is_squarable(rows: Array) -> bool:
    if rows.dtype != np.float64:
        return True
    least, most = _SQUARABLE
    parts = (abs(rows[part]) for part in slices(rows))
    return all(sizes.max() <= most and not sizes[sizes < least].any() for sizes in parts)
