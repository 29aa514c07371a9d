# A pass of a search over some data: a filter skips rows, and `Searcher.refine` decides the rest.
cimport cython
from libc.stdint cimport int64_t, uint8_t
from libcpp.numeric cimport gcd

cpdef enum:  # the outcomes of a pass for a query
    ANSWERED
    BAD_GUESS  # repeat this query without guessing its threshold
    UNFILTERED  # the filter rejects too little: repeat this query on float tiles

cdef enum:
    LIST_BYTES = 4 * 1024 * 1024  # for a worker's running results
    STEP_QUERIES = 16
    RADIUS_TASK_PAIRS = 1 << 22  # at most, unless that leaves fewer than
    RADIUS_TASK_QUERIES = 96


@cython.internal
cdef class Searcher(Worker):
    """Takes a task's data block by block. Filters override `begin`, `scan` and `end`."""
    cdef Search search
    cdef Rows queries, data
    cdef Pairs pairs
    cdef Collector collector
    cdef double sign
    cdef bint zero_is_best, revisits, narrowed
    cdef Py_ssize_t block_rows, block_stride, turn
    cdef Py_ssize_t resume_slot  # set by a scan or an end that was late, to go on from there
    cdef Py_ssize_t next_start  # of the block after this one

    cdef void begin(self) noexcept nogil:
        pass

    cdef void scan(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        pass

    cdef void revisit(self, Py_ssize_t start, Py_ssize_t stop, bint first) noexcept nogil:
        """With `revisits`, a second round of the blocks follows, in the same order."""

    cdef void end(self) noexcept nogil:
        pass

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t first = self.task.j0 // self.block_rows
        cdef Py_ssize_t blocks = ceil_div(self.task.j1, self.block_rows) - first
        if self.step == 0:
            # Leaps of the golden ratio keep data that is sorted worst-first from being worst.
            self.block_stride = <Py_ssize_t>(0.618 * blocks) + 1
            while gcd(self.block_stride, blocks) != 1:
                self.block_stride += 1
            self.turn = 0
            self.open_collector(self.task.i0, self.task.i1)
            self.begin()
        cdef Py_ssize_t start = (first + self.turn * self.block_stride % blocks) * self.block_rows
        cdef Py_ssize_t stop = min(start + self.block_rows, self.task.j1)
        self.next_start = (first + (self.turn + 1) * self.block_stride % blocks) * self.block_rows
        cdef Py_ssize_t turns = blocks * (2 if self.revisits else 1)
        if self.turn < blocks:
            self.scan(max(start, self.task.j0), stop)
        elif self.turn < turns:
            self.revisit(max(start, self.task.j0), stop, self.turn == blocks)
        self.turn += self.resume_slot == 0
        if self.turn < turns:
            return False
        self.end()
        if self.resume_slot:
            return False
        self.collector.end()
        return True

    @cython.final
    cdef void open_collector(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        self.collector.start = start
        self.collector.count = stop - start
        self.collector.begin()

    @cython.final
    cdef inline double limit(self, Py_ssize_t slot) noexcept nogil:
        return self.collector.limits[slot].first

    @cython.final
    cdef inline bint admits(self, Py_ssize_t slot, Py_ssize_t position) noexcept nogil:
        """Whether the row may be among the query's results, whatever its distance."""
        if self.search.allowed != NULL and not self.search.allowed[position]:
            return False
        return not (
            self.search.among_themselves
            and self.data.id(position) == self.queries.id(self.collector.start + slot)
        )

    @cython.final
    cdef inline bint loses_tie(self, Py_ssize_t slot, Py_ssize_t position) noexcept nogil:
        """Whether the query already has k duplicates that come before this row."""
        return (
            self.limit(slot) == 0
            and self.zero_is_best
            and self.data.id(position) > self.collector.limits[slot].second
        )

    @cython.final
    cdef inline bint refine(self, Py_ssize_t slot, Py_ssize_t position) noexcept nogil:
        """Compute an admitted row's exact distance, and say whether the collector took it."""
        return self.offer(slot, position, self.key(slot, position))

    @cython.final
    cdef inline double key(self, Py_ssize_t slot, Py_ssize_t position) noexcept nogil:
        return self.sign * self.pairs.distance(self.collector.start + slot, position)

    @cython.final
    cdef inline bint offer(self, Py_ssize_t slot, Py_ssize_t position, double key) noexcept nogil:
        if self.narrowed:
            key = <float>key
        if not key <= self.limit(slot):
            return False
        cdef Neighbor found = Neighbor(key, self.data.id(position))
        if self.collector.limits[slot] < found:
            return False
        self.collector.add(slot, found)
        return True


@cython.internal
cdef class QuerySearcher(Searcher):
    """For filters that take one query at a time through a whole group. They override `answer`."""
    cdef Py_ssize_t next_query, slot

    cdef void answer(self) noexcept nogil:
        pass

    cdef bint advance(self) noexcept nogil:
        if self.step == 0:
            self.next_query = self.task.i0
        self.open_collector(self.next_query, min(self.next_query + STEP_QUERIES, self.task.i1))
        self.slot = 0
        while self.slot < self.collector.count:
            self.queries.fetch(min(self.next_query + 4, self.task.i1 - 1))
            self.answer()
            self.slot += 1
            self.next_query += 1
            self.pairs_done += self.task.j1 - self.task.j0
            if self.fault != NO_FAULT or self.is_late():
                self.collector.count = self.slot
        self.collector.end()
        return self.next_query == self.task.i1


cdef class Filter:
    """A way to skip rows, with whatever it prepared from the data. Safe to share among threads."""
    cdef Py_ssize_t most_queries(self, Search search, Py_ssize_t threads) noexcept:
        return 512

    cdef Py_ssize_t fewest_queries(self, Search search) noexcept:
        """With fewer in a task, reading the data would cost more than comparing it."""
        return 1

    cdef bint splits_data(self) noexcept:
        """Whether a task can take part of a group's data."""
        return True

    cdef Searcher searcher(self, Search search, Py_ssize_t slots):
        raise NotImplementedError


@cython.final
cdef class Search:
    """One pass. `allowed` masks data positions; `outcomes` gets one per query position."""
    cdef Measure measure
    cdef Results results
    cdef bint among_themselves, may_guess
    cdef const uint8_t* allowed
    cdef uint8_t* outcomes
    cdef object buffers

    def __init__(self, Measure measure, Results results, bint among_themselves, bint may_guess,
                 const uint8_t[::1] allowed, bytearray outcomes):
        self.measure = measure
        self.results = results
        measure.narrowed = results.single and not measure.precision.single
        self.among_themselves = among_themselves
        self.may_guess = may_guess
        if allowed is not None:
            self.allowed = &allowed[0]
        self.outcomes = outcomes
        self.buffers = allowed, outcomes

    def run(self, Filter skipper, groups, Py_ssize_t threads, progress):
        """Search within each (i0, i1, j0, j1, number) of `groups`, or everywhere if None."""
        cdef Schedule schedule = Schedule.__new__(Schedule)
        cdef Py_ssize_t n = self.measure.queries.count, m = self.measure.data.count, slots = 0, g
        cdef const int64_t[:, ::1] table = groups
        cdef double work = 0
        self.results.contested = False
        if groups is None:
            slots = self.divide(schedule, skipper, Task(0, n, 0, m, 0), threads, 1)
        else:
            for g in range(table.shape[0]):
                work += pair_count(group_task(&table[g, 0]))
            for g in range(table.shape[0]):
                task = group_task(&table[g, 0])
                slots = max(
                    slots, self.divide(schedule, skipper, task, threads, pair_count(task) / work)
                )
        self.results.pass_number += 1
        schedule.run([self.hire(skipper, slots) for _ in range(schedule.crew(threads))], progress)

    cdef Py_ssize_t divide(
        self, Schedule schedule, Filter skipper, Task whole, Py_ssize_t threads, double share
    ) except -1:
        """Cut a group with this share of the work into tasks. Returns the most queries in one."""
        cdef Py_ssize_t n = whole.i1 - whole.i0, m = whole.j1 - whole.j0
        cdef Py_ssize_t most = skipper.most_queries(self, threads)
        cdef Py_ssize_t fewest = skipper.fewest_queries(self)
        cdef Py_ssize_t crew = max(1, <Py_ssize_t>(threads * min(2 * share, 1.0) + 0.5))
        cdef Py_ssize_t list_bytes = sizeof(Neighbor) * list_room(self.results.k) + 1
        most = max(1, min(most, LIST_BYTES // list_bytes))
        if self.results.k == 0:  # a task's matches exist twice while they are put in order
            most = min(most, max(<Py_ssize_t>RADIUS_TASK_QUERIES, RADIUS_TASK_PAIRS // m))
        fewest = min(fewest, most)
        # Data is split only for few queries, since each part has to find its own k best.
        if n < crew * fewest and skipper.splits_data():
            most = even_share(n, most, 1)
            schedule.add(whole, most, ceil_div(m, crew))
            self.results.contested |= crew > 1
            return most
        cdef Py_ssize_t least = ceil_div(n, round_up(max(1, n // fewest), crew)), size, largest = 0
        cdef Task task = whole
        while task.i0 < whole.i1:  # ever smaller, so that threads finish together
            size = min(most, max(least, ceil_div(whole.i1 - task.i0, 2 * crew - 1)))
            size = round_up(size, 12) if size > 24 else size  # whole register tiles of either kind
            task.i1 = min(task.i0 + size, whole.i1)
            schedule.tasks.push_back(task)
            largest = max(largest, task.i1 - task.i0)
            task.i0 = task.i1
        return largest

    cdef Searcher hire(self, Filter skipper, Py_ssize_t slots):
        cdef Searcher searcher = skipper.searcher(self, slots)
        searcher.search = self
        searcher.queries = self.measure.queries
        searcher.data = self.measure.data
        searcher.sign = self.results.sign
        searcher.narrowed = self.measure.narrowed
        searcher.zero_is_best = self.results.sign > 0 and not self.measure.formula.signed_values
        searcher.collector = self.results.collector(slots, searcher)
        searcher.collector.queries = self.measure.queries
        searcher.collector.limits = <Neighbor*>searcher.allocate(slots * sizeof(Neighbor))
        return searcher


cdef inline Task group_task(const int64_t* row) noexcept:
    return Task(row[0], row[1], row[2], row[3], row[4])


cdef inline double pair_count(Task task) noexcept:
    return <double>(task.i1 - task.i0) * (task.j1 - task.j0)
