# The distance of two strings, from RapidFuzz's scorers through their C interface.
cimport cython
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY, NAN
from libc.stdint cimport SIZE_MAX, int64_t, uint32_t


cdef extern from "rapidfuzz.h" nogil:
    enum RF_StringType:
        RF_UINT32

    ctypedef struct RF_String:
        void (*release_context)(void*) noexcept nogil
        RF_StringType kind
        void* data
        int64_t length
        void* context

    ctypedef struct RF_Kwargs:
        void (*release_context)(void*) noexcept nogil
        void* context

    ctypedef struct RF_Error:
        void (*release_context)(void*) noexcept nogil
        void* context

    ctypedef struct RF_InitHints:
        double most_share "score_cutoff.f64"
        size_t most_edits "score_cutoff.sizet"
        int64_t longest_other

    ctypedef struct RF_ScorerFunc:
        void (*release_context)(void*) noexcept nogil
        void* context
        bint share "call.f64"(
            const RF_ScorerFunc*, const RF_String*, int64_t, double, double, double*, RF_Error*
        ) noexcept nogil
        bint count "call.sizet"(
            const RF_ScorerFunc*, const RF_String*, int64_t, size_t, size_t, size_t*, RF_Error*
        ) noexcept nogil

    ctypedef struct RF_Scorer:
        bint share "uncached_scorer_func.f64"(
            const RF_String*, const RF_String*, const RF_Kwargs*, double, double, double*, RF_Error*
        ) noexcept nogil
        bint count "uncached_scorer_func.sizet"(
            const RF_String*, const RF_String*, const RF_Kwargs*, size_t, size_t, size_t*, RF_Error*
        ) noexcept nogil
        uint32_t version
        bint kwargs_init(RF_Kwargs*, PyObject*)
        bint scorer_func_init(
            RF_ScorerFunc*, const RF_Kwargs*, int64_t, const RF_String*, const RF_InitHints*,
            RF_Error*
        ) noexcept nogil

    const uint32_t SCORER_STRUCT_VERSION


cdef enum Edits:
    SUBSTITUTING  # Levenshtein's
    TRANSPOSING
    INDEL
    JARO
    WINKLER

EDITS = {
    "levenshtein": SUBSTITUTING, "osa": TRANSPOSING, "damerau_levenshtein": TRANSPOSING,
    "indel": INDEL, "jaro": JARO, "jaro_winkler": WINKLER,
}

cdef double JARO_SLACK = 1e-9  # far above its rounding


@cython.final
cdef class Scorer:
    """`function` is RapidFuzz's `distance` for the metric of this name."""
    cdef const RF_Scorer* scorer
    cdef RF_Kwargs options
    cdef RF_InitHints hints  # which promise nothing
    cdef Edits edits
    cdef bint normalize
    cdef object function

    def __init__(self, name, function, bint normalize):
        self.function = function
        self.edits = EDITS[name]
        self.normalize = normalize
        self.scorer = <const RF_Scorer*>PyCapsule_GetPointer(function._RF_Scorer, NULL)
        if self.scorer.version != SCORER_STRUCT_VERSION:
            raise ImportError(
                f"nearwise was built for version {SCORER_STRUCT_VERSION} of RapidFuzz's C "
                f"interface, but the installed one has {self.scorer.version}. Install the "
                "RapidFuzz that nearwise requires, which `pip check` names."
            )
        self.hints.longest_other = -1
        if self.is_jaro():
            self.hints.most_share = 1
        else:
            self.hints.most_edits = SIZE_MAX
        defaults = {}
        if self.scorer.kwargs_init != NULL:
            if not self.scorer.kwargs_init(&self.options, <PyObject*>defaults):
                raise MemoryError

    def __dealloc__(self):
        if self.options.release_context != NULL:
            self.options.release_context(self.options.context)

    cdef inline bint is_jaro(self) noexcept nogil:
        return self.edits == JARO or self.edits == WINKLER

    cdef inline double unit(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        """What the edits between strings of these lengths are divided by."""
        if not self.normalize:
            return 1
        return max(1, a + b if self.edits == INDEL else max(a, b))

    cdef inline Py_ssize_t most_edits(
        self, double limit, Py_ssize_t a, Py_ssize_t b
    ) noexcept nogil:
        return <Py_ssize_t>min(limit * self.unit(a, b) + 1e-6, <double>(a + b))


cdef const uint32_t* letters_of(Rows rows) except? NULL:
    cdef const uint32_t[::1] letters = rows.entries.letters
    return &letters[0]


cdef inline RF_String string_at(
    Rows rows, const uint32_t* letters, Py_ssize_t position
) noexcept nogil:
    cdef const int64_t* span = <const int64_t*>rows.address(position)
    return RF_String(NULL, RF_UINT32, <void*>(letters + span[0]), span[1] - span[0], NULL)


@cython.final
@cython.internal
cdef class StringPairs(Pairs):
    cdef Scorer scorer
    cdef const uint32_t* query_letters
    cdef const uint32_t* data_letters
    cdef Py_ssize_t query  # the latest
    cdef bint is_prepared  # which pays only from its second pair on
    cdef RF_ScorerFunc prepared

    def __dealloc__(self):
        self.forget_query()

    cdef inline void forget_query(self) noexcept nogil:
        if self.is_prepared and self.prepared.release_context != NULL:
            self.prepared.release_context(self.prepared.context)
        self.is_prepared = False

    cdef double distance(self, Py_ssize_t query, Py_ssize_t position) noexcept nogil:
        return self.distance_within(query, position, INFINITY)

    cdef double distance_within(
        self, Py_ssize_t query, Py_ssize_t position, double limit
    ) noexcept nogil:
        cdef RF_String x = string_at(self.measure.queries, self.query_letters, query)
        cdef RF_String y = string_at(self.measure.data, self.data_letters, position)
        cdef const RF_Scorer* scorer = self.scorer.scorer
        cdef RF_Kwargs* options = &self.scorer.options
        cdef RF_InitHints* hints = &self.scorer.hints
        cdef RF_Error error
        cdef double share, most_share = min(limit + JARO_SLACK, 1.0)
        cdef size_t edits, most = self.scorer.most_edits(limit, x.length, y.length)
        cdef bint scored
        if query != self.query:
            self.forget_query()
            self.query = query
        elif not self.is_prepared:
            if not scorer.scorer_func_init(&self.prepared, options, 1, &x, hints, &error):
                return self.fail(&error)
            self.is_prepared = True
        if self.scorer.is_jaro():
            if self.is_prepared:
                scored = self.prepared.share(&self.prepared, &y, 1, most_share, 1, &share, &error)
            else:
                scored = scorer.share(&x, &y, options, most_share, 1, &share, &error)
            return share if scored else self.fail(&error)
        if self.is_prepared:
            scored = self.prepared.count(&self.prepared, &y, 1, most, most, &edits, &error)
        else:
            scored = scorer.count(&x, &y, options, most, most, &edits, &error)
        return edits / self.scorer.unit(x.length, y.length) if scored else self.fail(&error)

    cdef double fail(self, RF_Error* error) noexcept nogil:
        """These scorers fail only to allocate."""
        if error.release_context != NULL:
            error.release_context(error.context)
        self.fault[0] = OUT_OF_MEMORY
        return NAN
