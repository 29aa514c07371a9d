# Disjoint sets of rows: a spanning tree from lists of neighbours, and SciPy's numbers for merges.
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t

import numpy as np


cdef inline int heed_signals(Py_ssize_t row) except -1 nogil:
    if (row + 1) % CHECK_ROWS == 0:
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline int64_t find_root(int64_t* parents, int64_t member) noexcept nogil:
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


cdef class Forest:
    """Boruvka's algorithm, on each row's nearest neighbours in rising order.

    A row's first neighbour outside its tree is its nearest such row. If the list has none, its last
    distance is a floor for that. A tree's shortest listed way out is certain if no floor is lower.
    """
    cdef int64_t[:, ::1] ids
    cdef double[:, ::1] distances, merges
    cdef int64_t[::1] roots, cursors, exits
    cdef double[::1] shortest, floors
    cdef readonly Py_ssize_t merged

    def __init__(self, ids, distances, merges):
        self.ids = ids
        self.distances = distances
        self.merges = merges
        self.roots = np.arange(len(ids), dtype=np.int64)
        self.cursors, self.exits = np.zeros((2, len(ids)), np.int64)
        self.shortest, self.floors = np.empty((2, len(ids)))

    def grow(self):
        """Take each certain way out, and say whether there was any."""
        cdef Py_ssize_t before = self.merged
        with nogil:
            self.survey()
            self.join()
        return self.merged > before

    @cython.final
    cdef int survey(self) except -1 nogil:
        cdef Py_ssize_t k = self.ids.shape[1], row, at, tree
        for row in range(self.ids.shape[0]):
            heed_signals(row)
            self.roots[row] = find_root(&self.roots[0], row)
            self.shortest[row] = self.floors[row] = INFINITY
        for row in range(self.ids.shape[0]):
            heed_signals(row)
            tree = self.roots[row]
            at = self.cursors[row]
            while at < k and self.roots[self.ids[row, at]] == tree:
                at += 1
            self.cursors[row] = at
            if at == k:
                self.floors[tree] = min(self.floors[tree], self.distances[row, k - 1])
            elif self.distances[row, at] < self.shortest[tree]:
                self.shortest[tree] = self.distances[row, at]
                self.exits[tree] = row
        return 0

    @cython.final
    cdef int join(self) except -1 nogil:
        cdef Py_ssize_t tree, row
        for tree in range(self.ids.shape[0]):
            heed_signals(tree)
            if self.shortest[tree] == INFINITY or self.shortest[tree] > self.floors[tree]:
                continue
            row = self.exits[tree]
            self.link(row, self.ids[row, self.cursors[row]], self.shortest[tree])
        return 0

    @cython.final
    cdef inline void link(self, int64_t row, int64_t other, double distance) noexcept nogil:
        cdef int64_t a = find_root(&self.roots[0], row), b = find_root(&self.roots[0], other)
        if a != b:  # else this would close a ring of equal distances
            self.roots[max(a, b)] = min(a, b)
            self.merges[self.merged, 0] = row
            self.merges[self.merged, 1] = other
            self.merges[self.merged, 2] = distance
            self.merged += 1

    def doubts(self):
        """Once growth has stopped: each row's tree, and whether the row may hide a way out."""
        trees = np.asarray(self.roots)
        spent = np.asarray(self.cursors) == self.ids.shape[1]
        floors = np.asarray(self.distances[:, self.ids.shape[1] - 1])
        return trees, spent & (floors < np.asarray(self.shortest)[trees])

    def learn(self, const int64_t[::1] rows, const int64_t[::1] ids, const double[::1] distances):
        """Take the nearest row outside the tree, for each of these rows."""
        cdef Py_ssize_t last = self.ids.shape[1] - 1, at
        for at in range(rows.shape[0]):
            self.cursors[rows[at]] = last
            self.ids[rows[at], last] = ids[at]
            self.distances[rows[at], last] = distances[at]


def disjoint_pairs(const int64_t[::1] a, const int64_t[::1] b, Py_ssize_t n):
    """A mask of the pairs (a, b), of numbers below n, that share none with an earlier one kept."""
    cdef uint8_t[::1] taken = np.zeros(n, np.uint8), kept = np.zeros(a.shape[0], np.uint8)
    cdef Py_ssize_t at
    for at in range(a.shape[0]):
        if not (taken[a[at]] or taken[b[at]]):
            kept[at] = taken[a[at]] = taken[b[at]] = True
    return np.asarray(kept).view(bool)


def number_clusters(double[:, ::1] merges):
    """Turn merges of (row, row, height) into SciPy's (cluster, cluster, height, size), in place."""
    cdef Py_ssize_t n = merges.shape[0] + 1, at, a, b
    cdef int64_t[::1] parents = np.arange(2 * n - 1, dtype=np.int64)
    with nogil:
        for at in range(n - 1):
            heed_signals(at)
            a = find_root(&parents[0], <int64_t>merges[at, 0])
            b = find_root(&parents[0], <int64_t>merges[at, 1])
            parents[a] = parents[b] = n + at
            merges[at, 0] = min(a, b)
            merges[at, 1] = max(a, b)
            merges[at, 3] = (1 if a < n else merges[a - n, 3]) + (1 if b < n else merges[b - n, 3])
