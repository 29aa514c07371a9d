"""Single linkage without a matrix: a minimum spanning tree, from searches alone."""

import numpy as np

from nearwise._cluster.bridge import Items
from nearwise._cluster.distances import bands, check_distances, unusable
from nearwise._kernels import engine
from nearwise._options import Progress
from nearwise._results import PADDING
from nearwise._types import Array, ProgressOption

_LISTED = 8  # neighbours of each row; they settle most merges
_BLOCK_ROWS = 2000


def spanning_tree(items: Items, merges: Array, measuring: ProgressOption, report: Progress) -> None:
    """Fill `merges` with the tree's edges."""
    n, k = len(items), min(_LISTED, len(items) - 1)
    if items.may_have_gaps:
        _check_every_pair(items)
    distances, ids = items.knn(k, progress=measuring)
    check_distances(np.where(distances == np.inf, 0, distances), lambda at: (at // k, ids.flat[at]))
    forest = engine.Forest(ids, distances, merges)
    while True:
        while forest.grow():
            report(n * (n - 1 + forest.merged) // 2 - report.done)
        if forest.merged == n - 1:
            return
        trees, doubtful = forest.doubts()
        sizes = np.bincount(trees)
        rows = np.flatnonzero(doubtful & (trees != sizes.argmax()))  # the largest can wait
        if len(rows) == 0:
            raise unusable(np.inf, (trees != sizes.argmax()).argmax(), sizes.argmax())
        forest.learn(rows, *_nearest_outside(items, (np.cumsum(sizes > 0) - 1)[trees], rows))


def _check_every_pair(items: Items) -> None:
    """Searches rank undefined distances last, so they would hide them."""
    for i, i_stop in bands(len(items), _BLOCK_ROWS):
        for j, j_stop in bands(i_stop, _BLOCK_ROWS):
            undefined = np.isnan(items.distances(items.rows[i:i_stop], items.rows[j:j_stop]))
            if undefined.any() and (below := np.tril(undefined, i - j - 1)).any():
                raise unusable(np.nan, *np.argwhere(below)[0] + (i, j))


def _nearest_outside(items: Items, trees: Array, rows: Array) -> tuple[Array, Array]:
    """Two trees' numbers first differ at just one bit, so a search a bit meets each pair once."""
    ids, distances = np.full(len(rows), PADDING), np.full(len(rows), np.inf)
    for bit in range(int(trees.max()).bit_length()):
        prefixes = (trees >> bit).astype(np.min_scalar_type(trees.max()))
        gaps, others = (part[:, 0] for part in items.knn(1, rows, (prefixes[rows] ^ 1, prefixes)))
        nearer = (gaps < distances) | (ids == PADDING)
        distances[nearer], ids[nearer] = gaps[nearer], others[nearer]
    return ids, distances
