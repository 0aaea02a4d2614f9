// AVX-512 with BF16, for bf16 storage.
#pragma once

#include "cpu/simd/avx512.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// Adds both products of each lane's pairs of bf16. Subnormals count as zero.
inline Floats dotBf16(Floats sum, Floats a, Floats b) {
  return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
}

// Rounds 32 floats to bf16, to nearest even. VCVTNE2PS2BF16 would make a prefill under 1% quicker, and could
// not be tested without the hardware: Bochs 2.8 converts one of its operands twice.
inline Floats packBf16(Floats first, Floats second) {
  const auto round = [](Floats values) { return reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(values)); };
  return asFloats(_mm512_inserti64x4(_mm512_castsi256_si512(round(first)), round(second), 1));
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
