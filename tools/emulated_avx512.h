// AVX-512 on an AVX2 machine, through SIMDe. An instruction that is missing fails to compile.
#include <immintrin.h>
#include <cmath>
#include <cstdint>
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// What SIMDe 0.7.4 lacks, lane by lane.
namespace emulated {
template <class T, int BYTES = 64> struct Lanes {
    T at[BYTES / sizeof(T)];
    Lanes() = default;
    template <class V> Lanes(V v) : Lanes(__builtin_bit_cast(Lanes, v)) {}
};

template <class Vector, class To, class From, class V, class Function>
inline Vector map(V v, Function function) {
    Lanes<From, sizeof(V)> from(v);
    Lanes<To, sizeof(Vector)> to;
    for (unsigned i = 0; i < sizeof(V) / sizeof(From); ++i) to.at[i] = function(from.at[i]);
    return __builtin_bit_cast(Vector, to);
}

template <class T> inline uint64_t compare(Lanes<T> a, Lanes<T> b, int predicate) {
    uint64_t mask = 0;
    for (unsigned i = 0; i < 64 / sizeof(T); ++i) {
        bool equal = a.at[i] == b.at[i] && !(predicate & 1);
        bool less = a.at[i] < b.at[i] && (predicate & 3);
        mask |= uint64_t((equal || less) != (predicate >= _MM_CMPINT_NE)) << i;
    }
    return mask;
}

template <class T> inline T to_integer(double whole) {  // the lowest, if it does not fit
    constexpr T lowest = T(1ull << (8 * sizeof(T) - 1));
    return std::fabs(whole) < -double(lowest) ? T(whole) : lowest;
}
}  // namespace emulated

#define MAP(Vector, To, From, v, result) \
    emulated::map<Vector, To, From>(v, [&](From x) { return result; })
#define _mm512_cvtepi32_ps(v) MAP(__m512, float, int32_t, __m512i(v), x)
#define _mm512_cvtepi32_pd(v) MAP(__m512d, double, int32_t, __m256i(v), x)
#define _mm512_cvtepi64_pd(v) MAP(__m512d, double, int64_t, __m512i(v), x)
#define _mm512_cvtps_epi32(v) \
    MAP(__m512i, int32_t, float, __m512(v), emulated::to_integer<int32_t>(std::rint(x)))
#define _mm512_cvttps_epi32(v) \
    MAP(__m512i, int32_t, float, __m512(v), emulated::to_integer<int32_t>(std::trunc(x)))
#define _mm512_cvtpd_epi64(v) \
    MAP(__m512i, int64_t, double, __m512d(v), emulated::to_integer<int64_t>(std::rint(x)))
#define _mm512_cvttpd_epi64(v) \
    MAP(__m512i, int64_t, double, __m512d(v), emulated::to_integer<int64_t>(std::trunc(x)))
#define _mm512_srai_epi32(v, count) MAP(__m512i, int32_t, int32_t, __m512i(v), x >> (count))
#define _mm512_srai_epi64(v, count) MAP(__m512i, int64_t, int64_t, __m512i(v), x >> (count))
#define _mm512_srav_epi32(v, counts) __m512i(__v16si(__m512i(v)) >> __v16si(__m512i(counts)))
#define _mm512_srav_epi64(v, counts) __m512i(__v8di(__m512i(v)) >> __v8di(__m512i(counts)))
#define _mm512_cmp_epi32_mask(a, b, how) emulated::compare<int32_t>(__m512i(a), __m512i(b), how)
#define _mm512_cmp_epi64_mask(a, b, how) emulated::compare<int64_t>(__m512i(a), __m512i(b), how)
#define _mm512_extractf32x8_ps(v, half) __m256(_mm512_extractf64x4_pd(__m512d(__m512(v)), half))

#undef _mm512_permutexvar_epi32  // xsimd passes it an argument with a comma inside
#define _mm512_permutexvar_epi32 simde_mm512_permutexvar_epi32

#define __AVX512F__ 1
#define __AVX512CD__ 1
#define __AVX512DQ__ 1
#define __AVX512BW__ 1
#define __AVX512VNNI__ 1
#define __builtin_cpu_supports(feature) true
