# Register tiles of 8-bit codes: up to SCREEN_QUERIES queries by one panel of SCREEN_ROWS rows.
#
# A panel is two vectors for each word of code. For products, each chunk of words starts with two
# more that cancel the queries' offset. For differences, it is two half panels, which are each a
# vector of even rows and a vector of odd rows for every two words.
from libc.stdint cimport int32_t, int64_t

from nearwise._kernels.simd cimport (
    LANES32, add_distances, add_products, broadcast_long, distance_sums, load_words, product_sums,
    words
)

ctypedef struct One:
    char tag
ctypedef struct Four:
    char tag

ctypedef fused Height:  # queries in a register tile
    One
    Four

ctypedef fused Coding:
    Product
    Absolute

cdef enum:
    SCREEN_QUERIES = 4
    SCREEN_VECTORS = 8
    SCREEN_ROWS = 2 * LANES32
    SCREEN_TILE = SCREEN_QUERIES * SCREEN_ROWS


cdef inline void add_query(
    Coding* coding, words* totals, const int32_t* code, words y0, words y1
) noexcept nogil:
    cdef words x
    if Coding is Product:
        x = words(code[0])
        totals[0] = add_products(totals[0], x, y0)
        totals[1] = add_products(totals[1], x, y1)
    else:
        x = broadcast_long((<const int64_t*>code)[0])
        totals[0] = add_distances(totals[0], x, y0)
        totals[1] = add_distances(totals[1], x, y1)


cdef inline void add_vectors(
    Coding* coding, Height* height, words* totals, const int32_t** codes, Py_ssize_t g,
    const int32_t* panel
) noexcept nogil:
    cdef words y0 = load_words(panel), y1 = load_words(panel + LANES32)
    add_query(coding, totals, codes[0] + g, y0, y1)
    if Height is Four:
        add_query(coding, totals + 2, codes[1] + g, y0, y1)
        add_query(coding, totals + 4, codes[2] + g, y0, y1)
        add_query(coding, totals + 6, codes[3] + g, y0, y1)


cdef inline void sum_products(
    Height* height, const int32_t** codes, const int32_t* panel, Py_ssize_t width, words* sums
) noexcept nogil:
    """sums[2 * q + v] = the exact dot products of query q's code with the panel's vector v."""
    cdef Py_ssize_t queries = 1, g = 0, stop, v
    cdef words totals[SCREEN_VECTORS]
    if Height is Four:
        queries = SCREEN_QUERIES
    while True:
        stop = min(width, g + CHUNK_WORDS)
        for v in range(2 * queries):
            totals[v] = load_words(panel + v % 2 * LANES32)
        panel += SCREEN_ROWS
        while True:  # two words a turn: the width is even
            add_vectors(<Product*>NULL, height, totals, codes, g, panel)
            add_vectors(<Product*>NULL, height, totals, codes, g + 1, panel + SCREEN_ROWS)
            panel += 2 * SCREEN_ROWS
            g += 2
            if g == stop:
                break
        if g <= CHUNK_WORDS:
            for v in range(2 * queries):
                sums[v] = product_sums(totals[v])
        else:
            for v in range(2 * queries):
                sums[v] = sums[v] + product_sums(totals[v])
        if g == width:
            return


cdef inline void sum_differences(
    Height* height, const int32_t** codes, const int32_t* panel, Py_ssize_t width, words* sums
) noexcept nogil:
    """As `sum_products`, for the cityblock distances between codes."""
    cdef Py_ssize_t queries = 1, v, g, q
    cdef words totals[SCREEN_VECTORS]
    if Height is Four:
        queries = SCREEN_QUERIES
    for v in range(2):
        for q in range(2 * queries):
            totals[q] = words(0)
        for g in range(width // 2):
            add_vectors(<Absolute*>NULL, height, totals, codes, 2 * g, panel)
            panel += SCREEN_ROWS
        for q in range(queries):
            sums[2 * q + v] = distance_sums(totals[2 * q], totals[2 * q + 1])
