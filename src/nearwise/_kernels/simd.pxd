# Vectors as wide as the instruction set that the module is compiled for.
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

ctypedef fused real:
    float
    double


cdef extern from "primitives.h" namespace "xsimd" nogil:
    cdef cppclass batch_bool[T]:
        batch_bool operator&(batch_bool)
        batch_bool operator|(batch_bool)
        uint64_t mask()

    cdef cppclass batch[T]:
        batch()
        batch(T)
        batch operator+(batch)
        batch operator-(batch)
        batch operator*(batch)
        batch operator/(batch)
        batch operator&(batch)
        batch operator|(batch)
        batch operator^(batch)
        batch operator<<(int)
        batch operator>>(int)
        batch_bool[T] operator==(batch)
        batch_bool[T] operator!=(batch)
        batch_bool[T] operator<(batch)
        batch_bool[T] operator<=(batch)
        void store "store_unaligned"(T*)
        T get(size_t)

    batch[T] vabs "xsimd::abs"[T](batch[T])
    batch[T] vsqrt "xsimd::sqrt"[T](batch[T])
    batch[T] vlog "xsimd::log"[T](batch[T])
    batch[T] vlog1p "xsimd::log1p"[T](batch[T])
    batch[T] and_not "xsimd::bitwise_andnot"[T](batch[T], batch[T])  # a & ~b
    batch[T] vasin "xsimd::asin"[T](batch[T])
    batch[T] fma[T](batch[T], batch[T], batch[T])  # a * b + c
    batch[T] fnma[T](batch[T], batch[T], batch[T])  # c - a * b
    batch[T] select[T](batch_bool[T], batch[T], batch[T])
    batch[T] zip_lo[T](batch[T], batch[T])
    batch[T] zip_hi[T](batch[T], batch[T])
    T reduce_add[T](batch[T])
    T reduce_min[T](batch[T])
    T reduce_max[T](batch[T])
    batch[float] to_float(batch[int32_t])
    batch[int32_t] nearbyint_as_int(batch[float])

    batch[float] load_floats "xsimd::batch<float>::load_unaligned"(const float*)
    batch[double] load_doubles "xsimd::batch<double>::load_unaligned"(const double*)
    batch[int32_t] load_words "xsimd::batch<int32_t>::load_unaligned"(const int32_t*)

    enum:
        VECTOR_BYTES "((int)sizeof(xsimd::batch<float>))"
        LANES32 "((int)xsimd::batch<float>::size)"
        LANES64 "((int)xsimd::batch<double>::size)"

    batch[int32_t] as_words "xsimd::bitwise_cast"(batch_bool[int32_t])  # -1 where true
    batch[float] as_floats "xsimd::bitwise_cast<float>"(batch[int32_t])
    batch[double] from_bits64 "xsimd::bitwise_cast<double>"(batch[uint64_t])
    batch[float] from_bits32 "xsimd::bitwise_cast<float>"(batch[uint32_t])
    batch[uint32_t] bits32 "xsimd::bitwise_cast<uint32_t>"(batch[float])
    batch[uint64_t] bits64 "xsimd::bitwise_cast<uint64_t>"(batch[double])

ctypedef batch[float] floats
ctypedef batch[double] doubles
ctypedef batch[int32_t] words


cdef extern from "primitives.h" namespace "nearwise" nogil:
    words pinned(words)
    words add_products(words, words, words)
    words product_sums(words)
    words add_distances(words, words, words)
    words distance_sums(words, words)
    words broadcast_long(int64_t)
    batch[T] where[T](batch_bool[T], batch[T])  # the value, or else 0
    batch[T] vmin[T](batch[T], batch[T])
    batch[T] vmax[T](batch[T], batch[T])
    int lowest_bit(uint64_t)
    int count_bits(uint64_t)
    void prefetch(const void*)
    unsigned keep_subnormals()
    void restore_subnormals(unsigned)
    bint cpu_has_avx2()
    bint cpu_has_avx512()
    double seconds()
    const bint WITH_OPENMP
    int most_threads()
    void stop_thread_pool()


cdef inline batch[real] load(const real* values) noexcept nogil:
    if real is float:
        return load_floats(values)
    else:
        return load_doubles(values)


cdef inline batch[real] splat(real value) noexcept nogil:
    return batch[real](value)


cdef inline batch[real] add_as_integers(batch[real] a, batch[real] b) noexcept nogil:
    if real is float:
        return from_bits32(bits32(a) + bits32(b))
    else:
        return from_bits64(bits64(a) + bits64(b))


cdef inline batch[real] subtract_as_integers(batch[real] a, batch[real] b) noexcept nogil:
    if real is float:
        return from_bits32(bits32(a) - bits32(b))
    else:
        return from_bits64(bits64(a) - bits64(b))


cdef inline batch[real] shift_bits_down(batch[real] a, int places) noexcept nogil:
    if real is float:
        return from_bits32(bits32(a) >> places)
    else:
        return from_bits64(bits64(a) >> places)


cdef inline batch[real] shift_bits_up(batch[real] a, int places) noexcept nogil:
    if real is float:
        return from_bits32(bits32(a) << places)
    else:
        return from_bits64(bits64(a) << places)
