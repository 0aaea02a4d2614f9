// AVX-512 with BF16, for bf16 storage.
#pragma once

#include "cpu/simd/avx512.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// Adds both products of each lane's pairs of bf16. Subnormals count as zero.
inline Floats dotBf16(Floats sum, Words a, Words b) {
  return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
}

// Rounds 32 floats to bf16, to nearest even.
inline Words packBf16(Floats first, Floats second) {
  return reinterpret_cast<Words>(_mm512_cvtne2ps_pbh(second, first));
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
