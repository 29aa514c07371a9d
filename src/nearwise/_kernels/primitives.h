// What xsimd and Cython lack: byte arithmetic, and a few compiler and runtime hooks.
#pragma once
#include <bitset>
#include <omp.h>
#include <xsimd/xsimd.hpp>

namespace nearwise {

using words = xsimd::batch<int32_t>;
template <class T> inline xsimd::batch<T> as(words v) { return xsimd::bitwise_cast<T>(v); }
template <class V> inline words as_words(V v) { return xsimd::bitwise_cast<int32_t>(v); }

// byte_products: each 16-bit lane gets the sum of its two products, unsigned times signed.
// byte_distances: each 64-bit lane gets the sum of its eight absolute differences.
// sum_halves: each 32-bit lane gets the sum of its two signed halves.
#if XSIMD_WITH_AVX2
inline words byte_products(words u, words s) { return _mm256_maddubs_epi16(u, s); }
inline words byte_distances(words a, words b) { return _mm256_sad_epu8(a, b); }
inline words sum_halves(words v) { return _mm256_madd_epi16(v, _mm256_set1_epi16(1)); }
#else
inline words byte_products(words u, words s) {
    auto a = as<int16_t>(u), b = as<int16_t>(s);
    return as_words((a & int16_t(255)) * ((b << 8) >> 8) + (a >> 8) * (b >> 8));  // u <= 127
}
inline words byte_distances(words a, words b) {
    auto x = as<uint8_t>(a), y = as<uint8_t>(b);
    auto v = xsimd::bitwise_cast<uint64_t>(xsimd::max(x, y) - xsimd::min(x, y));
    const uint64_t even_bytes = 0x00ff00ff00ff00ff;
    v = (v & even_bytes) + ((v >> 8) & even_bytes);
    v += v >> 16;
    return as_words((v + (v >> 32)) & uint64_t(0xffff));
}
inline words sum_halves(words v) { return ((v << 16) >> 16) + (v >> 16); }
#endif

// Without this, gcc copies each accumulator on every turn of a loop, to hold it under two types.
inline words pinned(words v) {
#if XSIMD_WITH_SSE2 && !defined(_MSC_VER)
    asm("" : "+x"(v.data));
#endif
    return v;
}

inline words add_halves(words a, words b) {
    return pinned(as_words(as<int16_t>(a) + as<int16_t>(b)));
}
inline words interleave(words even, words odd) { return even | as_words(as<uint64_t>(odd) << 32); }
inline words broadcast_long(int64_t bytes) { return as_words(xsimd::batch<int64_t>(bytes)); }

template <class T> inline xsimd::batch<T> where(xsimd::batch_bool<T> mask, xsimd::batch<T> value) {
    return xsimd::bitwise_cast(mask) & value;  // cheaper than a blend with zero
}

inline int count_bits(uint64_t bits) { return int(std::bitset<64>(bits).count()); }

#ifdef _MSC_VER
inline int lowest_bit(uint64_t mask) { unsigned long i; _BitScanForward64(&i, mask); return i; }
inline void prefetch(const void*) {}
#else
inline int lowest_bit(uint64_t mask) { return __builtin_ctzll(mask); }
inline void prefetch(const void* address) {
    __builtin_prefetch(address, 0, 3);
    asm volatile("");  // or gcc finds a function of prefetches pure, and drops its calls
}
#endif

// The bounds count on subnormal numbers, which some libraries turn off for their thread.
#if XSIMD_WITH_SSE2
inline unsigned keep_subnormals() {
    unsigned mode = _mm_getcsr();
    if (mode & 0x8040) _mm_setcsr(mode & ~0x8040u);
    return mode;
}
inline void restore_subnormals(unsigned mode) { if (mode & 0x8040) _mm_setcsr(mode); }
#else
inline unsigned keep_subnormals() { return 0; }
inline void restore_subnormals(unsigned) {}
#endif

inline void stop_thread_pool() {
#ifdef _LIBGOMP_OMP_LOCK_DEFINED  // other runtimes survive a fork by themselves
    omp_pause_resource_all(omp_pause_soft);
#endif
}

}  // namespace nearwise
