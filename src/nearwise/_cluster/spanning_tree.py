"""Single linkage without a matrix: a minimum spanning tree, from searches alone."""

import numpy as np

from nearwise._cluster.bridge import Items
from nearwise._cluster.distances import bands, check_distances, unusable
from nearwise._grouping import equal_runs
from nearwise._inputs.dense import slices
from nearwise._kernels import engine
from nearwise._options import Progress
from nearwise._results import PADDING
from nearwise._types import Array, ProgressOption

_LISTED = 8  # neighbours of each row; they settle most merges
_BLOCK_ROWS = 2000
_CROWDING = 0.25  # the share of rows that are copies


def spanning_tree(items: Items, merges: Array, measuring: ProgressOption, report: Progress) -> None:
    """Fill `merges` with the tree's edges."""
    n = len(items)
    if items.may_have_gaps:
        _check_every_pair(items)
    ids, distances, allow = _list_neighbours(items, min(_LISTED, n - 1), measuring)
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
        numbers = (np.cumsum(sizes > 0) - 1)[trees]
        forest.learn(rows, *_nearest_outside(items, numbers, rows, allow))


def _check_every_pair(items: Items) -> None:
    """Searches rank undefined distances last, so they would hide them."""
    for i, i_stop in bands(len(items), _BLOCK_ROWS):
        for j, j_stop in bands(i_stop, _BLOCK_ROWS):
            undefined = np.isnan(items.distances(items.rows[i:i_stop], items.rows[j:j_stop]))
            if undefined.any() and (below := np.tril(undefined, i - j - 1)).any():
                raise unusable(np.nan, *np.argwhere(below)[0] + (i, j))


def _list_neighbours(
    items: Items, k: int, measuring: ProgressOption
) -> tuple[Array, Array, Array | None]:
    """Copies would crowd the lists, so each lists only its original. The mask leaves them out."""
    n, (copies, originals) = len(items), _find_copies(items)
    allow = None
    if len(copies) < n * _CROWDING or k < 2:
        distances, ids = items.knn(k, progress=measuring)
    else:
        ids, distances = np.empty((n, k), np.int64), np.zeros((n, k))
        ids[copies], distances[copies, 1:] = originals[:, np.newaxis], np.inf
        allow = np.ones(n, bool)
        allow[copies] = False
        rows = np.flatnonzero(allow)
        distances[rows], found = items.knn(k, rows, allow, progress=measuring)
        ids[rows] = np.where(found == PADDING, rows[:, np.newaxis], found)
    ignored = (distances == np.inf) | (ids == np.arange(n)[:, np.newaxis])
    check_distances(np.where(ignored, 0, distances), lambda at: (at // k, ids.flat[at]))
    return ids, distances, allow


@np.errstate(all="ignore")
def _find_copies(items: Items) -> tuple[Array, Array]:
    """Dense rows that equal an earlier one and are at 0 from it, and that one."""
    if (rows := items.array) is None or items.space.kind != "dense":
        return np.empty(0, int), np.empty(0, int)
    direction = np.random.default_rng(0).random(rows.shape[1])
    keys = np.concatenate([np.einsum("ij,j->i", rows[part], direction) for part in slices(rows)])
    order = keys.argsort(kind="stable")
    firsts, lengths = equal_runs(keys[np.newaxis, order])
    originals = order[firsts].repeat(lengths)
    copies, originals = order[order != originals], originals[order != originals]
    same = np.empty(len(copies), bool)
    for part in slices(rows[: len(copies)]):
        a, b = copies[part], originals[part]
        same[part] = (rows[a] == rows[b]).all(axis=1) & (items.paired(a, b) == 0)
    return copies[same], originals[same]


def _nearest_outside(
    items: Items, trees: Array, rows: Array, allow: Array | None
) -> tuple[Array, Array]:
    """Two trees' numbers first differ at just one bit, so a search a bit meets each pair once."""
    ids, distances = np.full(len(rows), PADDING), np.full(len(rows), np.inf)
    for bit in range(int(trees.max()).bit_length()):
        prefixes = (trees >> bit).astype(np.min_scalar_type(trees.max()))
        found = items.knn(1, rows, allow, (prefixes[rows] ^ 1, prefixes))
        gaps, others = found.distances[:, 0], found.indices[:, 0]
        nearer = (gaps < distances) | (ids == PADDING)
        distances[nearer], ids[nearer] = gaps[nearer], others[nearer]
    return ids, distances
