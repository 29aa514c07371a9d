# Hierarchical clustering of a condensed matrix, by the three algorithms that Muellner (2011) gives
# for it. A cluster goes by the number of one of its rows, and a merge is (row, row, height).
cimport cython
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memmove
from libcpp.algorithm cimport lower_bound

from nearwise._kernels.simd cimport (
    VECTOR_BYTES, batch, load, lowest_bit, prefetch, real, reduce_min, splat, vmin
)

cdef enum Linkage:
    SINGLE_LINK
    COMPLETE_LINK
    AVERAGE_LINK
    WEIGHTED_LINK
    WARD_LINK
    CENTROID_LINK
    MEDIAN_LINK

LINKAGES = ("single", "complete", "average", "weighted", "ward", "centroid", "median")

cdef enum:
    KEPT_LINES = 8  # of the clusters at the end of the chain
    COLUMN_AHEAD = 24  # down a column, every entry is a cache miss
    LINE_UNIT = 32  # lines are padded with infinity to a multiple of this


cdef inline double joined_distance(
    Linkage method, double a, double b, double between, double size_a, double size_b, double size
) noexcept nogil:
    """Lance and Williams: from a cluster of `size` to the union of two that are at a and b.

    The order of operations decides near ties, and gives SciPy's.
    """
    cdef double both = size_a + size_b, share
    if method == COMPLETE_LINK:
        return max(a, b)
    if method == AVERAGE_LINK:
        return (size_a * a + size_b * b) / both
    if method == WEIGHTED_LINK:
        return (a + b) / 2
    if method == WARD_LINK:
        share = 1 / (both + size)
        return sqrt(
            (size + size_a) * share * a * a + (size + size_b) * share * b * b
            - size * share * between * between
        )
    if method == MEDIAN_LINK:
        return sqrt(max((a * a + b * b) / 2 - between * between / 4, 0.0))
    share = size_a * size_b * between * between / both
    return sqrt(max((size_a * a * a + size_b * b * b - share) / both, 0.0))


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


@cython.internal
cdef class Agglomerator(Worker):
    """A line is one cluster's distances to all the others, and infinity where there is none."""
    cdef Rows matrix
    cdef Linkage method
    cdef bint single
    cdef Py_ssize_t n, padded, count, merged
    cdef int64_t* live  # `count` clusters, rising
    cdef double* sizes
    cdef double* lines
    cdef double* merges

    def __init__(self, matrix, Linkage method, double[:, ::1] merges):
        cdef Py_ssize_t i
        self.matrix = Rows(matrix[None])
        self.single = matrix.itemsize == 4
        self.method = method
        self.merges = &merges[0, 0]
        self.n = self.count = merges.shape[0] + 1
        self.padded = round_up(self.n, LINE_UNIT)
        self.live = <int64_t*>self.allocate(self.n * sizeof(int64_t))
        self.sizes = <double*>self.allocate(self.n * sizeof(double))
        self.lines = <double*>self.allocate(KEPT_LINES * self.padded * sizeof(double))
        for i in range(self.n):
            self.live[i] = i
            self.sizes[i] = 1
        for i in range(KEPT_LINES * self.padded):
            self.lines[i] = INFINITY

    @cython.final
    cdef inline double* line(self, Py_ssize_t number) noexcept nogil:
        return self.lines + number % KEPT_LINES * self.padded

    @cython.final
    cdef inline Py_ssize_t place(self, int64_t cluster) noexcept nogil:
        return lower_bound(self.live, self.live + self.count, cluster) - self.live

    @cython.final
    cdef inline int64_t entry(self, int64_t low, int64_t high) noexcept nogil:
        return (low * (2 * self.n - low - 3) >> 1) + high - 1

    @cython.final
    cdef void read_line(self, int64_t cluster, double* line) noexcept nogil:
        cdef Py_ssize_t own = self.place(cluster), at, size = self.matrix.view.itemsize
        cdef const char* values = <const char*>self.matrix.view.buf
        for at in range(own):
            prefetch(values + size * self.entry(self.live[min(at + COLUMN_AHEAD, own)], cluster))
            line[self.live[at]] = get_real(values, self.entry(self.live[at], cluster), self.single)
        line[cluster] = INFINITY
        values += size * self.entry(cluster, 0)
        for at in range(own + 1, self.count):
            line[self.live[at]] = get_real(values, self.live[at], self.single)

    @cython.final
    cdef void retire(self, int64_t cluster) noexcept nogil:
        cdef Py_ssize_t own = self.place(cluster), number
        self.count -= 1
        memmove(self.live + own, self.live + own + 1, (self.count - own) * sizeof(int64_t))
        for number in range(KEPT_LINES):
            self.line(number)[cluster] = INFINITY

    @cython.final
    cdef bint record(self, int64_t a, int64_t b, double height) noexcept nogil:
        """Says whether that was the last merge."""
        self.merges[4 * self.merged] = a
        self.merges[4 * self.merged + 1] = b
        self.merges[4 * self.merged + 2] = height
        self.merged += 1
        self.pairs_done += self.count
        return self.merged == self.n - 1

    @cython.final
    cdef bint merge(self, int64_t a, int64_t b, double* line_a, double* line_b) noexcept nogil:
        """Join a < b under the name b, in the matrix and in `line_b`. Returns as `record`."""
        cdef double between = line_a[b], size_a = self.sizes[a], size_b = self.sizes[b], value
        cdef char* values = <char*>self.matrix.view.buf
        cdef Py_ssize_t at, size = self.matrix.view.itemsize
        cdef int64_t other
        self.retire(a)
        cdef Py_ssize_t own = self.place(b)
        for at in range(self.count):
            if at == own:
                continue
            other = self.live[at]
            value = joined_distance(
                self.method, line_a[other], line_b[other], between, size_a, size_b,
                self.sizes[other]
            )
            line_b[other] = <double><float>value if self.single else value
            if at < own:
                prefetch(values + size * self.entry(self.live[min(at + COLUMN_AHEAD, own)], b))
                set_real(values, self.entry(other, b), value, self.single)
            else:
                set_real(values, self.entry(b, other), value, self.single)
        self.sizes[b] += size_a
        return self.record(a, b, between)


@cython.final
@cython.internal
cdef class Prim(Agglomerator):
    """Single linkage. It only reads the matrix; line 0 holds the distances to the growing tree."""
    cdef int64_t newest

    cdef bint advance(self) noexcept nogil:
        cdef double* to_tree = self.line(0)
        cdef double* line = self.line(1)
        cdef int64_t previous = self.newest
        cdef Py_ssize_t i
        self.read_line(previous, line)
        self.retire(previous)
        for i in range(self.padded):
            to_tree[i] = min(to_tree[i], line[i])
        self.newest = first_least(to_tree, self.padded)
        return self.record(previous, self.newest, to_tree[self.newest])


@cython.final
@cython.internal
cdef class Chain(Agglomerator):
    """Follows nearest neighbours until two are mutual. For methods whose heights never fall."""
    cdef int64_t* chain
    cdef Py_ssize_t length
    cdef int64_t holders[KEPT_LINES]  # the cluster whose line each is, or -1

    def __init__(self, matrix, method, merges):
        Agglomerator.__init__(self, matrix, method, merges)
        self.chain = <int64_t*>self.allocate(2 * self.n * sizeof(int64_t))
        for number in range(KEPT_LINES):
            self.holders[number] = -1

    cdef double* line_of(self, Py_ssize_t link) noexcept nogil:
        if self.holders[link % KEPT_LINES] != self.chain[link]:
            self.holders[link % KEPT_LINES] = self.chain[link]
            self.read_line(self.chain[link], self.line(link))
        return self.line(link)

    cdef bint advance(self) noexcept nogil:
        if self.length == 0:
            self.chain[0] = self.live[0]
            self.length = 1
        cdef Py_ssize_t last = self.length - 1
        cdef double* line = self.line_of(last)
        cdef int64_t nearest = first_least(line, self.padded)
        if last == 0 or line[nearest] < line[self.chain[last - 1]]:
            self.chain[self.length] = nearest
            self.length += 1
            return False
        if self.chain[last] < self.chain[last - 1]:
            return self.merge_links(last, last - 1)
        return self.merge_links(last - 1, last)

    cdef bint merge_links(self, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
        cdef int64_t a = self.chain[low], b = self.chain[high]
        cdef bint done = self.merge(a, b, self.line_of(low), self.line_of(high))
        cdef Py_ssize_t number
        for number in range(KEPT_LINES):
            if self.holders[number] == b and number != high % KEPT_LINES:
                self.holders[number] = -1
            elif self.holders[number] >= 0:
                self.line(number)[b] = self.line(high)[self.holders[number]]
        # Two links go; more only where rounding has let a cluster into the chain twice.
        self.length = 0
        while self.chain[self.length] != a and self.chain[self.length] != b:
            self.length += 1
        return done


@cython.final
@cython.internal
cdef class ClosestFirst(Agglomerator):
    """Merges the closest pair. Line 2 bounds each cluster's distance to later ones from below."""
    cdef int64_t* partners  # a later cluster that may be at that bound

    def __init__(self, matrix, method, merges):
        Agglomerator.__init__(self, matrix, method, merges)
        self.partners = <int64_t*>self.allocate(self.n * sizeof(int64_t))
        for cluster in range(self.n - 1):
            self.partners[cluster] = self.n - 1  # which is never retired
            self.line(2)[cluster] = -1

    cdef inline double between(self, int64_t low, int64_t high) noexcept nogil:
        return get_real(self.matrix.view.buf, self.entry(low, high), self.single)

    cdef void find_partner(self, int64_t cluster) noexcept nogil:
        cdef Py_ssize_t at
        cdef double least = INFINITY
        for at in range(self.place(cluster) + 1, self.count):
            if self.between(cluster, self.live[at]) < least:
                least = self.between(cluster, self.live[at])
                self.partners[cluster] = self.live[at]
        self.line(2)[cluster] = least

    cdef bint advance(self) noexcept nogil:
        cdef double* bounds = self.line(2)
        cdef double* joined = self.line(1)
        cdef int64_t a = first_least(bounds, self.padded), b = self.partners[a], other
        cdef Py_ssize_t at
        if self.between(a, b) != bounds[a]:
            self.find_partner(a)
            return False
        self.read_line(a, self.line(0))
        self.read_line(b, joined)
        cdef bint done = self.merge(a, b, self.line(0), joined)
        for at in range(self.place(b)):
            other = self.live[at]
            if joined[other] < bounds[other] or self.partners[other] == a:
                bounds[other] = min(bounds[other], joined[other])
                self.partners[other] = b
        self.find_partner(b)
        return done


def agglomerate(matrix, str method, merges, progress):
    """Fill `merges`, (n - 1, 4). Unless the method is single, this uses up the finite `matrix`."""
    cdef Linkage number = LINKAGES.index(method)
    cdef Schedule schedule = Schedule.__new__(Schedule)
    kind = Prim if number == SINGLE_LINK else Chain if number <= WARD_LINK else ClosestFirst
    schedule.add_range(1, 1)
    schedule.run([kind(matrix, number, merges)], progress)
