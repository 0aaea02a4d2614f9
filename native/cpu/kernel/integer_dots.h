// The integer dot products, as register tiles take them. `operand` makes one step's operand from a word of
// unsigned bytes, and `pack` rounds 32 columns of a query to meet those.
#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// 16-bit queries. Without a four-way dot product they cost no more than 8-bit ones: VPMADDUBSW would need a
// VPMADDWD after it and a way round its saturation.
struct PairDot {
  using Sum = Words;
  using Operand = Words;
  static constexpr bool kIsInteger = true;
  static constexpr int kDepth = 2;
  static constexpr float kLargestCode = INT16_MAX;
  static constexpr const char* kInstruction = kPairInstruction;
  static constexpr int kStepsPerLine = 2;
  static constexpr bool kSignedCodes = false;

  static Words broadcast(const float* word) { return asWords(splat(*word)); }
  static Words add(Words sum, Words a, Words b) { return dotPairs(sum, a, b); }
  static Words operand(Words codes, int step) {
    return step == 0 ? bitAnd(codes, splatWord(0x00ff00ff)) : oddBytes(codes);
  }
  static void pack(const float* values, Floats toCode, float* words) {
    for (int i = 0; i < kQuantBlock; i += 2 * kLanes) {
      store(words + i / 2, pairLowHalves(codesOf(loadFloats(values + i), toCode),
                                         codesOf(loadFloats(values + i + kLanes), toCode)));
    }
  }
};

#ifdef PAGEWISE_FUSES_PAIRS
struct FusedPairDot : PairDot {
  static constexpr const char* kInstruction = "vpdpwssd";

  static Words add(Words sum, Words a, Words b) { return fusedDotPairs(sum, a, b); }
};
#endif

// 8-bit queries, on an instruction that multiplies four bytes a lane.
template <class Bytes>
struct QuadDot : Bytes {
  using Sum = Words;
  using Operand = Words;
  static constexpr bool kIsInteger = true;
  static constexpr int kDepth = 4;
  static constexpr float kLargestCode = INT8_MAX;
  static constexpr int kStepsPerLine = 1;

  static Words broadcast(const float* word) { return asWords(splat(*word)); }
  static Words operand(Words codes, int /*step*/) { return codes; }
  static void pack(const float* values, Floats toCode, float* words) {
    uint32_t rounded[kQuantBlock];
    for (int i = 0; i < kQuantBlock; i += kLanes) store(rounded + i, codesOf(loadFloats(values + i), toCode));
    uint8_t codes[kQuantBlock];
    for (int i = 0; i < kQuantBlock; ++i) codes[i] = static_cast<uint8_t>(rounded[i]);
    std::memcpy(words, codes, sizeof codes);
  }
};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
