# k-means' centres: judging candidates for the first ones, and moving them to their clusters' means.
cimport cython
from libc.math cimport NAN, isnan
from libc.string cimport memcpy

from nearwise._kernels.simd cimport VECTOR_BYTES, batch, fma, load, real, reduce_add, splat, vmin

cdef enum:
    POTENTIAL_RUN = 1024  # terms summed in their own type

cdef Formula DRIFT_FORMULA = Formula("square", root=True)


def lower_costs(real[::1] line, const real[::1] costs, const real[::1] weights, double unit):
    """Turn distances from a new centre into the rows' least costs, and return the weighted sum.

    A cost is the squared distance in `unit`s, or the distance itself if that is 0.
    """
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), n = line.shape[0], at = 0, stop
    cdef real factor = <real>(1 / unit if unit else 1), cost
    cdef batch[real] part, lower
    cdef double total = 0
    with nogil:
        while at + lanes <= n:
            part = splat(<real>0)
            stop = min(n, at + POTENTIAL_RUN)
            while at + lanes <= stop:
                lower = load(&line[at]) * splat(factor)
                lower = vmin(lower * lower if unit else lower, load(&costs[at]))
                lower.store(&line[at])
                part = fma(lower, load(&weights[at]), part)
                at += lanes
            total += reduce_add(part)
        for at in range(at, n):
            cost = line[at] * factor
            line[at] = min(cost * cost if unit else cost, costs[at])
            total += line[at] * weights[at]
    return total


def move_centres(
    ClusterSums sums, Rows centres, bint on_sphere, double[::1] drifts, Py_ssize_t threads
):
    """To the means, or their directions. A centre without one stays where it is."""
    cdef Py_ssize_t k = centres.count, cluster
    cdef Mover mover
    cdef list movers = []
    for _ in range(min(threads, k)):
        mover = Mover.__new__(Mover)
        mover.sums = sums
        mover.centres = centres
        mover.on_sphere = on_sphere
        mover.drifts = &drifts[0]
        mover.total = <double*>mover.allocate(sums.sums.shape[3] * sizeof(double))
        mover.mean = mover.allocate(3 * centres.columns * sizeof(double))
        movers.append(mover)
    run_movers(movers, range(k))
    cdef list worn = [cluster for cluster in range(k) if isnan(drifts[cluster])]
    if worn:
        sums.renew(worn, threads)
        run_movers(movers, worn)


cdef int run_movers(list movers, clusters) except -1:
    cdef Schedule schedule = Schedule.__new__(Schedule)
    cdef Py_ssize_t cluster
    for cluster in clusters:
        schedule.add(Task(cluster, cluster + 1, 0, 1, 0), 1, 1)
    return schedule.run(movers, None)


@cython.final
@cython.internal
cdef class Mover(Worker):
    cdef ClusterSums sums
    cdef Rows centres
    cdef bint on_sphere
    cdef double* drifts  # NaN where the sums must be renewed first
    cdef double* total
    cdef void* mean  # then two spare rows

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t cluster = self.task.i0
        if self.sums.sizes[cluster] == 0:
            self.drifts[cluster] = 0
            return True
        self.sums.add_parts(cluster, self.total)
        if self.sums.is_worn(cluster, self.total):
            self.drifts[cluster] = NAN
        elif self.centres.view.itemsize == 4:
            self.drifts[cluster] = move_centre(self, <float*>self.centres.address(cluster))
        else:
            self.drifts[cluster] = move_centre(self, <double*>self.centres.address(cluster))
        return True


cdef double move_centre(Mover mover, real* centre) noexcept nogil:
    cdef Py_ssize_t d = mover.centres.columns, f
    cdef real* mean = <real*>mover.mean
    cdef const double* total = mover.total
    cdef double weight = total[d]
    for f in range(d):
        mean[f] = <real>(total[f] / weight)
    if mover.on_sphere and to_unit(mean, d, mean) == 0:
        return 0
    cdef double drift = dense_distance(DRIFT_FORMULA, mean, 0, centre, d, mean + d)
    memcpy(centre, mean, d * sizeof(real))
    return drift
