# A minimum spanning tree of rows with few columns: Boruvka's algorithm on a tree of boxes.
#
# Rows go by their places in the boxes, and distances by the totals of their steps. Rows that are
# near each other search together, one in each vector lane, and skip any box that lies wholly in
# their own tree. A task learns bounds only from its own rows, so threads cannot change a tie.
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from nearwise._kernels.simd cimport (
    LANES64, doubles, load, reduce_min, select, splat, vmax, vmin, where
)

import numpy as np

cpdef enum:
    MOST_FOREST_COLUMNS = 16


cdef enum:
    PARTY = 2 * LANES64  # rows that search together
    SAMPLED_PARTIES = 12
    SCOUT_TASK_ROWS = 2048
    SCOUT_MEMORY = 256  # trees whose shortest way out a task remembers


@cython.final
cdef class BoxForest(Forest):
    """Each row lists one neighbour, or itself and a floor. `boxes` holds float64 rows.

    Their totals must neither overflow nor underflow.
    """
    cdef Tree boxes
    cdef StepName step
    cdef int32_t[::1] run_ends  # the first later place that is in another tree

    def __init__(self, Tree boxes, Formula formula, merges):
        cdef Py_ssize_t n = len(merges) + 1
        Forest.__init__(self, np.arange(n, dtype=np.int64)[:, None], np.zeros((n, 1)), merges)
        self.boxes = boxes
        self.step = formula.step
        self.run_ends = np.empty(n, np.int32)
        self.join_duplicates(boxes.roots[0])

    cdef void join_duplicates(self, Node* node) noexcept:
        """The first row of a box that is a point stands for them all."""
        cdef Py_ssize_t child, place
        for child in range(node.count):
            if node.children[child] != NULL:
                self.join_duplicates(node.children[child])
            elif node.points >> child & 1:
                for place in range(node.starts[child] + 1, node.stops[child]):
                    self.link(node.starts[child], place, 0)
                    self.distances[place, 0] = INFINITY

    def typical_scan(self):
        """About how many rows a first search reads, from a sample."""
        cdef Py_ssize_t n = self.roots.shape[0], sample
        cdef Scout scout = Scout.__new__(Scout)
        scout.forest = self
        scout.task.i1 = n
        with nogil:
            self.survey()
            self.find_runs()
        for sample in range(SAMPLED_PARTIES):
            with nogil:
                scout.start(sample * n // SAMPLED_PARTIES)
                if scout.gather():
                    scout.search()
            PyErr_CheckSignals()
        return scout.party.scanned // SAMPLED_PARTIES

    def grow_all(self, Py_ssize_t threads):
        """Join every tree to its nearest."""
        cdef Schedule schedule = Schedule.__new__(Schedule)
        cdef Scout scout
        cdef list scouts = []
        with nogil:
            self.survey()
            self.find_runs()
        schedule.add_range(self.roots.shape[0], SCOUT_TASK_ROWS)
        for _ in range(schedule.crew(threads)):
            scout = Scout.__new__(Scout)
            scout.forest = self
            scouts.append(scout)
        schedule.run(scouts, None)
        with nogil:
            self.take_findings()
            self.join()

    cdef void find_runs(self) noexcept nogil:
        cdef const int64_t* roots = &self.roots[0]
        cdef int32_t* run_ends = &self.run_ends[0]
        cdef Py_ssize_t place, end = self.roots.shape[0]
        run_ends[end - 1] = <int32_t>end
        for place in range(end - 1, 0, -1):
            end += (place - end) * (roots[place - 1] != roots[place])
            run_ends[place - 1] = <int32_t>end

    cdef int take_findings(self) except -1 nogil:
        """No floor is now below its tree's shortest way out."""
        cdef Py_ssize_t place, tree
        cdef double total
        for place in range(self.roots.shape[0]):
            heed_signals(place)
            tree = self.roots[place]
            self.floors[place] = INFINITY
            total = self.distances[place, 0]
            if <int>(self.cursors[place] == 0) & <int>(total < self.shortest[tree]):
                self.shortest[tree] = total
                self.exits[tree] = place
        return 0


cdef struct Party:
    # Spare lanes have a bound of 0, which nothing is below.
    double values[MOST_FOREST_COLUMNS][PARTY]
    double trees[PARTY]
    double bounds[PARTY]
    double found[PARTY]  # the place at that total, or -1
    int64_t scanned  # rows, in all searches


cdef struct WayOut:
    int64_t tree
    double total


@cython.final
@cython.internal
cdef class Scout(Worker):
    cdef BoxForest forest
    cdef Py_ssize_t place
    cdef Party party
    cdef int64_t members[PARTY]
    cdef WayOut known[SCOUT_MEMORY]

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t at, count
        if self.step == 0:
            self.start(self.task.i0)
        count = self.gather()
        if count:
            self.search()
        for at in range(count):
            self.record(at)
        return count == 0

    cdef void start(self, Py_ssize_t place) noexcept nogil:
        cdef Py_ssize_t at
        self.place = place
        for at in range(SCOUT_MEMORY):
            self.known[at].tree = -1

    cdef void search(self) noexcept nogil:
        if self.forest.step == SQUARE:
            scout_node(<Square*>NULL, self.forest, &self.party, self.forest.boxes.roots[0])
        elif self.forest.step == ABSOLUTE:
            scout_node(<Absolute*>NULL, self.forest, &self.party, self.forest.boxes.roots[0])
        else:
            scout_node(<Largest*>NULL, self.forest, &self.party, self.forest.boxes.roots[0])

    cdef inline double bound(self, int64_t tree) noexcept nogil:
        cdef WayOut* way = &self.known[tree & (SCOUT_MEMORY - 1)]
        return way.total if way.tree == tree else self.forest.shortest[tree]

    cdef inline Py_ssize_t gather(self) noexcept nogil:
        """The next rows that may hide a shorter way out."""
        cdef const double* values = <const double*>self.forest.boxes.values
        cdef Py_ssize_t count = 0, place = self.place, lane, f
        while place < self.task.i1 and count < PARTY:
            self.members[count] = place
            self.party.bounds[count] = self.bound(self.forest.roots[place])
            count += self.forest.distances[place, 0] < self.party.bounds[count]
            place += 1
        self.place = place
        for lane in range(count, PARTY):
            self.party.bounds[lane] = 0
        for lane in range(count):
            place = self.members[lane]
            self.party.trees[lane] = self.forest.roots[place]
            self.party.found[lane] = -1
            for f in range(self.forest.boxes.columns):
                self.party.values[f][lane] = values[f * self.forest.boxes.stride + place]
        return count

    cdef inline void record(self, Py_ssize_t lane) noexcept nogil:
        cdef int64_t place = self.members[lane], tree = self.forest.roots[place]
        cdef double total = self.party.bounds[lane]
        self.forest.distances[place, 0] = total
        if self.party.found[lane] >= 0:
            self.forest.ids[place, 0] = <int64_t>self.party.found[lane]
            self.forest.cursors[place] = 0
            self.known[tree & (SCOUT_MEMORY - 1)] = WayOut(tree, min(total, self.bound(tree)))


cdef void scout_node(Gap* tag, BoxForest forest, Party* party, Node* node) noexcept nogil:
    """Search the children that are within some row's bound, nearest first."""
    cdef doubles totals[2 * FANOUT]
    cdef double least[FANOUT]
    cdef Py_ssize_t waiting[FANOUT]
    cdef Py_ssize_t count = 0, child, at, start
    for child in range(node.count):
        measure_box(tag, forest, party, node, child, totals + 2 * child)
        waiting[count] = child
        count += is_in_reach(party, totals + 2 * child)
    for child in waiting[:count]:
        least[child] = reduce_min(vmin(totals[2 * child], totals[2 * child + 1]))
    while count:
        count -= 1
        for at in range(count):
            if least[waiting[at]] < least[waiting[count]]:
                waiting[at], waiting[count] = waiting[count], waiting[at]
        child = waiting[count]
        start = node.starts[child]
        if not is_in_reach(party, totals + 2 * child):
            continue
        if node.children[child] != NULL:
            scout_node(tag, forest, party, node.children[child])
        else:
            scout_rows(
                tag, forest, party, start,
                start + 1 if node.points >> child & 1 else node.stops[child]
            )


cdef inline bint is_in_reach(const Party* party, const doubles* totals) noexcept nogil:
    cdef const double* bounds = &party.bounds[0]
    return ((totals[0] < load(bounds)) | (totals[1] < load(bounds + LANES64))).mask() != 0


cdef inline void measure_box(
    Gap* tag, BoxForest forest, const Party* party, const Node* node, Py_ssize_t child,
    doubles* totals
) noexcept nogil:
    """Infinite for a row whose tree has the whole box."""
    cdef const double* corners = <const double*>(node + 1) + child
    cdef Py_ssize_t start = node.starts[child], f, v
    cdef double owner = forest.roots[start] if forest.run_ends[start] >= node.stops[child] else -1
    cdef doubles x, nearest
    cdef doubles sums[2]
    for v in range(2):
        x = load(&party.trees[v * LANES64])
        sums[v] = where(x == splat(owner), splat(<double>INFINITY))
    for f in range(forest.boxes.columns):
        for v in range(2):
            x = load(&party.values[f][v * LANES64])
            nearest = vmin(vmax(x, splat(corners[0])), splat(corners[FANOUT]))
            sums[v] = step(tag, sums[v], x, nearest)
        corners += 2 * FANOUT
    for v in range(2):
        totals[v] = sums[v]


cdef inline void scout_rows(
    Gap* tag, BoxForest forest, Party* party, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef const double* values = <const double*>forest.boxes.values
    cdef const int64_t* roots = &forest.roots[0]
    cdef Py_ssize_t stride = forest.boxes.stride, place, f, v
    cdef doubles bounds[2]
    cdef doubles found[2]
    cdef doubles sums[2]
    party.scanned += stop - start
    for v in range(2):
        bounds[v] = load(&party.bounds[v * LANES64])
        found[v] = load(&party.found[v * LANES64])
    for place in range(start, stop):
        for v in range(2):
            sums[v] = where(
                load(&party.trees[v * LANES64]) == splat(<double>roots[place]),
                splat(<double>INFINITY)
            )
        for f in range(forest.boxes.columns):
            for v in range(2):
                sums[v] = step(
                    tag, sums[v], load(&party.values[f][v * LANES64]),
                    splat(values[f * stride + place])
                )
        for v in range(2):
            found[v] = select(sums[v] < bounds[v], splat(<double>place), found[v])
            bounds[v] = vmin(sums[v], bounds[v])
    for v in range(2):
        bounds[v].store(&party.bounds[v * LANES64])
        found[v].store(&party.found[v * LANES64])
