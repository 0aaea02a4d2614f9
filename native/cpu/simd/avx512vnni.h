// AVX-512 with VNNI, for quantised keys and values.
#pragma once

#include "cpu/simd/avx512.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

#define PAGEWISE_FUSES_PAIRS
// In assembly, since with the intrinsics GCC 12 copies and spills a tile's sums, and Clang splits the
// instruction in two.
inline Words fusedDotPairs(Words sum, Words a, Words b) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

struct ByteDot {
  static constexpr const char* kInstruction = "vpdpbusd";
  static constexpr bool kSignedCodes = false;

  // Adds the four products of each lane's signed query bytes and unsigned codes, without saturating.
  static Words add(Words sum, Words queries, Words codes) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(queries));
    return sum;
  }

  // Rounds four vectors of weights times `toCode`, which are from 0 to 255, to bytes, in order.
  static Words packWeights(const Floats (&weights)[4], Floats toCode) {
    // The low half of -(2^23 + code) is the code. The high half is negative, so packing makes it zero.
    const auto one = [&](int i) { return asWords(_mm512_fnmsub_ps(weights[i], toCode, splat(0x1p23F))); };
    const auto two = [&](int i) { return _mm512_packus_epi16(one(i), one(i + 1)); };
    const Words order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm512_permutexvar_epi32(order, _mm512_packus_epi16(two(0), two(2)));
  }
};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
