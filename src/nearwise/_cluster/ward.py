"""Ward's linkage without a matrix: mutually nearest clusters merge, many in a round.

A merge brings no cluster nearer to a third than the nearer of its parts was. So a cluster's
cheapest merge stays so until its partner is taken, and after that its cost is still a lower bound.
"""

import numpy as np

from nearwise._cluster.bridge import Items, dense_space
from nearwise._cluster.distances import refuse_vanishing
from nearwise._kernels import engine
from nearwise._options import Progress, choose_threads
from nearwise._search import knn
from nearwise._types import Array, ProgressOption

_FEWEST_SEARCHES = 96  # in a round; packing the centroids costs about as much as 24
_SEARCHES_PER_MERGE = 3  # of the round before, so that searches in vain cannot pile up
_TOP_EXPONENT = 380  # of the largest value, which leaves small differences most room to square


def ward_merges(items: Items, merges: Array, measuring: ProgressOption, report: Progress) -> None:
    """Fill `merges` from dense rows under a Euclidean metric."""
    params = {key: value for key, value in items.space.params.items() if key != "p"}
    centroids, exponent = _near_origin(items.rows, rescale="scale" not in params)
    (n, columns), threads = centroids.shape, items.threads
    space = dense_space("sqeuclidean", columns, params)
    nearest = knn(centroids, None, 1, "sqeuclidean", threads=threads, progress=measuring, **params)
    costs, partners = nearest.distances.ravel() / 2, nearest.indices.ravel()
    if not params and (close := np.flatnonzero(costs < 1)).size:
        apart = (items.rows[close] != items.rows[partners[close]]).any(axis=1)
        refuse_vanishing(np.sqrt(costs[close]), apart, "ward")
    sizes, stale, live, done = np.ones(n), np.zeros(n, bool), np.arange(n), 0
    while True:
        a = live[~stale[live] & (costs[live] <= costs[partners[live]])]
        a = a[engine.disjoint_pairs(a, partners[a], n)]
        b = partners[a]
        merges[done : done + len(a), :3] = np.column_stack([a, b, np.sqrt(2 * costs[a])])
        done += len(a)
        if done == n - 1:
            break
        sizes[b] += sizes[a]
        centroids[b] += (centroids[a] - centroids[b]) * (sizes[a] / sizes[b])[:, np.newaxis]
        sizes[a] = 0
        live = live[sizes[live] > 0]
        changed = sizes == 0
        changed[b] = stale[b] = True
        stale[live] |= changed[partners[live]]
        wanted = _cheapest(
            live[stale[live]], costs, _FEWEST_SEARCHES + _SEARCHES_PER_MERGE * len(a)
        )
        if len(wanted):
            work = len(wanted) * len(live) * columns
            sides = engine.Rows(centroids, wanted), engine.Rows(centroids, live)
            measure = space.measure(*sides, False, work)
            engine.cheapest_merges(measure, sizes, costs, partners, choose_threads(threads, work))
            stale[wanted] = False
        report(len(a) * len(live))
    with np.errstate(over="ignore"):
        merges[:, 2] = np.ldexp(merges[:, 2], exponent)


def _cheapest(clusters: Array, costs: Array, count: int) -> Array:
    if len(clusters) <= count:
        return clusters
    return clusters[np.argsort(costs[clusters], kind="stable")[:count]]


def _near_origin(rows: Array, rescale: bool) -> tuple[Array, int]:
    """A copy in which centroids keep their digits and squares fit, and the power of 2 taken out.

    Both steps are exact: a column is shifted to its median only if no value is rounded by that.
    """
    copy = rows.astype(np.float64, "C")
    sample = np.sort(copy[:: len(copy) // 1000 + 1], axis=0)
    for column, median in zip(copy.T, sample[len(sample) // 2], strict=True):
        with np.errstate(over="ignore", invalid="ignore"):
            shifted = column - median
            if (shifted + median == column).all() and (column - shifted == median).all():
                column[:] = shifted
    peak = max(copy.max(), -copy.min())
    exponent = int(np.frexp(peak)[1]) - _TOP_EXPONENT if rescale else 0
    return np.ldexp(copy, -exponent, out=copy), exponent
