# Counting shared bits, a whole vector of rows at a time.
#
# A panel holds one vector for each bit column, with a bit for each row, and then a vector of zeros.
# A query adds up the vectors of its true columns with carry-save adders, five logic operations
# each, into planes: plane p holds bit p of every row's count. Bit v of lane l is row v * lanes + l.
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcpy

from nearwise._kernels.simd cimport LANES32, count_bits, load_words, lowest_bit, words

cdef enum:
    BIT_ROWS = 32 * LANES32  # in a panel
    ADDER_INPUTS = 16
    ADDER_PLANES = 4


cdef inline Py_ssize_t bit_panel_words(Py_ssize_t row_bytes) noexcept nogil:
    return (32 * ceil_div(row_bytes, 4) + 1) * LANES32


cdef inline uint32_t word_at(const char* row, Py_ssize_t at, Py_ssize_t size) noexcept nogil:
    cdef uint32_t word = 0
    cdef Py_ssize_t b
    if at + 4 <= size:
        memcpy(&word, row + at, 4)
    else:
        for b in range(size - at):
            word |= <uint32_t><unsigned char>row[at + b] << 8 * b
    return word


cdef inline int shared_in_word(const char* x, const char* y, size_t at) noexcept nogil:
    cdef uint64_t a, b
    memcpy(&a, x + at, 8)
    memcpy(&b, y + at, 8)
    return count_bits(a & b)


cdef inline Py_ssize_t shared_bits(const char* x, const char* y, Py_ssize_t size) noexcept nogil:
    cdef size_t whole = <size_t>size // 8, at
    cdef Py_ssize_t total = 0
    for at in range(whole // 4):
        total += (shared_in_word(x, y, 32 * at) + shared_in_word(x, y, 32 * at + 8)) + (
            shared_in_word(x, y, 32 * at + 16) + shared_in_word(x, y, 32 * at + 24)
        )
    for at in range(whole - whole % 4, whole):
        total += shared_in_word(x, y, 8 * at)
    for at in range(8 * whole, <size_t>size):
        total += count_bits(<unsigned char>(x[at] & y[at]))
    return total


cdef inline void swap_blocks(words* square, int size, int32_t low_halves) noexcept nogil:
    cdef words moved
    cdef int pair, v
    for pair in range(16):
        v = pair // size * 2 * size + pair % size
        moved = ((square[v] >> size) ^ square[v + size]) & words(low_halves)
        square[v + size] = square[v + size] ^ moved
        square[v] = square[v] ^ (moved << size)


cdef void transpose_bits(words* square) noexcept nogil:
    """In each lane, exchange bit b of vector v with bit v of vector b, for all 32 of each."""
    swap_blocks(square, 16, 0x0000FFFF)
    swap_blocks(square, 8, 0x00FF00FF)
    swap_blocks(square, 4, 0x0F0F0F0F)
    swap_blocks(square, 2, 0x33333333)
    swap_blocks(square, 1, 0x55555555)


cdef void pack_bits(
    const char** rows, Py_ssize_t count, Py_ssize_t size, int32_t* panel
) noexcept nogil:
    """From up to BIT_ROWS rows of `size` bytes. `panel` must be aligned for vectors."""
    cdef Py_ssize_t width = ceil_div(size, 4), w, j
    for w in range(width):
        for j in range(count):
            panel[j] = <int32_t>word_at(rows[j], 4 * w, size)
        for j in range(count, BIT_ROWS):
            panel[j] = 0
        transpose_bits(<words*>panel)
        panel += BIT_ROWS
    words(0).store(panel)


cdef inline Py_ssize_t column_list_length(Py_ssize_t row_bytes) noexcept nogil:
    return round_up(8 * row_bytes, ADDER_INPUTS)


cdef Py_ssize_t list_columns(const char* row, Py_ssize_t size, uint32_t* columns) noexcept nogil:
    """List a row's true columns, padded with the vector of zeros, and return their number."""
    cdef Py_ssize_t width = ceil_div(size, 4), count = 0, w
    cdef uint32_t word
    for w in range(width):
        word = word_at(row, 4 * w, size)
        while word:
            columns[count] = <uint32_t>((32 * w + lowest_bit(word)) * LANES32)
            word &= word - 1
            count += 1
    for w in range(count, round_up(count, ADDER_INPUTS)):
        columns[w] = <uint32_t>(32 * width * LANES32)
    return count


cdef inline words add_bits(words* plane, words a, words b) noexcept nogil:
    """Add two bits into a plane, and return the carry."""
    cdef words odd = a ^ b, carry = (a & b) | (plane[0] & odd)
    plane[0] = plane[0] ^ odd
    return carry


cdef inline words add_four(
    words* low, const int32_t* panel, const uint32_t* columns
) noexcept nogil:
    cdef words a = add_bits(low, load_words(panel + columns[0]), load_words(panel + columns[1]))
    cdef words b = add_bits(low, load_words(panel + columns[2]), load_words(panel + columns[3]))
    return add_bits(low + 1, a, b)


cdef inline words add_eight(
    words* low, const int32_t* panel, const uint32_t* columns
) noexcept nogil:
    cdef words a = add_four(low, panel, columns)
    return add_bits(low + 2, a, add_four(low, panel, columns + 4))


cdef inline int count_shared(
    const int32_t* panel, const uint32_t* columns, Py_ssize_t count, words* planes
) noexcept nogil:
    """Returns the number of planes filled, which is enough for `count`."""
    cdef words low[ADDER_PLANES]
    cdef words carry, plane
    cdef int used = ADDER_PLANES, p
    cdef Py_ssize_t turn
    for p in range(ADDER_PLANES):
        low[p] = words(0)
    for turn in range(1, ceil_div(count, ADDER_INPUTS) + 1):
        carry = add_eight(low, panel, columns)
        carry = add_bits(low + 3, carry, add_eight(low, panel, columns + 8))
        columns += ADDER_INPUTS
        for p in range(ADDER_PLANES, used):
            plane = planes[p]
            planes[p] = plane ^ carry
            carry = plane & carry
        if turn & (turn - 1) == 0:
            planes[used] = carry
            used += 1
    for p in range(ADDER_PLANES):
        planes[p] = low[p]
    return used


cdef inline words at_least(const words* planes, int used, Py_ssize_t least) noexcept nogil:
    """The rows whose count reaches `least`, which must fit in the planes."""
    cdef words reached = words(-1), plane, optional
    cdef int p
    for p in range(used):
        plane = planes[p]
        optional = words(<int32_t>(least >> p & 1) - 1)
        reached = (reached & plane) | ((reached | plane) & optional)
    return reached


cdef inline bint any_row(words rows) noexcept nogil:
    return (rows != words(0)).mask() != 0


cdef inline Py_ssize_t list_hits(
    words hits, Py_ssize_t start, Py_ssize_t stop, int32_t* rows
) noexcept nogil:
    """List the set rows from `start` to `stop`, and return their number."""
    cdef int32_t lanes[LANES32]
    cdef uint64_t occupied = (hits != words(0)).mask()
    cdef Py_ssize_t lane, count = 0
    cdef uint32_t bits
    hits.store(lanes)
    while occupied:
        lane = lowest_bit(occupied)
        occupied &= occupied - 1
        bits = <uint32_t>lanes[lane]
        while bits:
            rows[count] = lowest_bit(bits) * LANES32 + lane
            count += start <= rows[count] < stop
            bits &= bits - 1
    return count
