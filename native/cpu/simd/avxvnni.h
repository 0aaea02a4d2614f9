// AVX2 with AVX-VNNI. avx512vnni.h documents the operations.
#pragma once

#include "cpu/simd/avx2.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

#define PAGEWISE_FUSES_PAIRS
inline Words fusedDotPairs(Words sum, Words a, Words b) {
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}

struct ByteDot {
  static constexpr const char* kInstruction = "vpdpbusd";
  static constexpr bool kSignedCodes = false;

  static Words add(Words sum, Words queries, Words codes) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(queries));
    return sum;
  }

  static Words packWeights(const Floats (&weights)[4], Floats toCode) {
    const auto one = [&](int i) { return asWords(_mm256_fnmsub_ps(weights[i], toCode, splat(0x1p23F))); };
    const auto two = [&](int i) { return _mm256_packus_epi16(one(i), one(i + 1)); };
    const Words order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    return _mm256_permutevar8x32_epi32(_mm256_packus_epi16(two(0), two(2)), order);
  }
};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
