# Collectors of search results, and the one that keeps the k best.
#
# Collectors rank keys: distances, negated when the farthest rows are wanted. Ties go to the lower
# id. A worker collects for the queries of one task, then merges into the shared results.
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int64_t
from libcpp.mutex cimport mutex

from nearwise._kernels.simd cimport LANES32, prefetch

import numpy as np

cdef enum:
    SORTED_LIST_LIMIT = 32  # for larger k, lists are left in disorder until they have no room


cdef inline Py_ssize_t list_room(Py_ssize_t k) noexcept:
    return k if k <= SORTED_LIST_LIMIT else 2 * k


cdef inline Py_ssize_t most_offered(Py_ssize_t k) noexcept:
    """To a collector's `add_all`."""
    return 2 * k + 64 + 6 * LANES32


@cython.internal
cdef class Collector(Owner):
    cdef Rows queries
    cdef Py_ssize_t start, count  # slot s holds the query at position start + s
    cdef Neighbor* limits  # per slot, the last neighbour that could still be taken

    cdef void begin(self) noexcept nogil:
        pass

    cdef void add(self, Py_ssize_t slot, Neighbor found) noexcept nogil:
        """Take a neighbour that is within the slot's limit."""

    cdef void add_all(self, Py_ssize_t slot, Neighbor* found, Py_ssize_t count) noexcept nogil:
        """The same for several, which it may reorder. Then it settles."""

    cdef void settle(self, Py_ssize_t slot) noexcept nogil:
        """Bring the slot's limit up to date. Until then it may be looser than it could be."""

    cdef void end(self) noexcept nogil:
        pass


cdef class Results:
    """What all workers of a search, and all its passes over the data, add to."""
    cdef readonly Py_ssize_t k  # 0 in a radius search
    cdef bint single
    cdef double sign  # key = sign * distance
    cdef Py_ssize_t pass_number
    cdef mutex lock
    cdef bint contested  # in this pass, several tasks may hold one query

    cdef Collector collector(self, Py_ssize_t slots, Worker worker):
        raise NotImplementedError

    def forget(self, repeated):
        """Make ready for the last pass to be run again for the query ids set in this mask."""

    cdef double limit(self, int64_t query) noexcept:
        return INFINITY

    def limits(self, const int64_t[::1] queries):
        """For these ids, the largest keys that could still be taken."""
        cdef double[::1] limits = np.empty(queries.shape[0])
        cdef Py_ssize_t at
        for at in range(queries.shape[0]):
            limits[at] = self.limit(queries[at])
        return limits.base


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
        collector.room = list_room(self.k)
        collector.lists = <Neighbor*>collector.allocate(
            (slots + 1) * collector.room * sizeof(Neighbor)
        )
        collector.merged = collector.lists + slots * collector.room
        collector.ranker = Ranker.create(most_offered(self.k))
        collector.lengths = <Py_ssize_t*>collector.allocate(slots * sizeof(Py_ssize_t))
        return collector

    cdef inline Neighbor get(self, int64_t query, Py_ssize_t rank) noexcept nogil:
        cdef Py_ssize_t at = query * self.k + rank
        return Neighbor(
            self.sign * get_real(self.distances.base, at, self.single),
            (<int64_t*>self.ids.base)[at],
        )

    cdef inline Neighbor last(self, int64_t query) noexcept nogil:
        """That the query could still take."""
        if (<int64_t*>self.filled.base)[query] == self.k:
            return self.get(query, self.k - 1)
        return Neighbor(INFINITY, INT64_MAX)

    cdef double limit(self, int64_t query) noexcept:
        return self.last(query).first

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
    cdef Ranker ranker
    cdef Py_ssize_t k, room
    cdef Neighbor* lists
    cdef Neighbor* merged
    cdef Py_ssize_t* lengths

    cdef void begin(self) noexcept nogil:
        cdef Py_ssize_t slot
        cdef int64_t query
        if self.results.contested:
            self.results.lock.lock()
        for slot in range(self.count):
            query = self.queries.id(self.start + slot)
            self.lengths[slot] = 0
            self.results.fetch(query)
            self.limits[slot] = self.results.last(query)
        if self.results.contested:
            self.results.lock.unlock()

    cdef void add(self, Py_ssize_t slot, Neighbor found) noexcept nogil:
        cdef Py_ssize_t k = self.k, length = self.lengths[slot]
        cdef Neighbor* best = self.lists + slot * self.room
        if k <= SORTED_LIST_LIMIT:
            insert(best, min(length, k - 1), found)
            self.lengths[slot] = min(length + 1, k)
            if length + 1 >= k:
                self.limits[slot] = best[k - 1]
        else:
            best[length] = found
            self.lengths[slot] = length + 1
            if length + 1 == self.room:
                self.settle(slot)

    cdef void add_all(self, Py_ssize_t slot, Neighbor* found, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t at
        if self.k <= SORTED_LIST_LIMIT:  # so that inserting them moves few
            self.ranker.order(found, count)
        for at in range(count):
            if not self.limits[slot] < found[at]:
                self.add(slot, found[at])
        self.settle(slot)

    cdef void settle(self, Py_ssize_t slot) noexcept nogil:
        cdef Neighbor* best = self.lists + slot * self.room
        if self.k <= SORTED_LIST_LIMIT:
            return
        if first_disorder(best, 1, self.lengths[slot]) < self.lengths[slot]:
            self.ranker.order(best, self.lengths[slot])
        if self.lengths[slot] >= self.k:
            self.lengths[slot] = self.k
            self.limits[slot] = best[self.k - 1]

    cdef void end(self) noexcept nogil:
        cdef Py_ssize_t slot
        for slot in range(self.count):
            self.settle(slot)
        if self.results.contested:
            self.results.lock.lock()
        for slot in range(self.count):
            self.results.merge(
                self.queries.id(self.start + slot), self.lists + slot * self.room,
                self.lengths[slot], self.merged
            )
        if self.results.contested:
            self.results.lock.unlock()
