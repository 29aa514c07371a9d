# Collectors of search results, and the one that keeps the k best.
#
# Collectors rank keys: distances, negated when the farthest rows are wanted. Ties go to the lower
# id. A worker collects for the queries of one task, then merges into the shared results.
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int64_t
from libcpp.algorithm cimport pop_heap, push_heap, sort
from libcpp.mutex cimport mutex
from libcpp.utility cimport pair

from nearwise._kernels.simd cimport prefetch

ctypedef pair[double, int64_t] Neighbor  # key and id, ordered by both

cdef enum:
    SORTED_LIST_LIMIT = 128  # for larger k a heap beats insertion


@cython.internal
cdef class Collector(Owner):
    cdef Rows queries
    cdef Py_ssize_t start, count  # slot s holds the query at position start + s
    cdef Neighbor* limits  # per slot, the last neighbour that could still be taken

    cdef void begin(self) noexcept nogil:
        pass

    cdef void add(self, Py_ssize_t slot, Neighbor found) noexcept nogil:
        """Take a neighbour that is within the slot's limit."""

    cdef void end(self) noexcept nogil:
        pass


cdef class Results:
    """What all workers of a search, and all its passes over the data, add to."""
    cdef readonly Py_ssize_t k  # 0 in a radius search
    cdef bint single
    cdef double sign  # key = sign * distance
    cdef Py_ssize_t pass_number
    cdef mutex lock

    cdef Collector collector(self, Py_ssize_t slots, Worker worker):
        raise NotImplementedError

    def forget(self, repeated):
        """Make ready for the last pass to be run again for the query ids set in this mask."""


@cython.final
cdef class Nearest(Results):
    """Fills `distances` and `ids`, both (n, k), and counts each row's entries in `filled`."""
    cdef Output distances, ids, filled

    def __init__(self, distances, ids, filled, bint farthest):
        self.distances = Output.wrap(distances)
        self.ids = Output.wrap(ids)
        self.filled = Output.wrap(filled)
        self.k = self.ids.view.shape[1]
        self.single = self.distances.single
        self.sign = -1 if farthest else 1

    cdef Collector collector(self, Py_ssize_t slots, Worker worker):
        cdef NearestCollector collector = NearestCollector.__new__(NearestCollector)
        collector.results = self
        collector.k = self.k
        collector.lists = <Neighbor*>collector.allocate((slots + 1) * self.k * sizeof(Neighbor))
        collector.merged = collector.lists + slots * self.k
        collector.lengths = <Py_ssize_t*>collector.allocate(slots * sizeof(Py_ssize_t))
        return collector

    cdef inline Neighbor get(self, int64_t query, Py_ssize_t rank) noexcept nogil:
        cdef Py_ssize_t at = query * self.k + rank
        return Neighbor(
            self.sign * get_real(self.distances.base, at, self.single),
            (<int64_t*>self.ids.base)[at],
        )

    cdef inline void fetch(self, int64_t query) noexcept nogil:
        """Boxes take queries in no order, and finish each before its row could arrive."""
        cdef Py_ssize_t rank
        for rank in range(min(self.k, 17) // 8 + 1):
            prefetch(self.distances.base + (query * self.k + 8 * rank) * self.distances.step)
            prefetch(<int64_t*>self.ids.base + query * self.k + 8 * rank)

    cdef void merge(
        self, int64_t query, Neighbor* found, Py_ssize_t count, Neighbor* spare
    ) noexcept nogil:
        """Merge a sorted list into a query's row. A neighbour found twice is kept once."""
        cdef int64_t* filled = <int64_t*>self.filled.base + query
        cdef Py_ssize_t old = 0, new = 0, rank = 0
        if filled[0] > 0:
            while rank < self.k and (old < filled[0] or new < count):
                if old == filled[0] or (new < count and found[new] < self.get(query, old)):
                    spare[rank] = found[new]
                    new += 1
                else:
                    spare[rank] = self.get(query, old)
                    old += 1
                    new += new < count and found[new].second == spare[rank].second
                rank += 1
            found = spare
            count = rank
        for rank in range(count):
            set_real(
                self.distances.base, query * self.k + rank, self.sign * found[rank].first,
                self.single
            )
            (<int64_t*>self.ids.base)[query * self.k + rank] = found[rank].second
        filled[0] = count


@cython.final
@cython.internal
cdef class NearestCollector(Collector):
    cdef Nearest results
    cdef Py_ssize_t k
    cdef Neighbor* lists
    cdef Neighbor* merged
    cdef Py_ssize_t* lengths

    cdef void begin(self) noexcept nogil:
        cdef Py_ssize_t slot
        cdef int64_t query
        self.results.lock.lock()
        for slot in range(self.count):
            query = self.queries.id(self.start + slot)
            self.lengths[slot] = 0
            self.results.fetch(query)
            if (<int64_t*>self.results.filled.base)[query] == self.k:
                self.limits[slot] = self.results.get(query, self.k - 1)
            else:
                self.limits[slot] = Neighbor(INFINITY, INT64_MAX)
        self.results.lock.unlock()

    cdef void add(self, Py_ssize_t slot, Neighbor found) noexcept nogil:
        cdef Py_ssize_t k = self.k, length = min(self.lengths[slot] + 1, k), at = length - 1
        cdef Neighbor* best = self.lists + slot * k
        if k <= SORTED_LIST_LIMIT:
            while at > 0 and found < best[at - 1]:
                best[at] = best[at - 1]
                at -= 1
            best[at] = found
        else:
            if self.lengths[slot] == k:
                pop_heap(best, best + k)
            best[at] = found
            push_heap(best, best + length)
        self.lengths[slot] = length
        if length == k:
            self.limits[slot] = best[k - 1 if k <= SORTED_LIST_LIMIT else 0]

    cdef void end(self) noexcept nogil:
        cdef Py_ssize_t slot
        if self.k > SORTED_LIST_LIMIT:
            for slot in range(self.count):
                sort(self.lists + slot * self.k, self.lists + slot * self.k + self.lengths[slot])
        self.results.lock.lock()
        for slot in range(self.count):
            self.results.merge(
                self.queries.id(self.start + slot), self.lists + slot * self.k, self.lengths[slot],
                self.merged
            )
        self.results.lock.unlock()
