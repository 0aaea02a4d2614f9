// AVX2 with AVX-VNNI. avx512vnni.h documents the operations.
#pragma once

#include "cpu/simd/avx2.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

#define PAGEWISE_FUSES_PAIRS
inline Words fusedDotPairs(Words sum, Words a, Words b) {
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}

struct ByteDot : ByteWeightPacker {
  static constexpr const char* kInstruction = "vpdpbusd";
  static constexpr bool kSignedCodes = false;

  static Words add(Words sum, Words queries, Words codes) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(queries));
    return sum;
  }
};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
