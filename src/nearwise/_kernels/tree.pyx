# A tree of bounding boxes over rows with few columns.
#
# Rows are copied column by column and reordered so that each box holds a range of them. A node
# keeps its children's boxes side by side, so one vector operation measures them all.
cimport cython
from libc.math cimport INFINITY, nextafter, nextafterf
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport calloc, free
from libcpp.algorithm cimport sort
from libcpp.vector cimport vector

from nearwise._kernels.simd cimport (
    LANES32, VECTOR_BYTES, batch, load, real, reduce_max, reduce_min, splat, vmax, vmin
)

import numpy as np

cdef enum:
    FANOUT = 8 + (LANES32 >> 4) * 8  # 8, or a whole vector where that is more
    SUBTREE_ROWS = 1 << 15  # a task builds all of a subtree this small
    COPY_ROWS = 1 << 13
    SWAP_BATCH = 128
    PIVOT_SAMPLE = 31
    OVERREAD = 64  # values that a leaf's last vectors may read past its end


cdef struct Node:
    # Followed in memory by corners[column][low or high][child], of the tree's float type.
    Node* children[FANOUT]  # NULL for leaves
    int32_t starts[FANOUT]
    int32_t stops[FANOUT]
    int32_t count
    int32_t points  # a bit for each child whose box is a single point


cdef struct Branch:
    Node** place
    Py_ssize_t start, stop


cdef void free_subtree(Node* node) noexcept nogil:
    cdef Py_ssize_t child
    if node != NULL:
        for child in range(node.count):
            free_subtree(node.children[child])
        free(node)


@cython.final
cdef class Tree:
    """One tree over each of the ranges between `edges`, or over all rows if that is None."""
    cdef Py_ssize_t columns, stride, leaf_rows
    cdef bint single
    cdef void* values  # values[column * stride + place]
    cdef int32_t* places  # the position of the row at each place
    cdef vector[Node*] roots
    cdef vector[Branch] branches  # what the current round of building must grow
    cdef readonly object positions
    cdef object storage

    def __init__(self, Rows rows, Formula formula, bint single, edges, Py_ssize_t leaf_rows,
                 Py_ssize_t threads):
        cdef const int64_t[::1] ends = np.array([0, rows.count]) if edges is None else edges
        self.columns = rows.columns
        self.stride = round_up(rows.count, OVERREAD) + OVERREAD + 16  # not a power of two
        self.leaf_rows = leaf_rows
        self.single = single
        cdef uint8_t[::1] storage = np.zeros(self.columns * self.stride * (4 if single else 8), "B")
        self.storage = storage
        self.values = &storage[0]
        self.positions = np.empty(rows.count, np.int32)
        cdef int32_t[::1] positions = self.positions
        self.places = &positions[0]

        cdef Schedule schedule = Schedule.__new__(Schedule)
        cdef Copier copier
        cdef list copiers = []
        schedule.add_range(rows.count, COPY_ROWS)
        for _ in range(schedule.crew(threads)):
            copier = Copier.__new__(Copier)
            copier.tree = self
            copier.rows = rows
            copier.formula = formula
            copier.row = copier.zeros(3 * rows.columns * sizeof(double))
            copiers.append(copier)
        schedule.run(copiers, None)

        cdef Py_ssize_t group
        self.roots.resize(ends.shape[0] - 1)
        for group in range(ends.shape[0] - 1):
            self.branches.push_back(Branch(&self.roots[group], ends[group], ends[group + 1]))
        while not self.branches.empty():
            self.grow_branches(threads)

    def __dealloc__(self):
        for root in self.roots:
            free_subtree(root)

    cdef int grow_branches(self, Py_ssize_t threads) except -1:
        cdef Schedule schedule = Schedule.__new__(Schedule)
        cdef Grower grower
        cdef list growers = []
        schedule.add_range(self.branches.size(), 1)
        for _ in range(schedule.crew(threads)):
            grower = Grower.__new__(Grower)
            grower.tree = self
            growers.append(grower)
        schedule.run(growers, None)
        cdef vector[Branch] later
        cdef Node* node
        cdef Py_ssize_t child
        for branch in self.branches:
            node = branch.place[0]
            for child in range(node.count):
                if node.children[child] == NULL and self.can_split(node, child):
                    later.push_back(
                        Branch(&node.children[child], node.starts[child], node.stops[child])
                    )
        self.branches.swap(later)
        return 0

    cdef inline bint can_split(self, Node* node, Py_ssize_t child) noexcept nogil:
        return (
            node.stops[child] - node.starts[child] > self.leaf_rows
            and not node.points >> child & 1
        )


@cython.final
@cython.internal
cdef class Copier(Worker):
    cdef Tree tree
    cdef Rows rows
    cdef Formula formula
    cdef void* row

    cdef bint advance(self) noexcept nogil:
        if self.tree.single:
            copy_columns(self, <float*>self.tree.values, <float*>self.row)
        else:
            copy_columns(self, <double*>self.tree.values, <double*>self.row)
        return True


cdef inline bint transforms(Formula formula) noexcept nogil:
    return formula.unit_rows or formula.linear is not None


cdef const real* box_image(
    Formula formula, const real* row, Py_ssize_t d, real* buffer
) noexcept nogil:
    """A row where the boxes have it. `buffer` has room for one, and then a row of zeros."""
    cdef real largest = <real>(FLOAT32.largest if sizeof(real) == 4 else FLOAT64.largest)
    cdef Py_ssize_t f
    if formula.unit_rows:
        to_unit(row, d, buffer)
    elif formula.linear is None:
        return row
    else:
        map_difference(formula.linear, row, buffer + d, d, buffer)
        for f in range(d):  # clipping only brings rows closer
            buffer[f] = max(min(buffer[f], largest), -largest)
    return buffer


cdef void copy_columns(Copier copier, real* values, real* buffer) noexcept nogil:
    cdef Py_ssize_t d = copier.tree.columns, stride = copier.tree.stride, j, f
    cdef Py_ssize_t start = copier.task.i0, stop = copier.task.i1
    cdef const real* row
    for j in range(start, stop):
        row = read_row(copier.rows, j, buffer)
        if transforms(copier.formula):
            if not all_finite(row, d):
                copier.fault = BAD_VALUE
            row = box_image(copier.formula, row, d, buffer + d)
        for f in range(d):
            values[f * stride + j] = row[f]
        copier.tree.places[j] = <int32_t>j
    for f in range(d):
        if not all_finite(values + f * stride + start, stop - start):
            copier.fault = BAD_VALUE


@cython.final
@cython.internal
cdef class Grower(Worker):
    cdef Tree tree

    cdef bint advance(self) noexcept nogil:
        if self.tree.single:
            grow(self, self.tree.branches[self.task.i0], <float*>self.tree.values)
        else:
            grow(self, self.tree.branches[self.task.i0], <double*>self.tree.values)
        return True


cdef void grow(Grower grower, Branch branch, real* values) noexcept nogil:
    """Make a node by splitting its largest child until it is full."""
    cdef Node* node = <Node*>calloc(
        1, sizeof(Node) + grower.tree.columns * 2 * FANOUT * sizeof(real)
    )
    cdef Py_ssize_t child, largest, size, most
    if node == NULL:
        grower.fault = OUT_OF_MEMORY
        return
    branch.place[0] = node
    node.count = 1
    set_child(grower.tree, node, 0, branch.start, branch.stop, values)
    while node.count < FANOUT:
        most = 0
        for child in range(node.count):
            size = node.stops[child] - node.starts[child]
            if size > most and grower.tree.can_split(node, child):
                most = size
                largest = child
        if most == 0:
            break
        split_child(grower.tree, node, largest, values)
    for child in range(node.count):
        if node.points >> child & 1:  # in order, so that a search can stop at its first loser
            sort(grower.tree.places + node.starts[child], grower.tree.places + node.stops[child])
        elif branch.stop - branch.start <= SUBTREE_ROWS and grower.tree.can_split(node, child):
            grow(
                grower, Branch(&node.children[child], node.starts[child], node.stops[child]), values
            )


cdef void set_child(
    Tree tree, Node* node, Py_ssize_t child, Py_ssize_t start, Py_ssize_t stop, const real* values
) noexcept nogil:
    """Give a child its range and the tight box around it."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), f, j
    cdef real* corners = <real*>(node + 1) + child
    cdef const real* column
    cdef batch[real] low, high, other_low, other_high
    cdef bint point = True
    for f in range(tree.columns):
        column = values + f * tree.stride
        if stop - start < 2 * lanes:
            low = high = splat(column[start])
            for j in range(start + 1, stop):
                low = vmin(low, splat(column[j]))
                high = vmax(high, splat(column[j]))
        else:
            low = high = load(column + start)
            other_low = other_high = load(column + stop - lanes)
            for j in range(1, (stop - start) // lanes // 2 + 1):  # from both ends to the middle
                low = vmin(low, load(column + start + j * lanes))
                high = vmax(high, load(column + start + j * lanes))
                other_low = vmin(other_low, load(column + stop - (j + 1) * lanes))
                other_high = vmax(other_high, load(column + stop - (j + 1) * lanes))
            low = vmin(low, other_low)
            high = vmax(high, other_high)
        corners[2 * f * FANOUT] = reduce_min(low)
        corners[(2 * f + 1) * FANOUT] = reduce_max(high)
        point &= corners[2 * f * FANOUT] == corners[(2 * f + 1) * FANOUT]
    node.starts[child] = <int32_t>start
    node.stops[child] = <int32_t>stop
    node.points |= <int>point << child


cdef void split_child(Tree tree, Node* node, Py_ssize_t child, real* values) noexcept nogil:
    """Cut a child across its widest side, into two that are not empty."""
    cdef const real* corners = <real*>(node + 1) + child
    cdef Py_ssize_t start = node.starts[child], stop = node.stops[child], widest = 0, f
    cdef real width, most = 0
    for f in range(tree.columns):
        width = corners[(2 * f + 1) * FANOUT] - corners[2 * f * FANOUT]
        if width > most:
            most = width
            widest = f
    cdef const real* column = values + widest * tree.stride
    cdef real pivot = choose_pivot(
        column + start, stop - start, corners[2 * widest * FANOUT],
        corners[(2 * widest + 1) * FANOUT]
    )
    cdef Py_ssize_t middle = partition(tree, values, column, start, stop, pivot)
    set_child(tree, node, child, start, middle, values)
    set_child(tree, node, node.count, middle, stop, values)
    node.count += 1


cdef real choose_pivot(const real* column, Py_ssize_t count, real low, real high) noexcept nogil:
    """The midpoint, for square boxes, but near enough to the median to keep the tree shallow."""
    cdef real sample[PIVOT_SAMPLE]
    cdef real pivot = low / 2 + high / 2
    cdef Py_ssize_t size = <Py_ssize_t>PIVOT_SAMPLE if count > 4096 else 7, s
    if count > 256:
        for s in range(size):
            sample[s] = column[(2 * s + 1) * count // (2 * size)]
        sort(&sample[0], &sample[0] + size)
        pivot = min(max(pivot, sample[size // 3]), sample[size - 1 - size // 3])
    if pivot > low:
        return pivot
    if real is float:
        pivot = nextafterf(low, INFINITY)
    else:
        pivot = nextafter(low, INFINITY)
    return pivot if pivot > low else high  # where subnormal numbers count as zero


cdef Py_ssize_t partition(
    Tree tree, real* values, const real* column, Py_ssize_t start, Py_ssize_t stop, real pivot
) noexcept nogil:
    """Move the rows below `pivot` to the front, and return where the others start."""
    cdef int32_t lefts[SWAP_BATCH]
    cdef int32_t rights[SWAP_BATCH]
    cdef Py_ssize_t middle = start, left = start, right, count, paired, f
    for right in range(start, stop):
        middle += column[right] < pivot
    right = middle
    while left < middle:  # listing the misplaced rows first avoids unpredictable branches
        count = 0
        while left < middle and count < SWAP_BATCH:
            lefts[count] = <int32_t>left
            count += not column[left] < pivot
            left += 1
        paired = 0
        while paired < count:
            rights[paired] = <int32_t>right
            paired += column[right] < pivot
            right += 1
        for f in range(tree.columns):
            swap_all(values + f * tree.stride, lefts, rights, count)
        swap_all(tree.places, lefts, rights, count)
    return middle


cdef inline void swap_all(
    stored* values, const int32_t* lefts, const int32_t* rights, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t s
    for s in range(count):
        values[lefts[s]], values[rights[s]] = values[rights[s]], values[lefts[s]]
