# Scratch memory that lives as long as the object that asked for it.
cimport cython
from libc.stdlib cimport calloc, free, malloc, realloc

cdef enum:
    CACHE_LINE = 64

cdef enum Fault:  # how code that runs without the GIL reports an error
    NO_FAULT
    BAD_VALUE
    OUT_OF_MEMORY
    RAISED


cdef inline Py_ssize_t ceil_div(Py_ssize_t value, Py_ssize_t unit) noexcept nogil:
    return (value + unit - 1) // unit


cdef inline Py_ssize_t round_up(Py_ssize_t value, Py_ssize_t unit) noexcept nogil:
    return ceil_div(value, unit) * unit


cdef inline char* align(void* address) noexcept nogil:
    return <char*>address + (-<size_t>address & (CACHE_LINE - 1))


@cython.internal
cdef class Owner:
    cdef void* latest  # each allocation starts with a pointer to the one before

    cdef void* allocate(self, Py_ssize_t size) except NULL:
        """Uninitialised, and on cache lines of its own so that workers never share one."""
        return self.adopt(<void**>malloc(size + 3 * CACHE_LINE), size)

    cdef void* zeros(self, Py_ssize_t size) except NULL:
        return self.adopt(<void**>calloc(size + 3 * CACHE_LINE, 1), size)

    cdef void* adopt(self, void** block, Py_ssize_t size) except NULL:
        if block == NULL:
            raise MemoryError(f"could not allocate {size:,} bytes of working memory")
        block[0] = self.latest
        self.latest = block
        return align(block + 1)

    def __dealloc__(self):
        cdef void* block
        while self.latest != NULL:
            block = self.latest
            self.latest = (<void**>block)[0]
            free(block)


@cython.final
@cython.internal
cdef class Growing:
    """A buffer whose size is not known until a worker runs."""
    cdef void* data
    cdef Py_ssize_t size

    cdef void* reserve(self, Py_ssize_t size, Fault* fault) noexcept nogil:
        """Room for `size` > 0 bytes, with the contents kept; or NULL and a fault."""
        cdef void* larger
        if size > self.size:
            size = max(size, self.size + self.size // 2)
            larger = realloc(self.data, size)
            if larger == NULL:
                fault[0] = OUT_OF_MEMORY
                return NULL
            self.data = larger
            self.size = size
        return self.data

    def __dealloc__(self):
        free(self.data)
