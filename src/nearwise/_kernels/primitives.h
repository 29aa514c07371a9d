// What xsimd and Cython lack: byte arithmetic, and a few compiler and runtime hooks.
#pragma once
#include <bitset>
#include <chrono>
#include <xsimd/xsimd.hpp>
#ifdef _OPENMP
#include <omp.h>
#endif

#if XSIMD_WITH_NEON64
namespace xsimd {
// xsimd estimates these two from reciprocals, which is inexact and fails at the ends of the range.
template <> inline batch<float>& batch<float>::operator/=(const batch<float>& by) noexcept {
    return *this = vdivq_f32(*this, by);
}
template <> inline batch<float> sqrt(const batch<float>& v) noexcept { return vsqrtq_f32(v); }

// xsimd gathers these bits lane by lane, through memory.
template <> inline uint64_t batch_bool<float>::mask() const noexcept {
    return vaddvq_u32(vandq_u32(data, uint32x4_t{1, 2, 4, 8}));
}
template <> inline uint64_t batch_bool<double>::mask() const noexcept {
    return vaddvq_u64(vandq_u64(data, uint64x2_t{1, 2}));
}
}  // namespace xsimd
#endif

namespace nearwise {

using words = xsimd::batch<int32_t>;
template <class T> inline xsimd::batch<T> as(words v) { return xsimd::bitwise_cast<T>(v); }
template <class V> inline words as_words(V v) { return xsimd::bitwise_cast<int32_t>(v); }

// Without this, gcc copies each accumulator on every turn of a loop, to hold it under two types.
inline words pinned(words v) {
#if XSIMD_WITH_SSE2 && !XSIMD_WITH_AVX512F && !defined(_MSC_VER)
    asm("" : "+x"(v.data));
#endif
    return v;
}

inline words add_halves(words a, words b) {
    return pinned(as_words(as<int16_t>(a) + as<int16_t>(b)));
}

// Running totals of bytes. Their layout is the instruction set's own, until they become sums.
//
// add_products: adds the four products in each 32-bit lane; u is from 0 to 127, and s is signed.
// product_sums: one sum a lane, if the sums of its low and of its high two bytes each fit 16 bits.
// add_distances: adds the eight absolute differences in each 64-bit lane.
// distance_sums: the lanes of two totals, taken in turn.
namespace portable {
inline words add_products(words total, words u, words s) {
    auto a = as<int16_t>(u), b = as<int16_t>(s);
    return add_halves(total, as_words((a & int16_t(255)) * ((b << 8) >> 8) + (a >> 8) * (b >> 8)));
}
inline words product_sums(words total) { return ((total << 16) >> 16) + (total >> 16); }
inline words add_distances(words total, words a, words b) {
    auto x = as<uint8_t>(a), y = as<uint8_t>(b);
    auto v = xsimd::bitwise_cast<uint64_t>(xsimd::max(x, y) - xsimd::min(x, y));
    const uint64_t even_bytes = 0x00ff00ff00ff00ff;
    v = (v & even_bytes) + ((v >> 8) & even_bytes);
    v += v >> 16;
    return pinned(total + as_words((v + (v >> 32)) & uint64_t(0xffff)));
}
inline words distance_sums(words even, words odd) {
    return even | as_words(as<uint64_t>(odd) << 32);
}
}  // namespace portable

#if XSIMD_WITH_AVX512VNNI_AVX512BW
inline words add_products(words total, words u, words s) {
    return _mm512_dpbusd_epi32(total, u, s);
}
inline words product_sums(words total) { return total; }
inline words add_distances(words total, words a, words b) {
    return total + words(_mm512_sad_epu8(a, b));
}
using portable::distance_sums;
#elif XSIMD_WITH_AVX2 && !XSIMD_WITH_AVX512F
inline words add_products(words total, words u, words s) {
    return add_halves(total, _mm256_maddubs_epi16(u, s));
}
inline words product_sums(words total) { return _mm256_madd_epi16(total, _mm256_set1_epi16(1)); }
inline words add_distances(words total, words a, words b) {
    return pinned(total + words(_mm256_sad_epu8(a, b)));
}
using portable::distance_sums;
#elif XSIMD_WITH_NEON64
#ifdef __ARM_FEATURE_DOTPROD  // every Apple processor, but not every other
inline words add_products(words total, words u, words s) {
    return vdotq_s32(total, as<int8_t>(u), as<int8_t>(s));
}
inline words product_sums(words total) { return total; }
#else
inline words add_products(words total, words u, words s) {
    int8x16_t a = as<int8_t>(u), b = as<int8_t>(s);
    int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    return add_halves(total, vreinterpretq_s32_s16(pairs));
}
inline words product_sums(words total) { return vpaddlq_s16(as<int16_t>(total)); }
#endif
inline words add_distances(words total, words a, words b) {
    uint16x8_t pairs = vpaddlq_u8(vabdq_u8(as<uint8_t>(a), as<uint8_t>(b)));
    return vreinterpretq_s32_u32(vpadalq_u16(as<uint32_t>(total), pairs));
}
inline words distance_sums(words even, words odd) {
    return vaddq_s32(vtrn1q_s32(even, odd), vtrn2q_s32(even, odd));
}
#else
using namespace portable;
#endif

inline words broadcast_long(int64_t bytes) { return as_words(xsimd::batch<int64_t>(bytes)); }

template <class T> inline xsimd::batch<T> where(xsimd::batch_bool<T> mask, xsimd::batch<T> value) {
    return xsimd::bitwise_cast(mask) & value;  // cheaper than a blend with zero
}

// With a NaN on either side, these give the second. xsimd leaves that open.
template <class T> inline xsimd::batch<T> vmin(xsimd::batch<T> a, xsimd::batch<T> b) {
    return select(a < b, a, b);
}
template <class T> inline xsimd::batch<T> vmax(xsimd::batch<T> a, xsimd::batch<T> b) {
    return select(a > b, a, b);
}
#if XSIMD_WITH_SSE2
#if XSIMD_WITH_AVX512F
#define NEARWISE_INTRINSIC(name) _mm512_##name
#elif XSIMD_WITH_AVX
#define NEARWISE_INTRINSIC(name) _mm256_##name
#else
#define NEARWISE_INTRINSIC(name) _mm_##name
#endif
#define NEARWISE_CHOOSE(name, T, instruction) \
    template <> inline xsimd::batch<T> name(xsimd::batch<T> a, xsimd::batch<T> b) { \
        return NEARWISE_INTRINSIC(instruction)(a.data, b.data); \
    }
NEARWISE_CHOOSE(vmin, float, min_ps)
NEARWISE_CHOOSE(vmin, double, min_pd)
NEARWISE_CHOOSE(vmax, float, max_ps)
NEARWISE_CHOOSE(vmax, double, max_pd)
#endif

inline int count_bits(uint64_t bits) { return int(std::bitset<64>(bits).count()); }

#ifdef _MSC_VER
inline int lowest_bit(uint64_t mask) { unsigned long i; _BitScanForward64(&i, mask); return i; }
inline void prefetch(const void* address) { _mm_prefetch((const char*)address, _MM_HINT_T0); }
#else
inline int lowest_bit(uint64_t mask) { return __builtin_ctzll(mask); }
inline void prefetch(const void* address) {
    __builtin_prefetch(address, 0, 3);
    asm volatile("");  // or gcc finds a function of prefetches pure, and drops its calls
}
#endif

// The bounds count on subnormal numbers, which some libraries turn off for their thread.
#if XSIMD_WITH_SSE2
constexpr unsigned FLUSH_BITS = 0x8040;
inline unsigned float_mode() { return _mm_getcsr(); }
inline void set_float_mode(unsigned mode) { _mm_setcsr(mode); }
#elif XSIMD_WITH_NEON64
constexpr unsigned FLUSH_BITS = 1 << 24;
inline unsigned float_mode() { uint64_t r; asm volatile("mrs %0, fpcr" : "=r"(r)); return r; }
inline void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "nearwise needs an x86-64 or 64-bit Arm processor"
#endif
inline unsigned keep_subnormals() {
    unsigned mode = float_mode();
    if (mode & FLUSH_BITS) set_float_mode(mode & ~FLUSH_BITS);
    return mode;
}
inline void restore_subnormals(unsigned mode) { if (mode & FLUSH_BITS) set_float_mode(mode); }

// Unlike xsimd's tests, the compilers' also ask whether the system saves the wide registers.
#if !XSIMD_WITH_SSE2
inline bool cpu_has_avx2() { return false; }
inline bool cpu_has_avx512() { return false; }
#elif defined(_MSC_VER)
inline bool cpu_has_avx2() {
    int features[4];
    __cpuid(features, 1);
    bool saves_registers = (features[2] >> 27 & 1) && (_xgetbv(0) & 6) == 6;
    return saves_registers && xsimd::available_architectures().fma3_avx2;
}
inline bool cpu_has_avx512() { return false; }
#else
inline bool cpu_has_avx2() {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")
        && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("popcnt");
}
inline bool cpu_has_avx512() {
    return cpu_has_avx2() && __builtin_cpu_supports("avx512cd")
        && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")
        && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")
        && __builtin_cpu_supports("avx512vpopcntdq");
}
#endif

inline double seconds() {
    auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double>(now.time_since_epoch()).count();
}

#ifdef _OPENMP
constexpr bool WITH_OPENMP = true;
inline int most_threads() { return omp_get_max_threads(); }
#else
constexpr bool WITH_OPENMP = false;
inline int most_threads() { return 1; }
#endif

inline void stop_thread_pool() {
#ifdef _LIBGOMP_OMP_LOCK_DEFINED  // other runtimes survive a fork by themselves
    omp_pause_resource_all(omp_pause_soft);
#endif
}

}  // namespace nearwise
