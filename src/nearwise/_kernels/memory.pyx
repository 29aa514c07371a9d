# Scratch memory that lives as long as the object that asked for it.
cimport cython
from libc.stdlib cimport free, malloc

cdef enum:
    CACHE_LINE = 64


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
        cdef void** block = <void**>malloc(size + 3 * CACHE_LINE)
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
