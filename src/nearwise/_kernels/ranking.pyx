# Putting neighbours in order. Comparing them mispredicts a branch at every other step, so they are
# first dealt into as many buckets as there are neighbours, by where their key lies in the range.
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport is_sorted, sort
from libcpp.utility cimport pair

ctypedef pair[double, int64_t] Neighbor  # key and id, ordered by both

cdef enum:
    FEW_NEIGHBORS = 24  # insertion orders so many fastest
    MOST_DEALT = 1 << 20


cdef inline void insert(Neighbor* ordered, Py_ssize_t at, Neighbor found) noexcept nogil:
    """Into the first `at`, which move up as needed."""
    while at > 0 and found < ordered[at - 1]:
        ordered[at] = ordered[at - 1]
        at -= 1
    ordered[at] = found


@cython.final
@cython.internal
cdef class Ranker(Owner):
    cdef Neighbor* spare
    cdef uint32_t* ends

    @staticmethod
    cdef Ranker create(Py_ssize_t most):
        cdef Ranker self = Ranker.__new__(Ranker)
        most = min(most, <Py_ssize_t>MOST_DEALT)
        self.spare = <Neighbor*>self.allocate(most * sizeof(Neighbor))
        self.ends = <uint32_t*>self.allocate((most + 1) * sizeof(uint32_t))
        return self

    cdef void order(self, Neighbor* found, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t at
        if count > FEW_NEIGHBORS and not (count <= MOST_DEALT and self.deal(found, count)):
            sort(found, found + count)
            return
        for at in range(1, count):
            insert(found, at, found[at])

    cdef bint deal(self, Neighbor* found, Py_ssize_t count) noexcept nogil:
        """Leaves each neighbour within a few places of its own, or says that it cannot."""
        cdef double low = INFINITY, high = -INFINITY
        cdef Py_ssize_t at, bucket, start = 0, size
        cdef uint32_t* ends = self.ends
        for at in range(count):
            low = min(low, found[at].first)
            high = max(high, found[at].first)
        cdef double scale = (count - 1) / (high - low)
        if not 0 < scale < INFINITY:
            return False
        memset(ends, 0, (count + 1) * sizeof(uint32_t))
        for at in range(count):
            ends[<Py_ssize_t>((found[at].first - low) * scale) + 1] += 1
        for bucket in range(count):
            ends[bucket + 1] += ends[bucket]
        memcpy(self.spare, found, count * sizeof(Neighbor))
        for at in range(count):
            bucket = <Py_ssize_t>((self.spare[at].first - low) * scale)
            found[ends[bucket]] = self.spare[at]
            ends[bucket] += 1
        for bucket in range(count):
            size = ends[bucket] - start
            if size > FEW_NEIGHBORS and not is_sorted(found + start, found + start + size):
                sort(found + start, found + start + size)
            start += size
        return True
