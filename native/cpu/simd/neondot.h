// NEON with the dot product extension, for quantised keys.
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
  static Words centre(Words codes) { return veorq_u32(codes, splatWord(0x80808080)); }
};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
