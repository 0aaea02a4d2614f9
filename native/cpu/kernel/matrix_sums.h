// The ways to sum the products of a group's codes with a token's. Each gives the exact integer
// Σ (code - zero) * input, so a token has the same bits whichever is used.
//
//   Input         a slice of a token, which `prepare` completes from its codes
//   operand       what `add` needs of a word of codes
//   add, finish   a sum starts from a word of the input, which takes the codes' zero away
#pragma once

#include "cpu/kernel/matrix_bands.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

constexpr int kSliceWords = kSliceColumns / 4;

// The sums of `count` codes, by the half of the word that they are in.
struct HalfSums {
  PAGEWISE_INLINE HalfSums(const int8_t* codes, int count) {
    constexpr uint64_t kEven = 0x00ff00ff00ff00ff;
    uint64_t pairs = 0;
    for (int i = 0; i < count; i += 8) {
      uint64_t bytes = 0;
      std::memcpy(&bytes, codes + i, sizeof bytes);
      bytes ^= 0x8080808080808080;
      pairs += (bytes & kEven) + (bytes >> 8 & kEven);
    }
    pairs += pairs >> 32;
    low = static_cast<uint16_t>(pairs) - 64 * count;
    high = static_cast<uint16_t>(pairs >> 16) - 64 * count;
  }

  int low;
  int high;
};

PAGEWISE_INLINE Words broadcastWord(const void* from) {
  float word = 0;
  std::memcpy(&word, from, sizeof word);
  return asWords(splat(word));
}

// What the ways that multiply bytes have in common.
template <class Sums>
struct ByteSums {
  struct Input {
    int8_t codes[kSliceColumns];
    float scale;
    uint32_t starts[2];  // by group
    float minusSums[2];  // of the codes
  };
  using Operand = Words;
  using ForManyTokens = Sums;
  static constexpr int kTokens = kTileTokens;
  static constexpr bool kCrosses = false;

  PAGEWISE_INLINE static void prepare(Input& input, const int8_t* codes, int zero, int groups) {
    std::memcpy(input.codes, codes, kSliceColumns);
    for (int group = 0; group < groups; ++group) {
      const HalfSums sums(codes + group * kSliceColumns / groups, kSliceColumns / groups);
      input.starts[group] = Sums::startOf(-zero * sums.low, -zero * sums.high);
      input.minusSums[group] = static_cast<float>(-sums.low - sums.high);
    }
  }
  PAGEWISE_INLINE static Words operand(Words codes) { return codes; }
  PAGEWISE_INLINE static Words columns(const Input& input, int i) {
    return broadcastWord(input.codes + 4 * i);
  }
};

// With VNNI, one instruction adds four products to 32 bits.
template <class Dot>
struct QuadSums : ByteSums<QuadSums<Dot>> {
  PAGEWISE_INLINE static uint32_t startOf(int low, int high) { return low + high; }
  PAGEWISE_INLINE static Words first(Words codes, Words columns) { return add(splatWord(0), codes, columns); }
  PAGEWISE_INLINE static Words add(Words sum, Words codes, Words columns) {
    return Dot::add(sum, columns, codes);
  }
  PAGEWISE_INLINE static Words finish(Words sum) { return sum; }
};

// Without it, VPMADDUBSW adds two products to 16 bits. Those may wrap on the way, as long as the total fits.
struct ShortSums : ByteSums<ShortSums> {
  static constexpr bool holds(int reach, int groups) {
    return kSliceColumns / groups / 2 * reach * INT8_MAX <= INT16_MAX;
  }
  PAGEWISE_INLINE static uint32_t startOf(uint32_t low, uint32_t high) { return (low & 0xffff) | high << 16; }
  PAGEWISE_INLINE static Words first(Words codes, Words columns) { return multiplyBytePairs(codes, columns); }
  PAGEWISE_INLINE static Words add(Words sum, Words codes, Words columns) {
    return addShortsInTurn(sum, multiplyBytePairs(codes, columns));
  }
  PAGEWISE_INLINE static Words finish(Words sum) { return multiplyPairs(sum, splatWord(0x00010001)); }
};

struct CrossedSums;

// Codes of 8 bits would saturate VPMADDUBSW, so they are widened for VPMADDWD.
struct WideSums {
  struct Input {
    int16_t even[kSliceColumns / 2];
    int16_t odd[kSliceColumns / 2];
    float scale;
    int32_t starts[2];  // the second is CrossedSums'
  };
  struct Operand {
    Words even;
    Words odd;
  };
  using ForManyTokens = CrossedSums;
  static constexpr int kTokens = kTileTokens - 1;
  static constexpr bool kCrosses = false;

  PAGEWISE_INLINE static void prepare(Input& input, const int8_t* codes, int zero, int /*groups*/) {
    const HalfSums sums(codes, kSliceColumns);
    input.starts[0] = input.starts[1] = -zero * (sums.low + sums.high);
    for (int i = 0; i < kSliceColumns / 2; ++i) {
      input.even[i] = codes[2 * i];
      input.odd[i] = codes[2 * i + 1];
      input.starts[1] -= input.even[i] * input.odd[i];
    }
  }
  PAGEWISE_INLINE static Operand operand(Words codes) {
    return {bitAnd(codes, splatWord(0x00ff00ff)), oddBytes(codes)};
  }
  PAGEWISE_INLINE static Operand columns(const Input& input, int i) {
    return {broadcastWord(input.even + 2 * i), broadcastWord(input.odd + 2 * i)};
  }
  PAGEWISE_INLINE static Words add(Words sum, Operand codes, Operand columns) {
    return dotPairs(dotPairs(sum, codes.even, columns.even), codes.odd, columns.odd);
  }
  PAGEWISE_INLINE static Words finish(Words sum) { return sum; }
};

// Winograd's inner product trades half of those multiplications for additions, which have more pipes:
// (w0 + x1)(w1 + x0) = w0 x0 + w1 x1 + w0 w1 + x0 x1. The last two terms are summed once for a row and once
// for a token.
struct CrossedSums : WideSums {
  static constexpr bool kCrosses = true;

  PAGEWISE_INLINE static Words add(Words sum, Operand codes, Operand columns) {
    return dotPairs(sum, addShorts(codes.even, columns.odd), addShorts(codes.odd, columns.even));
  }
};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
