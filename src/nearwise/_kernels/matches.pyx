# The collector of everything within a radius.
#
# Matches are appended to a chain of logs as they come, and sorted into rows at the end. A log
# entry holds the query's id and the data row's in one integer, so it is as small as the result.
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport INT64_MAX, int64_t, uint8_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

cdef enum:
    FIRST_LOG_ENTRIES = 1 << 10
    LOG_ENTRIES = 2_800_000  # over 32 MiB, so that malloc returns a freed log to the system
    SORT_TASK_ENTRIES = 1 << 16
    FORGOTTEN = -1


cdef struct Log:
    Log* next
    Py_ssize_t count, capacity, pass_number
    int64_t* ids
    void* distances


cdef inline Py_ssize_t end_of_run(const Log* log, Py_ssize_t at, int id_bits) noexcept nogil:
    """Of the entries for one query."""
    cdef int64_t query = log.ids[at] >> id_bits
    while at < log.count and log.ids[at] >> id_bits == query:
        at += 1
    return at


@cython.final
cdef class Within(Results):
    cdef double radius
    cdef int id_bits
    cdef Log* first
    cdef Log* last

    def __init__(self, double radius, bint single, rows):
        self.id_bits = rows.bit_length()
        self.radius = radius
        self.single = single
        self.sign = 1

    def __dealloc__(self):
        while self.first != NULL:
            self.drop_first_log()

    cdef double limit(self, int64_t query) noexcept:
        return self.radius

    cdef void drop_first_log(self) noexcept:
        cdef Log* log = self.first
        self.first = log.next
        free(log)

    cdef Collector collector(self, Py_ssize_t slots, Worker worker):
        cdef WithinCollector collector = WithinCollector.__new__(WithinCollector)
        collector.results = self
        collector.fault = &worker.fault
        return collector

    cdef Log* new_log(self, Py_ssize_t capacity) noexcept nogil:
        cdef Log* log = <Log*>malloc(sizeof(Log) + capacity * (12 if self.single else 16))
        if log == NULL:
            return NULL
        log[0] = Log(NULL, 0, capacity, self.pass_number, <int64_t*>(log + 1), NULL)
        log.distances = log.ids + capacity
        self.lock.lock()
        if self.first == NULL:
            self.first = log
        else:
            self.last.next = log
        self.last = log
        self.lock.unlock()
        return log

    @property
    def entries(self):
        """The number of matches so far."""
        cdef Log* log = self.first
        cdef Py_ssize_t total = 0
        while log != NULL:
            total += log.count
            log = log.next
        return total

    def forget(self, const uint8_t[::1] repeated):
        cdef Log* log = self.first
        cdef Py_ssize_t at
        while log != NULL:
            for at in range(log.count if log.pass_number == self.pass_number else 0):
                if log.ids[at] != FORGOTTEN and repeated[log.ids[at] >> self.id_bits]:
                    log.ids[at] = FORGOTTEN
            log = log.next

    def count(self, int64_t[::1] counts):
        """Add each query's number of matches to `counts`."""
        cdef Log* log = self.first
        cdef Py_ssize_t start, stop
        while log != NULL:
            with nogil:
                start = 0
                while start < log.count:
                    stop = end_of_run(log, start, self.id_bits)
                    if log.ids[start] != FORGOTTEN:
                        counts[log.ids[start] >> self.id_bits] += stop - start
                    start = stop
            PyErr_CheckSignals()
            log = log.next

    def move(self, int64_t[::1] cursors, int64_t[::1] ids, distances):
        """Empty the logs into rows that start at `cursors`, freeing each log as it is done."""
        cdef Output out = Output.wrap(distances)
        cdef Log* log
        cdef Py_ssize_t start, stop, at, shift, size = out.step
        cdef int64_t row_mask = (<int64_t>1 << self.id_bits) - 1
        while self.first != NULL:
            log = self.first
            with nogil:
                start = 0
                while start < log.count:
                    stop = end_of_run(log, start, self.id_bits)
                    if log.ids[start] != FORGOTTEN:
                        shift = cursors[log.ids[start] >> self.id_bits] - start
                        cursors[log.ids[start] >> self.id_bits] = shift + stop
                        for at in range(start, stop):
                            ids[shift + at] = log.ids[at] & row_mask
                        memcpy(
                            out.base + (shift + start) * size, <char*>log.distances + start * size,
                            (stop - start) * size
                        )
                    start = stop
            self.drop_first_log()
            PyErr_CheckSignals()


@cython.final
@cython.internal
cdef class WithinCollector(Collector):
    cdef Within results
    cdef Fault* fault
    cdef Log* log

    cdef void begin(self) noexcept nogil:
        cdef Py_ssize_t slot
        for slot in range(self.count):
            self.limits[slot] = Neighbor(self.results.radius, INT64_MAX)

    cdef void add(self, Py_ssize_t slot, Neighbor found) noexcept nogil:
        self.add_all(slot, &found, 1)

    cdef void add_all(self, Py_ssize_t slot, Neighbor* found, Py_ssize_t count) noexcept nogil:
        cdef Log* log = self.log
        if log == NULL or log.count + count > log.capacity:
            log = self.results.new_log(
                <Py_ssize_t>FIRST_LOG_ENTRIES if log == NULL
                else min(16 * log.capacity, <Py_ssize_t>LOG_ENTRIES)
            )
            if log == NULL:
                self.fault[0] = OUT_OF_MEMORY
                return
            self.log = log
        cdef int64_t query = self.queries.id(self.start + slot) << self.results.id_bits
        cdef Log filled = log[0]
        cdef bint single = self.results.single
        cdef Py_ssize_t at
        for at in range(count):
            filled.ids[filled.count + at] = query | found[at].second
            set_real(filled.distances, filled.count + at, found[at].first, single)
        log.count += count


@cython.final
@cython.internal
cdef class RowSorter(Worker):
    cdef const int64_t* starts
    cdef int64_t* ids
    cdef Output distances
    cdef Neighbor* row
    cdef Ranker ranker

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t query, at, start, count
        cdef bint single = self.distances.single
        for query in range(self.task.i0, self.task.i1):
            start = self.starts[query]
            count = self.starts[query + 1] - start
            for at in range(count):
                self.row[at] = Neighbor(
                    get_real(self.distances.base, start + at, single), self.ids[start + at]
                )
            self.ranker.order(self.row, count)
            for at in range(count):
                set_real(self.distances.base, start + at, self.row[at].first, single)
                self.ids[start + at] = self.row[at].second
        return True


def sort_rows(const int64_t[::1] starts, int64_t[::1] ids, distances, Py_ssize_t threads):
    """Put each row of matches in order of distance, then id."""
    cdef Schedule schedule = Schedule.__new__(Schedule)
    cdef Py_ssize_t n = starts.shape[0] - 1, first = 0, longest = 0, query
    for query in range(n):
        longest = max(longest, starts[query + 1] - starts[query])
        if query == n - 1 or starts[query + 1] - starts[first] >= SORT_TASK_ENTRIES:
            schedule.tasks.push_back(Task(first, query + 1, 0, 1, 0))
            first = query + 1
    cdef RowSorter worker
    cdef list workers = []
    for _ in range(schedule.crew(threads)):
        worker = RowSorter.__new__(RowSorter)
        worker.starts = &starts[0]
        worker.ids = &ids[0] if ids.shape[0] else NULL
        worker.distances = Output.wrap(distances)
        worker.row = <Neighbor*>worker.allocate(longest * sizeof(Neighbor))
        worker.ranker = Ranker.create(longest)
        workers.append(worker)
    schedule.run(workers, None)
