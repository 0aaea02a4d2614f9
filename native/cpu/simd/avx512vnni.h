// AVX-512 with VNNI, for quantised keys and values.
#pragma once

#include "cpu/simd/avx512.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

inline Words fusedDotPairs(Words sum, Words a, Words b) { return _mm512_dpwssd_epi32(sum, a, b); }

struct ByteDot {
  static constexpr const char* kInstruction = "vpdpbusd";
  static constexpr bool kSignedCodes = false;

  // Adds the four products of each lane's signed query bytes and unsigned codes, without saturating.
  static Words add(Words sum, Words queries, Words codes) { return _mm512_dpbusd_epi32(sum, codes, queries); }
};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
