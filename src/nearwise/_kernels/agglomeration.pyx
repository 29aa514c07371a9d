# Hierarchical clustering of a distance matrix, by the three algorithms in Muellner (2011).
#
# A cluster goes by the number of one of its rows, and a merge is (row, row, height). Its line holds
# its distances to the other clusters, and infinity elsewhere.
cimport cython
from libc.math cimport INFINITY, ldexp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memmove

from nearwise._kernels.simd cimport (
    LANES64, VECTOR_BYTES, batch, doubles, load, lowest_bit, prefetch, real, reduce_min, splat,
    vmax, vmin, vsqrt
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
    double height, size_a, size_b


cdef struct Union:
    int32_t cluster, merge  # the merge that made it what it is


cdef inline doubles joined_distances(
    Linkage method, Merge merge, doubles a, doubles b, doubles size
) noexcept nogil:
    """Lance and Williams: from clusters of `size` to the union of two that are at a and b.

    The order of operations decides near ties, and gives SciPy's. Roots are real, as gap <= a, b.
    """
    cdef doubles size_a = splat(merge.size_a), size_b = splat(merge.size_b), both = size_a + size_b
    cdef doubles gap = splat(merge.height), half = splat(<double>0.5), share
    if method == COMPLETE_LINK:
        return vmax(a, b)
    if method == AVERAGE_LINK:
        return (size_a * a + size_b * b) / both
    if method == WEIGHTED_LINK:
        return (a + b) * half
    if method == WARD_LINK:
        share = splat(<double>1) / (both + size)
        return vsqrt(
            (size + size_a) * share * a * a + (size + size_b) * share * b * b
            - size * share * gap * gap
        )
    if method == MEDIAN_LINK:
        return vsqrt((a * a + b * b) * half - gap * gap * half * half)
    share = splat(merge.size_a * merge.size_b * merge.height * merge.height) / both
    return vsqrt((size_a * a * a + size_b * b * b - share) / both)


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


cdef void join_wide(
    Linkage method, Merge merge, const double* a, double* b, const double* sizes, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t at = 0
    while at < count:
        joined_distances(method, merge, load(a + at), load(b + at), load(sizes + at)).store(b + at)
        at += LANES64


cdef void join_narrow(
    Linkage method, Merge merge, const float* a, float* b, const double* sizes, Py_ssize_t count
) noexcept nogil:
    cdef double wide_a[LINE_UNIT]
    cdef double wide_b[LINE_UNIT]
    cdef Py_ssize_t at = 0
    while at < count:
        convert(a + at, LINE_UNIT, &wide_a[0])
        convert(b + at, LINE_UNIT, &wide_b[0])
        join_wide(method, merge, wide_a, wide_b, sizes + at, LINE_UNIT)
        convert(&wide_b[0], LINE_UNIT, b + at)
        at += LINE_UNIT


@cython.internal
cdef class Agglomerator(Worker):
    cdef Rows matrix
    cdef bint single
    cdef Py_ssize_t n, padded, merged
    cdef double[:, ::1] merges

    def __cinit__(self, matrix, method, merges, exponent):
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
    cdef int64_t[::1] outside  # the rows that the growing tree lacks, rising
    cdef int64_t[::1] starts  # entry (i, j) is at starts[i] + j
    cdef double[::1] to_tree
    cdef Py_ssize_t newest  # its place among those

    def __cinit__(self, matrix, method, merges, exponent):
        cdef Py_ssize_t row
        self.outside = np.arange(self.n + COLUMN_AHEAD, dtype=np.int64) % self.n
        self.starts = np.empty(self.n, np.int64)
        self.to_tree = np.full(self.padded, INFINITY)
        for row in range(self.n):
            self.starts[row] = (row * (2 * self.n - row - 3) >> 1) - 1

    cdef bint advance(self) noexcept nogil:
        cdef int64_t previous = self.outside[self.newest]
        cdef Py_ssize_t left = self.n - self.merged - 1
        if self.single:
            take_newest(self, <const float*>self.matrix.address(0), left)
        else:
            take_newest(self, <const double*>self.matrix.address(0), left)
        self.newest = first_least(&self.to_tree[0], round_up(left, LINE_UNIT))
        return self.record(previous, self.outside[self.newest], self.to_tree[self.newest])


cdef inline void take_newest(Prim prim, const real* matrix, Py_ssize_t left) noexcept nogil:
    """Drop it from the rows outside, and bring those that are left as near as it is."""
    cdef int64_t* outside = &prim.outside[0]
    cdef const int64_t* starts = &prim.starts[0]
    cdef double* to_tree = &prim.to_tree[0]
    cdef Py_ssize_t newest = prim.newest, row = outside[newest], at
    for at in range(newest):
        prefetch(matrix + starts[outside[at + COLUMN_AHEAD]] + row)
        to_tree[at] = min(to_tree[at], <double>matrix[starts[outside[at]] + row])
    matrix += starts[row]
    for at in range(newest, left):
        outside[at] = outside[at + 1]
        to_tree[at] = min(to_tree[at + 1], <double>matrix[outside[at]])
    to_tree[left] = INFINITY


@cython.internal
cdef class SquareAgglomerator(Agglomerator):
    """Writing a column would miss the cache at every entry. So a merge changes just one line, and
    each other line, when it is next read, copies its entry from those that have changed since.
    """
    cdef Linkage method
    cdef int32_t* absorbed  # by each merge
    cdef Union* unions  # that are still clusters, oldest first
    cdef Py_ssize_t union_count
    cdef int64_t* reflected  # how many merges each line reflects; -1 until it is first read
    cdef double factors[2]  # which scale it then; one alone could overflow
    cdef double* sizes  # 0 once a cluster has been absorbed

    def __cinit__(self, matrix, Linkage method, merges, int exponent):
        cdef Py_ssize_t cluster
        self.method = method
        self.absorbed = <int32_t*>self.allocate(self.n * sizeof(int32_t))
        self.unions = <Union*>self.allocate(self.n * sizeof(Union))
        self.reflected = <int64_t*>self.allocate(self.padded * sizeof(int64_t))
        self.sizes = <double*>self.allocate(self.padded * sizeof(double))
        for cluster in range(self.padded):
            self.sizes[cluster] = 1
            self.reflected[cluster] = -1
        self.factors = [ldexp(1, exponent // 2), ldexp(1, exponent - exponent // 2)]

    @cython.final
    cdef void* line(self, int64_t cluster) noexcept nogil:
        cdef void* line = <void*>self.matrix.address(cluster)
        if self.reflected[cluster] == self.merged:
            return line
        if self.single:
            catch_up(self, cluster, <float*>line)
        else:
            catch_up(self, cluster, <double*>line)
        return line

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
        cdef int64_t a = min(one, other), b = max(one, other)  # b names the union
        cdef Merge merge = Merge(self.between(a, b), self.sizes[a], self.sizes[b])
        cdef void* line_a = self.line(a)
        cdef void* line_b = self.line(b)
        if self.single:
            join_narrow(self.method, merge, <float*>line_a, <float*>line_b, self.sizes, self.padded)
        else:
            join_wide(self.method, merge, <double*>line_a, <double*>line_b, self.sizes, self.padded)
        self.retire(a)
        self.retire(b)
        self.unions[self.union_count] = Union(<int32_t>b, <int32_t>self.merged)
        self.union_count += 1
        self.absorbed[self.merged] = <int32_t>a
        self.sizes[a] = 0
        self.sizes[b] = merge.size_a + merge.size_b
        self.reflected[b] += 1
        return self.record(a, b, merge.height)

    @cython.final
    cdef inline void retire(self, int64_t cluster) noexcept nogil:
        cdef Py_ssize_t at = self.union_count - 1
        if self.sizes[cluster] > 1:
            while self.unions[at].cluster != cluster:
                at -= 1
            self.union_count -= 1
            memmove(self.unions + at, self.unions + at + 1, (self.union_count - at) * sizeof(Union))


cdef void catch_up(SquareAgglomerator merger, int64_t cluster, real* line) noexcept nogil:
    cdef Py_ssize_t first = max(merger.reflected[cluster], 0), n = merger.n, at
    cdef Py_ssize_t padded = merger.padded, stride = merger.matrix.stride // sizeof(real)
    cdef const real* column = <const real*>merger.matrix.address(0) + cluster
    cdef const Union* unions = merger.unions
    cdef real one = <real>merger.factors[0], other = <real>merger.factors[1]
    cdef int32_t absorbed
    if merger.reflected[cluster] < 0:
        for at in range(0 if one == other == 1 else n):
            line[at] = line[at] * one * other
        for at in range(n, padded):
            line[at] = INFINITY
        line[cluster] = INFINITY
    for absorbed in merger.absorbed[first:merger.merged]:
        line[absorbed] = INFINITY
    at = merger.union_count - 1
    while at >= 0 and unions[at].merge >= first:
        prefetch(column + unions[max(at - <Py_ssize_t>COLUMN_AHEAD, 0)].cluster * stride)
        line[unions[at].cluster] = column[unions[at].cluster * stride]
        at -= 1
    merger.reflected[cluster] = merger.merged


@cython.final
@cython.internal
cdef class Chain(SquareAgglomerator):
    """Follows nearest neighbours until two are mutual. For methods whose heights never fall."""
    cdef int64_t* chain
    cdef Py_ssize_t length

    def __cinit__(self, matrix, method, merges, exponent):
        self.chain = <int64_t*>self.zeros(2 * self.n * sizeof(int64_t))

    cdef bint advance(self) noexcept nogil:
        while self.length == 0 and self.sizes[self.chain[0]] == 0:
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

    def __cinit__(self, matrix, method, merges, exponent):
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


def agglomerate(matrix, str method, merges, int exponent, progress):
    """Fill `merges`, (n - 1, 4), from finite distances.

    Single linkage reads a condensed `matrix`. The others use up a symmetric one with padded lines,
    and take its distances times 2 ** `exponent`.
    """
    cdef Linkage number = LINKAGES.index(method)
    cdef Schedule schedule = Schedule.__new__(Schedule)
    kind = Prim if number == SINGLE_LINK else Chain if number <= WARD_LINK else ClosestFirst
    schedule.add_range(1, 1)
    schedule.run([kind(matrix, number, merges, exponent)], progress)


def spread_band(const double[::1] band, Py_ssize_t start, Py_ssize_t stop, real[:, ::1] matrix):
    """Write rows `start` to `stop` of a condensed matrix on both sides of the diagonal."""
    cdef Py_ssize_t n = matrix.shape[0], i, j
    cdef const double* values = &band[0]
    cdef real* line
    with nogil:
        for i in range(start, stop):
            line = &matrix[i, 0]
            convert(values, n - 1 - i, line + i + 1)
            values += n - 1 - i
        for j in range(start + 1, n):
            line = &matrix[j, 0]
            for i in range(start, min(stop, j)):
                line[i] = matrix[i, j]
