// Compares an instruction set's byte primitives with the portable ones and with plain sums.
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

int main() {
    for (int round = 0; round < 5000; ++round) check_products();
    for (int round = 0; round < 200; ++round) check_distances();
    std::printf("the primitives agree on %s\n", xsimd::default_arch::name());
}
