// NEON with the dot product extension, for quantised keys and i8 values.
#pragma once

#include "cpu/simd/neon.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

struct ByteDot {
  static constexpr const char* kInstruction = "sdot";
  static constexpr bool kSignedCodes = true;

  // Adds the four products of each lane's signed bytes.
  static Words add(Words sum, Words queries, Words codes) {
    return vreinterpretq_u32_s32(
        vdotq_s32(vreinterpretq_s32_u32(sum), vreinterpretq_s8_u32(codes), vreinterpretq_s8_u32(queries)));
  }

  // Subtracts 128 from every unsigned byte.
  static Words centre(Words codes) { return bitXor(codes, splatWord(0x80808080)); }

  // Rounds four vectors of weights times `toCode`, which are from 0 to 255, to bytes, in order, and subtracts
  // 128.
  static Words packWeights(const Floats (&weights)[4], Floats toCode) {
    const auto one = [&](int i) { return vcvtnq_u32_f32(mul(weights[i], toCode)); };
    const auto two = [&](int i) { return vreinterpretq_u8_u32(lowHalves(one(i), one(i + 1))); };
    return centre(vreinterpretq_u32_u8(vuzp1q_u8(two(0), two(2))));
  }
};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
