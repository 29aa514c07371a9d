# The filter that skips whole boxes of a tree.
cimport cython
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, uint64_t

from nearwise._kernels.simd cimport (
    LANES32, VECTOR_BYTES, batch, load, lowest_bit, real, splat, vmax
)

ctypedef fused Gap:  # the steps that grow with each column's gap
    Square
    Absolute
    Largest

cdef enum:
    # Up to this k, rows first compete by their totals, and only the winners get exact distances.
    HEAT_LIMIT = 32
    HEAT_ENTRIES = 1024  # a power of two


cdef union Entry:
    # A total whose lowest bits are replaced by its number in the heat, so that it sorts as one.
    double key
    uint64_t bits


@cython.final
cdef class Boxes(Filter):
    cdef readonly Tree tree

    def __init__(self, Tree tree):
        self.tree = tree

    cdef bint splits_data(self) noexcept:
        return False

    cdef Searcher searcher(self, Search search, Py_ssize_t slots):
        cdef BoxSearcher searcher = BoxSearcher.__new__(BoxSearcher)
        searcher.tree = self.tree
        searcher.pairs = search.measure.pairs(searcher)
        searcher.row = searcher.zeros(4 * self.tree.columns * sizeof(double))
        # Otherwise a row can be farther than its total says, so it must not set the bound.
        if search.results.k <= HEAT_LIMIT and search.measure.formula.is_plain:
            searcher.heat_size = search.results.k
        cdef Precision precision = search.measure.precision
        searcher.slack = (search.measure.loosen(1) + self.tree.columns * precision.epsilon) ** 4
        searcher.smallest = 4 * precision.smallest
        searcher.largest = precision.largest / 2
        return searcher


@cython.final
@cython.internal
cdef class BoxSearcher(QuerySearcher):
    cdef Tree tree
    cdef void* row  # the query, a data row, the query's image and zeros
    cdef double blur  # of that image
    cdef double bound  # on the total of the steps
    cdef Py_ssize_t heat_size  # k, or 0 without a heat
    cdef Py_ssize_t entered
    cdef double leaders[HEAT_LIMIT]  # the keys of the best entries, rising
    cdef double keys[HEAT_ENTRIES]
    cdef int32_t places[HEAT_ENTRIES]
    cdef double slack, smallest, largest

    cdef void answer(self) noexcept nogil:
        self.open_heat()
        if self.tree.single:
            search_tree(self, <float*>self.row)
        else:
            search_tree(self, <double*>self.row)

    cdef inline void tighten(self) noexcept nogil:
        cdef double bound = self.pairs.measure.loosen(self.limit(self.slot))
        if self.pairs.formula.unit_rows:
            bound = (
                sqrt(2 * max(bound, 0.0)) + UNIT_ROW_SLACK * self.pairs.measure.precision.epsilon
            )
        elif self.pairs.formula.step == SQUARE and not self.pairs.formula.root:
            bound += self.blur * (2 * sqrt(max(bound, 0.0)) + self.blur) if self.blur else 0
        else:
            bound += self.blur
        if self.pairs.formula.root or self.pairs.formula.unit_rows:
            bound = bound * bound + self.pairs.measure.precision.smallest
        # Boxes keep one running sum, whose error grows with the columns.
        bound *= 1 + self.tree.columns * self.pairs.measure.precision.epsilon
        self.bound = min(self.bound, bound)

    cdef inline void open_heat(self) noexcept nogil:
        cdef Py_ssize_t rank
        self.entered = 0
        for rank in range(self.heat_size):
            self.leaders[rank] = INFINITY

    cdef inline void enter(self, double total, Py_ssize_t place) noexcept nogil:
        """Insert among the leaders without a branch, and bound by the k-th."""
        cdef Entry entry
        cdef Py_ssize_t rank
        cdef double other
        entry.key = min(total, self.largest)
        entry.bits = entry.bits & ~<uint64_t>(HEAT_ENTRIES - 1) | self.entered
        self.keys[self.entered] = entry.key
        self.places[self.entered] = <int32_t>place
        self.entered += 1
        total = entry.key
        for rank in range(self.heat_size):
            other = self.leaders[rank]
            self.leaders[rank] = min(other, total)
            total = max(other, total)
        total = self.leaders[self.heat_size - 1] * self.slack + self.smallest
        self.bound = min(self.bound, total if total < self.largest else INFINITY)


cdef void close_heat(BoxSearcher searcher, real* row) noexcept nogil:
    """Refine the leaders in order, then any entry that rounding may put level with them."""
    cdef Entry entry
    cdef Py_ssize_t at
    cdef double bound = searcher.bound * searcher.slack + searcher.smallest  # keys are blurred
    entry.key = INFINITY
    for at in range(min(searcher.heat_size, searcher.entered)):
        entry.key = searcher.leaders[at]
        refine_place(searcher, searcher.places[entry.bits & (HEAT_ENTRIES - 1)], row)
    for at in range(searcher.entered):
        if <int>(entry.key < searcher.keys[at]) & <int>(searcher.keys[at] <= bound):
            refine_place(searcher, searcher.places[at], row)


cdef inline void search_tree(BoxSearcher searcher, real* buffer) noexcept nogil:
    cdef Py_ssize_t d = searcher.tree.columns
    cdef const real* x = read_row(
        searcher.queries, searcher.collector.start + searcher.slot, buffer
    )
    cdef Node* root = searcher.tree.roots[searcher.task.group]
    cdef StepName name = searcher.pairs.formula.step
    if not all_finite(x, d):
        searcher.fault = BAD_VALUE
        return
    if searcher.pairs.formula.linear is not None:
        searcher.blur = mapping_error(searcher.pairs.formula.linear, x, d)
    searcher.bound = INFINITY
    searcher.tighten()
    x = box_image(searcher.pairs.formula, x, d, buffer + 2 * d)
    if name == SQUARE or searcher.pairs.formula.unit_rows:
        visit(<Square*>NULL, searcher, root, x)
    elif name == ABSOLUTE:
        visit(<Absolute*>NULL, searcher, root, x)
    else:
        visit(<Largest*>NULL, searcher, root, x)
    close_heat(searcher, buffer + d)


cdef void visit(Gap* tag, BoxSearcher searcher, Node* node, const real* x) noexcept nogil:
    """Search the children that are within the bound, nearest first."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), v, f, child, other
    cdef const real* corners
    cdef real totals[FANOUT]
    cdef batch[real] zero = splat(<real>0), total, gap
    cdef uint64_t waiting = (1 << node.count) - 1, near, rest
    for v in range(FANOUT // lanes):
        total = zero
        corners = <const real*>(node + 1) + v * lanes
        for f in range(searcher.tree.columns):
            gap = vmax(load(corners) - splat(x[f]), splat(x[f]) - load(corners + FANOUT))
            total = step(tag, total, vmax(gap, zero), zero)
            corners += 2 * FANOUT
        total.store(&totals[v * lanes])
    while True:
        near = 0
        for v in range(FANOUT // lanes):
            near |= (load(&totals[v * lanes]) <= splat(<real>searcher.bound)).mask() << v * lanes
        waiting &= near
        if waiting == 0:
            return
        child = lowest_bit(waiting)
        rest = waiting & (waiting - 1)
        while rest:
            other = lowest_bit(rest)
            child = other if totals[other] < totals[child] else child
            rest &= rest - 1
        waiting ^= <uint64_t>1 << child
        if node.children[child] != NULL:
            visit(tag, searcher, node.children[child], x)
        elif node.points >> child & 1 and not transforms(searcher.pairs.formula):
            visit_duplicates(searcher, node.starts[child], node.stops[child])
        else:
            visit_leaf(tag, searcher, node.starts[child], node.stops[child], x)


cdef void visit_duplicates(BoxSearcher searcher, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Equal rows in rising order: once one is turned down, so are all after it."""
    cdef Py_ssize_t place, position
    for place in range(start, stop):
        position = searcher.tree.places[place]
        if searcher.admits(
            searcher.slot, position
        ) and not searcher.refine(searcher.slot, position):
            break
    searcher.tighten()


cdef inline void visit_leaf(
    Gap* tag, BoxSearcher searcher, Py_ssize_t start, Py_ssize_t stop, const real* x
) noexcept nogil:
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), stride = searcher.tree.stride
    cdef Py_ssize_t slot = searcher.slot, f, v, lane, position
    cdef const real* column
    cdef batch[real] totals[4]
    cdef real values[4 * LANES32]
    cdef uint64_t hits
    while start < stop:
        column = <const real*>searcher.tree.values + start
        for v in range(4):
            totals[v] = splat(<real>0)
        for f in range(searcher.tree.columns):
            for v in range(4):
                totals[v] = step(tag, totals[v], splat(x[f]), load(column + v * lanes))
            column += stride
        hits = 0
        for v in range(4):
            hits |= (totals[v] <= splat(<real>searcher.bound)).mask() << v * lanes
            totals[v].store(&values[v * lanes])
        if 4 * lanes < 64 or stop - start < 64:  # a shift by all 64 bits is undefined
            hits &= (<uint64_t>1 << min(stop - start, 4 * lanes)) - 1
        while hits:
            lane = lowest_bit(hits)
            hits &= hits - 1
            position = searcher.tree.places[start + lane]
            if not (values[lane] <= <real>searcher.bound and searcher.admits(slot, position)):
                continue
            if searcher.heat_size and searcher.entered < HEAT_ENTRIES:
                searcher.enter(values[lane], start + lane)
            elif refine_place(searcher, start + lane, <real*>searcher.row + searcher.tree.columns):
                searcher.tighten()
        start += 4 * lanes


cdef inline bint refine_place(BoxSearcher searcher, Py_ssize_t place, real* row) noexcept nogil:
    """Refine from the tree's copy of a row where that is exact: the original is a cache miss."""
    cdef Py_ssize_t position = searcher.tree.places[place], slot = searcher.slot, f
    if not searcher.pairs.formula.is_plain:
        return searcher.refine(slot, position)
    for f in range(searcher.tree.columns):
        row[f] = (<const real*>searcher.tree.values)[f * searcher.tree.stride + place]
    cdef double key = distance_to_row(
        <DensePairs>searcher.pairs, searcher.collector.start + slot, row
    )
    return searcher.offer(slot, position, key)
