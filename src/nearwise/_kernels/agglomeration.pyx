# Hierarchical clustering of a distance matrix, by the three algorithms in Muellner (2011).
#
# A cluster goes by the number of one of its rows, and a merge is (row, row, height). Its line holds
# its distances to the other clusters, and infinity elsewhere.
cimport cython
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t

from nearwise._kernels.simd cimport (
    VECTOR_BYTES, batch, load, lowest_bit, prefetch, real, reduce_min, splat, vmin
)

import numpy as np

cdef enum Linkage:
    SINGLE_LINK
    COMPLETE_LINK
    AVERAGE_LINK
    WEIGHTED_LINK
    WARD_LINK
    CENTROID_LINK
    MEDIAN_LINK

LINKAGES = ("single", "complete", "average", "weighted", "ward", "centroid", "median")

cpdef enum:
    LINE_UNIT = 32  # lines are padded to a multiple of this: two of the widest vectors


cdef enum:
    COLUMN_AHEAD = 32  # down a column, every entry is a cache miss


cdef struct Merge:
    int64_t a, b  # a < b, and b names the union
    double height, size_a, size_b


cdef inline double joined_distance(
    Linkage method, Merge merge, double a, double b, double size
) noexcept nogil:
    """Lance and Williams: from a cluster of `size` to the union of two that are at a and b.

    The order of operations decides near ties, and gives SciPy's. Roots are real, as gap <= a, b.
    """
    cdef double gap = merge.height, both = merge.size_a + merge.size_b, share
    if method == COMPLETE_LINK:
        return max(a, b)
    if method == AVERAGE_LINK:
        return (merge.size_a * a + merge.size_b * b) / both
    if method == WEIGHTED_LINK:
        return (a + b) / 2
    if method == WARD_LINK:
        share = 1 / (both + size)
        return sqrt(
            (size + merge.size_a) * share * a * a + (size + merge.size_b) * share * b * b
            - size * share * gap * gap
        )
    if method == MEDIAN_LINK:
        return sqrt((a * a + b * b) / 2 - gap * gap / 4)
    share = merge.size_a * merge.size_b * gap * gap / both
    return sqrt((merge.size_a * a * a + merge.size_b * b * b - share) / both)


cdef inline Py_ssize_t first_least(const real* values, Py_ssize_t padded) noexcept nogil:
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), at = 0
    cdef batch[real] a = splat(<real>INFINITY), b = a
    while at < padded:
        a = vmin(a, load(values + at))
        b = vmin(b, load(values + at + lanes))
        at += 2 * lanes
    a = splat(reduce_min(vmin(a, b)))
    at = 0
    while at + lanes < padded and not (load(values + at) == a).mask():
        at += lanes
    return at + lowest_bit((load(values + at) == a).mask() | 1 << (lanes - 1))


cdef void join_lines(
    Linkage method, Merge merge, const real* a, real* b, const real* sizes, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(n):
        b[at] = <real>joined_distance(method, merge, a[at], b[at], sizes[at])


cdef void replay(
    Linkage method, const Merge* merges, Py_ssize_t count, double size, real* line
) noexcept nogil:
    cdef Merge merge
    for merge in merges[:count]:
        line[merge.b] = <real>joined_distance(method, merge, line[merge.a], line[merge.b], size)
        line[merge.a] = INFINITY


@cython.internal
cdef class Agglomerator(Worker):
    cdef Rows matrix
    cdef bint single
    cdef Py_ssize_t n, padded, merged
    cdef double[:, ::1] merges

    def __cinit__(self, matrix, method, merges):
        self.matrix = Rows(np.atleast_2d(matrix))
        self.single = matrix.itemsize == 4
        self.merges = merges
        self.n = len(merges) + 1
        self.padded = round_up(self.n, LINE_UNIT)

    @cython.final
    cdef bint record(self, int64_t a, int64_t b, double height) noexcept nogil:
        """Says whether that was the last merge."""
        self.merges[self.merged, 0] = a
        self.merges[self.merged, 1] = b
        self.merges[self.merged, 2] = height
        self.merged += 1
        self.pairs_done += self.n - self.merged
        return self.merged == self.n - 1


@cython.final
@cython.internal
cdef class Prim(Agglomerator):
    """Single linkage, which only reads a condensed matrix."""
    cdef int64_t newest
    cdef int64_t[::1] outside  # the rows that the growing tree lacks, rising
    cdef double[::1] to_tree

    def __cinit__(self, matrix, method, merges):
        self.outside = np.arange(self.n, dtype=np.int64)
        self.to_tree = np.full(self.padded, INFINITY)

    cdef inline const char* entry(self, int64_t one, int64_t other) noexcept nogil:
        cdef int64_t low = min(one, other)
        cdef int64_t at = (low * (2 * self.n - low - 3) >> 1) + max(one, other) - 1
        return self.matrix.address(0) + at * self.matrix.view.itemsize

    cdef bint advance(self) noexcept nogil:
        cdef int64_t previous = self.newest, row
        cdef Py_ssize_t count = self.n - self.merged, at, kept = 0
        for at in range(count):
            row = self.outside[at]
            if row < previous:
                prefetch(self.entry(self.outside[min(at + COLUMN_AHEAD, count - 1)], previous))
            if row != previous:
                self.outside[kept] = row
                self.to_tree[kept] = min(
                    self.to_tree[at], get_real(self.entry(row, previous), 0, self.single)
                )
                kept += 1
        self.to_tree[kept] = INFINITY
        at = first_least(&self.to_tree[0], round_up(kept, LINE_UNIT))
        self.newest = self.outside[at]
        return self.record(previous, self.newest, self.to_tree[at])


@cython.internal
cdef class SquareAgglomerator(Agglomerator):
    """Writing a column would miss the cache at every entry. So a merge changes just one line, and
    each other line replays the merges that it has missed when it is next read, to the same bits.
    """
    cdef Linkage method
    cdef Merge* log
    cdef int64_t* replayed  # how much of the log each line reflects
    cdef void* sizes  # in the matrix's type; 0 once a cluster has been absorbed

    def __cinit__(self, matrix, Linkage method, merges):
        self.method = method
        self.log = <Merge*>self.allocate(self.n * sizeof(Merge))
        self.replayed = <int64_t*>self.zeros(self.n * sizeof(int64_t))
        self.sizes = self.allocate(self.padded * sizeof(double))
        for cluster in range(self.padded):
            set_real(self.sizes, cluster, 1, self.single)
        matrix[:, self.n:] = INFINITY
        np.fill_diagonal(matrix, INFINITY)

    @cython.final
    cdef void* line(self, int64_t cluster) noexcept nogil:
        cdef char* line = <char*>self.matrix.address(cluster)
        cdef const Merge* missed = self.log + self.replayed[cluster]
        cdef Py_ssize_t count = self.merged - self.replayed[cluster], at
        for at in range(self.matrix.stride // CACHE_LINE if count > self.n // 64 else 0):
            prefetch(line + at * CACHE_LINE)  # in order, which is faster than as they are needed
        if self.single:
            replay(self.method, missed, count, self.size(cluster), <float*>line)
        else:
            replay(self.method, missed, count, self.size(cluster), <double*>line)
        self.replayed[cluster] = self.merged
        return line

    @cython.final
    cdef inline double size(self, int64_t cluster) noexcept nogil:
        return get_real(self.sizes, cluster, self.single)

    @cython.final
    cdef inline double between(self, int64_t cluster, int64_t other) noexcept nogil:
        return get_real(self.line(cluster), other, self.single)

    @cython.final
    cdef int64_t nearest(self, int64_t cluster) noexcept nogil:
        if self.single:
            return first_least(<float*>self.line(cluster), self.padded)
        return first_least(<double*>self.line(cluster), self.padded)

    @cython.final
    cdef bint merge(self, int64_t one, int64_t other) noexcept nogil:
        """Says whether that was the last merge."""
        cdef int64_t a = min(one, other), b = max(one, other)
        cdef Merge merge = Merge(a, b, self.between(a, b), self.size(a), self.size(b))
        if self.single:
            join_lines(
                self.method, merge, <float*>self.line(a), <float*>self.line(b), <float*>self.sizes,
                self.padded
            )
        else:
            join_lines(
                self.method, merge, <double*>self.line(a), <double*>self.line(b),
                <double*>self.sizes, self.padded
            )
        set_real(self.sizes, a, 0, self.single)
        set_real(self.sizes, b, merge.size_a + merge.size_b, self.single)
        self.log[self.merged] = merge
        self.replayed[b] += 1
        return self.record(a, b, merge.height)


@cython.final
@cython.internal
cdef class Chain(SquareAgglomerator):
    """Follows nearest neighbours until two are mutual. For methods whose heights never fall."""
    cdef int64_t* chain
    cdef Py_ssize_t length

    def __cinit__(self, matrix, method, merges):
        self.chain = <int64_t*>self.zeros(2 * self.n * sizeof(int64_t))

    cdef bint advance(self) noexcept nogil:
        while self.length == 0 and self.size(self.chain[0]) == 0:
            self.chain[0] += 1
        self.length = max(self.length, 1)
        cdef int64_t last = self.chain[self.length - 1], nearest = self.nearest(last)
        cdef int64_t before = self.chain[max(self.length - 2, 0)]
        if self.between(last, nearest) < self.between(last, before):
            self.chain[self.length] = nearest
            self.length += 1
            return False
        # Two links go; more only where rounding has let a cluster into the chain twice.
        self.length = 0
        while self.chain[self.length] != last and self.chain[self.length] != before:
            self.length += 1
        return self.merge(last, before)


@cython.final
@cython.internal
cdef class ClosestFirst(SquareAgglomerator):
    """Merges the closest pair. No pair is closer than both of its clusters' bounds."""
    cdef double[::1] bounds

    def __cinit__(self, matrix, method, merges):
        self.bounds = np.where(np.arange(self.padded) < self.n, 0, INFINITY)

    cdef bint advance(self) noexcept nogil:
        cdef int64_t cluster = first_least(&self.bounds[0], self.padded)
        cdef int64_t nearest = self.nearest(cluster)
        if self.between(cluster, nearest) > self.bounds[cluster]:
            self.bounds[cluster] = self.between(cluster, nearest)
            return False
        self.bounds[min(cluster, nearest)] = INFINITY
        self.bounds[max(cluster, nearest)] = 0
        return self.merge(cluster, nearest)


def agglomerate(matrix, str method, merges, progress):
    """Fill `merges`, (n - 1, 4), from finite distances.

    Single linkage reads a condensed `matrix`. The others use up a symmetric one with padded lines.
    """
    cdef Linkage number = LINKAGES.index(method)
    cdef Schedule schedule = Schedule.__new__(Schedule)
    kind = Prim if number == SINGLE_LINK else Chain if number <= WARD_LINK else ClosestFirst
    schedule.add_range(1, 1)
    schedule.run([kind(matrix, number, merges)], progress)
