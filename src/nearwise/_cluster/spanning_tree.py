"""Single linkage without a matrix: a minimum spanning tree, from searches alone."""

import numpy as np

from nearwise._index import Index
from nearwise._kernels import engine
from nearwise._options import Progress
from nearwise._results import PADDING
from nearwise._types import Array, ProgressOption

from nearwise._cluster.distances import check_distances

_LISTED = 8  # neighbours of each row; they settle most merges


def spanning_tree(index: Index, merges: Array, measuring: ProgressOption, report: Progress) -> None:
    """Fill `merges` with the tree's edges. The index must compute in float64."""
    n = len(index)
    distances, ids = index.knn(k=min(_LISTED, n - 1), progress=measuring)
    check_distances(distances, lambda at: (at // ids.shape[1], ids.flat[at]))
    forest = engine.Forest(ids, distances, merges)
    while True:
        while forest.grow():
            pass
        report(n * (n - 1 + forest.merged) // 2 - report.done)
        if forest.merged == n - 1:
            return
        trees, doubtful = forest.doubts()
        # The largest tree can wait for the others to find it.
        rows = np.flatnonzero(doubtful & (trees != np.bincount(trees).argmax()))
        found, gaps = _nearest_outside(index, np.unique(trees, return_inverse=True)[1], rows)
        check_distances(gaps, lambda at: (rows[at], found[at]))
        forest.learn(rows, found, gaps)


def _nearest_outside(index: Index, trees: Array, rows: Array) -> tuple[Array, Array]:
    """Two trees' numbers first differ at exactly one bit, so a search a bit meets each pair once."""
    ids, distances = np.full(len(rows), PADDING), np.full(len(rows), np.inf)
    for bit in range(int(trees.max()).bit_length()):
        wanted = np.full(len(trees), -1)
        wanted[rows] = (trees[rows] >> bit) ^ 1
        found = index.knn(k=1, by=(wanted, trees >> bit))
        gaps, others = found.distances[rows, 0], found.indices[rows, 0]
        nearer = (gaps < distances) | (ids == PADDING)
        distances[nearer], ids[nearer] = gaps[nearer], others[nearer]
    return ids, distances
