// Compares an instruction set's primitives with the portable ones and with scalar arithmetic.
#include <cstdio>
#include <cstdlib>
#include <random>

#include "primitives.h"

using nearwise::words;
namespace portable = nearwise::portable;
constexpr int LANES = words::size, BYTES = 4 * LANES;

struct Bytes {
    uint8_t at[BYTES];
    explicit Bytes(unsigned most) {  // half of them at the ends and the middle of the range
        static std::mt19937 random;
        const unsigned edges[] = {0, most / 2, most / 2 + 1, most};
        for (auto& byte : at) byte = random() % 2 ? edges[random() % 4] : random() % (most + 1);
    }
    operator words() const { return nearwise::as_words(xsimd::load_unaligned(at)); }
};

void expect(const char* what, words native, words plain, const int32_t* sums) {
    if (xsimd::all(native == plain) && xsimd::all(native == words::load_unaligned(sums))) return;
    std::printf("%s differ\n", what);
    std::exit(1);
}

void check_products() {
    words native(0), plain(0);
    int32_t sums[LANES] = {}, halves[2 * LANES] = {};
    for (int turn = 0; turn < 32; ++turn) {
        Bytes u(127), s(255);
        native = nearwise::add_products(native, u, s);
        plain = portable::add_products(plain, u, s);
        for (int b = 0; b < BYTES; ++b) {
            sums[b / 4] += u.at[b] * int8_t(s.at[b]);
            halves[b / 2] += u.at[b] * int8_t(s.at[b]);
        }
        if (std::all_of(halves, halves + 2 * LANES, [](int h) { return h == int16_t(h); }))
            expect("products", nearwise::product_sums(native), portable::product_sums(plain), sums);
    }
}

void check_distances() {
    words native[2] = {words(0), words(0)}, plain[2] = {words(0), words(0)};
    int32_t sums[LANES] = {};
    for (int turn = 0; turn < 400; ++turn) {  // past 16 bits
        Bytes x(255), y(255);
        int side = turn % 2;
        native[side] = nearwise::add_distances(native[side], x, y);
        plain[side] = portable::add_distances(plain[side], x, y);
        for (int b = 0; b < BYTES; ++b) sums[b / 8 * 2 + side] += std::abs(x.at[b] - y.at[b]);
    }
    expect("distances", nearwise::distance_sums(native[0], native[1]),
           portable::distance_sums(plain[0], plain[1]), sums);
}

template <class T> void check_floats() {
    using limits = std::numeric_limits<T>;
    const T values[] = {
        0, limits::denorm_min(), T(0.1), 3, limits::max(), limits::infinity(), limits::quiet_NaN()
    };
    for (T a : values) {
        for (T b : values) {
            xsimd::batch<T> x(a), y(b);
            xsimd::batch<T> results[] = {x / y, sqrt(x), nearwise::vmin(x, y), nearwise::vmax(x, y)};
            T expected[] = {a / b, std::sqrt(a), a < b ? a : b, a > b ? a : b};
            for (int i = 0; i < 4; ++i) {
                T result = results[i].get(0);
                if (std::isnan(result) ? std::isnan(expected[i]) : result == expected[i]) continue;
                std::printf("float operation %d differs at %g and %g\n", i, a, b);
                std::exit(1);
            }
        }
    }
}

int main() {
    check_floats<float>();
    check_floats<double>();
    for (int round = 0; round < 5000; ++round) check_products();
    for (int round = 0; round < 200; ++round) check_distances();
    std::printf("the primitives agree on %s\n", xsimd::default_arch::name());
}
