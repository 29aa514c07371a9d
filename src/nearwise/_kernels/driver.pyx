# The one parallel loop. It owns tasks, threads, interrupts and progress.
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange
from libc.stdint cimport int64_t
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

from nearwise._kernels.simd cimport (
    WITH_OPENMP, keep_subnormals, most_threads, restore_subnormals, seconds, stop_thread_pool
)

cdef double WAVE_SECONDS = 0.05  # signals and progress are handled between waves
cdef Py_ssize_t CLOCKED_STEPS = 10_000


class BadValue(ValueError):
    """A kernel met a value that its metric refuses. The caller finds the row, for the message."""


cdef struct Task:
    # Query positions [i0, i1) against data positions [j0, j1), which lie in one group.
    Py_ssize_t i0, i1, j0, j1, group


@cython.internal
cdef class Worker(Owner):
    """One thread's state. It takes a task in steps of a few milliseconds at most."""
    cdef Task task
    cdef Py_ssize_t step  # 0 at the start of a task
    cdef int64_t pairs_done
    cdef double deadline
    cdef Py_ssize_t unclocked  # column steps since the clock was read
    cdef Fault fault
    cdef list errors  # what Python code RAISED

    cdef bint advance(self) noexcept nogil:
        """Take one step, and say whether that finished the task."""
        return True

    @cython.final
    cdef inline bint is_late(self) noexcept nogil:
        """Whether the wave is over. A step whose cost is hard to foresee should then end."""
        return seconds() > self.deadline

    @cython.final
    cdef inline bint is_late_after(self, Py_ssize_t steps) noexcept nogil:
        """The same after so many more column steps, for loops whose turns may be very short."""
        self.unclocked += steps
        if self.unclocked < CLOCKED_STEPS:
            return False
        self.unclocked = 0
        return self.is_late()


@cython.final
@cython.internal
cdef class Schedule:
    cdef vector[Task] tasks
    cdef atomic[Py_ssize_t] taken

    cdef int add(self, Task whole, Py_ssize_t queries, Py_ssize_t rows) except -1:
        """Cut `whole` into tasks of at most so many queries and data rows."""
        cdef Task task = whole
        while task.j0 < whole.j1:  # outermost, so that threads seldom fault in the same page
            task.j1 = min(task.j0 + rows, whole.j1)
            task.i0 = whole.i0
            while task.i0 < whole.i1:
                task.i1 = min(task.i0 + queries, whole.i1)
                self.tasks.push_back(task)
                task.i0 = task.i1
            task.j0 = task.j1
        return 0

    cdef int add_range(self, Py_ssize_t count, Py_ssize_t size) except -1:
        """Tasks over [i0, i1) alone, for jobs with one side."""
        return self.add(Task(0, count, 0, 1, 0), size, 1)

    cdef Py_ssize_t crew(self, Py_ssize_t threads) noexcept:
        return min(threads, <Py_ssize_t>self.tasks.size())

    cdef void work(self, Worker worker, double deadline) noexcept nogil:
        cdef Py_ssize_t task
        cdef unsigned mode = keep_subnormals()
        worker.deadline = deadline
        while worker.fault == NO_FAULT:
            if worker.step == 0:
                task = self.taken.fetch_add(1)
                if task >= <Py_ssize_t>self.tasks.size():
                    break
                worker.task = self.tasks[task]
            worker.step = 0 if worker.advance() else worker.step + 1
            if worker.is_late():
                break
        restore_subnormals(mode)

    cdef int run(self, list workers, progress) except -1:
        """Do every task. `progress`, unless None, is given the pairs done since its last call."""
        cdef vector[void*] crew
        cdef Worker worker
        cdef int w, count = len(workers)
        cdef double deadline
        cdef bint busy = count > 0
        for worker in workers:
            crew.push_back(<void*>worker)
        while busy:
            deadline = seconds() + WAVE_SECONDS
            with nogil:
                if count == 1:
                    self.work(<Worker>crew[0], deadline)
                else:
                    for w in prange(count, num_threads=count, schedule="static"):
                        self.work(<Worker>crew[w], deadline)
            busy = self.taken.load() < <Py_ssize_t>self.tasks.size()
            for worker in workers:
                if worker.fault == BAD_VALUE:
                    raise BadValue("the input holds a value that this metric cannot take")
                if worker.fault == RAISED:
                    raise worker.errors.pop()
                if worker.fault == OUT_OF_MEMORY:
                    raise MemoryError("nearwise ran out of memory")
                if progress is not None:
                    progress(worker.pairs_done)
                    worker.pairs_done = 0
                busy |= worker.step > 0
            PyErr_CheckSignals()
        return 0


cdef inline Py_ssize_t even_share(Py_ssize_t total, Py_ssize_t most, Py_ssize_t unit) noexcept:
    """The size of equal pieces of about `most` at the largest, in whole units."""
    return round_up(ceil_div(total, ceil_div(total, most)), unit)


def openmp_threads():
    return most_threads()


def before_fork():
    stop_thread_pool()


def has_openmp():
    return WITH_OPENMP
