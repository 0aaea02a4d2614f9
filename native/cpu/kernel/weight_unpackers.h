// One unpacker for each quantised type of weights. It reads one block of a strip, which is as many rows as a
// vector has lanes, and gives for each slice of the block:
//
//   codes(slice, i)        columns 4i to 4i + 3 of each row, as unsigned bytes
//   scale(slice, group)    for each group of columns, where weight = scale * (code - zero) - minimum
//   minimum(slice, group)  if the type has minima
//
// word(i) and half(i) are those of the block in the file: see WeightFormat.
#pragma once

#include "cpu/kernel/matrix_bands.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

struct Coding {
  int zero;
  int reach;       // the furthest that a code is from zero
  int groups = 1;  // in a slice
  bool hasMinima = false;
};

// `count` bits of each byte, moved from bit `from` to bit `to`.
PAGEWISE_INLINE Words bitsOfBytes(Words bytes, int from, int count, int to = 0) {
  const Words moved = from >= to ? shiftRight(bytes, from - to) : shiftLeft(bytes, to - from);
  return bitAnd(moved, splatWord(0x01010101U * ((1 << count) - 1) << to));
}

PAGEWISE_INLINE Words bitsOfWords(Words words, int from, int count) {
  return bitAnd(shiftRight(words, from), splatWord((1 << count) - 1));
}

PAGEWISE_INLINE Floats times(Floats unit, Words multiples, int less = 0) {
  return mul(unit, toFloats(addWords(multiples, splatWord(-less))));
}

// 16 bytes, whose low nibbles are a slice's first 16 columns.
struct NibbleRuns : StripBlock {
  PAGEWISE_INLINE Words nibbles(int firstWord, int i) const {
    return bitsOfBytes(word(firstWord + i % 4), i / 4 * 4, 4);
  }
};

struct Q4_0 : NibbleRuns {
  static constexpr WeightFormat kFormat{.type = 2, .blockColumns = 32, .blockBytes = 18, .fields = 1};
  static constexpr Coding kCoding{.zero = 8, .reach = 8};

  PAGEWISE_INLINE Words codes(int /*slice*/, int i) const { return nibbles(0, i); }
  PAGEWISE_INLINE Floats scale(int /*slice*/, int /*group*/) const { return half(0); }
};

struct Q4_1 : Q4_0 {
  static constexpr WeightFormat kFormat{.type = 3, .blockColumns = 32, .blockBytes = 20, .fields = 2};
  static constexpr Coding kCoding{.zero = 0, .reach = 15, .hasMinima = true};

  PAGEWISE_INLINE Floats minimum(int /*slice*/, int /*group*/) const { return mul(half(1), splat(-1)); }
};

// The first word has each column's fifth bit.
struct Q5_0 : Q4_0 {
  static constexpr WeightFormat kFormat{.type = 6, .blockColumns = 32, .blockBytes = 22, .fields = 1};
  static constexpr Coding kCoding{.zero = 16, .reach = 16};

  PAGEWISE_INLINE Words codes(int /*slice*/, int i) const {
    return bitOr(nibbles(1, i), bitsAsBytes(word(0), 4 * i, 16));
  }
};

// Its codes count from 16, as Q5_K's do, so that their products fit 16 bits.
struct Q5_1 : Q5_0 {
  static constexpr WeightFormat kFormat{.type = 7, .blockColumns = 32, .blockBytes = 24, .fields = 2};
  static constexpr Coding kCoding{.zero = 16, .reach = 16, .hasMinima = true};

  PAGEWISE_INLINE Floats minimum(int /*slice*/, int /*group*/) const {
    return mulAdd(half(0), splat(-16), mul(half(1), splat(-1)));
  }
};

struct Q8_0 : Q4_0 {
  static constexpr WeightFormat kFormat{.type = 8, .blockColumns = 32, .blockBytes = 34, .fields = 1};
  static constexpr Coding kCoding{.zero = 128, .reach = 128};

  PAGEWISE_INLINE Words codes(int /*slice*/, int i) const { return bitXor(word(i), splatWord(0x80808080)); }
};

// 32 bytes have the 2 low bits of four slices.
struct CrumbRuns : StripBlock {
  PAGEWISE_INLINE Words crumbs(int firstWord, int slice, int i, int to = 0) const {
    return bitsOfBytes(word(firstWord + slice / 4 * 8 + i), slice % 4 * 2, 2, to);
  }
};

// A byte for each group has multiples of the two units, in its nibbles.
struct Q2_K : CrumbRuns {
  static constexpr WeightFormat kFormat{
      .type = 10, .blockColumns = 256, .blockBytes = 84, .fieldsAt = 80, .fields = 2};
  static constexpr Coding kCoding{.zero = 0, .reach = 3, .groups = 2, .hasMinima = true};

  PAGEWISE_INLINE Words codes(int slice, int i) const { return crumbs(4, slice, i); }
  PAGEWISE_INLINE Floats multiple(int slice, int group, int which) const {
    return times(half(which), bitsOfWords(word(slice / 2), slice % 2 * 16 + group * 8 + which * 4, 4));
  }
  PAGEWISE_INLINE Floats scale(int slice, int group) const { return multiple(slice, group, 0); }
  PAGEWISE_INLINE Floats minimum(int slice, int group) const { return multiple(slice, group, 1); }
};

// 32 bytes have the third bits. The multiples have their low nibbles in 8 bytes, and 2 more bits in the
// next 4.
struct Q3_K : CrumbRuns {
  static constexpr WeightFormat kFormat{
      .type = 11, .blockColumns = 256, .blockBytes = 110, .fieldsAt = 108, .fields = 1};
  static constexpr Coding kCoding{.zero = 4, .reach = 4, .groups = 2};

  PAGEWISE_INLINE Words codes(int slice, int i) const {
    return bitOr(crumbs(8, slice, i), shiftLeft(bitsOfBytes(word(i), slice, 1), 2));
  }
  PAGEWISE_INLINE Floats scale(int slice, int group) const {
    const int byte = slice % 2 * 16 + group * 8;
    const Words low = bitsOfWords(word(24 + slice / 2 % 2), byte + slice / 4 * 4, 4);
    return times(half(0), bitOr(low, shiftLeft(bitsOfWords(word(26), byte + slice / 2 * 2, 2), 4)), 32);
  }
};

// Three words have multiples of the two units, in 6 bits. Then 32 bytes have the nibbles of two slices.
struct Q4_K : StripBlock {
  static constexpr WeightFormat kFormat{.type = 12, .blockColumns = 256, .blockBytes = 144, .fields = 2};
  static constexpr Coding kCoding{.zero = 0, .reach = 15, .hasMinima = true};

  PAGEWISE_INLINE Words nibbles(int firstWord, int slice, int i) const {
    return bitsOfBytes(word(firstWord + slice / 2 * 8 + i), slice % 2 * 4, 4);
  }
  // The first four slices have the low 6 bits of a byte. The others have its top 2, above a nibble.
  PAGEWISE_INLINE Floats multiple(int slice, int which) const {
    const Words bytes = slice < 4
                            ? word(which)
                            : bitOr(bitsOfBytes(word(2), 4 * which, 4), bitsOfBytes(word(which), 6, 2, 4));
    return times(half(which), bitsOfWords(bytes, slice % 4 * 8, 6));
  }
  PAGEWISE_INLINE Words codes(int slice, int i) const { return nibbles(3, slice, i); }
  PAGEWISE_INLINE Floats scale(int slice, int /*group*/) const { return multiple(slice, 0); }
  PAGEWISE_INLINE Floats minimum(int slice, int /*group*/) const { return multiple(slice, 1); }
};

// 32 bytes before the nibbles have the fifth bits.
struct Q5_K : Q4_K {
  static constexpr WeightFormat kFormat{.type = 13, .blockColumns = 256, .blockBytes = 176, .fields = 2};
  static constexpr Coding kCoding = Q5_1::kCoding;

  PAGEWISE_INLINE Words codes(int slice, int i) const {
    return bitOr(nibbles(11, slice, i), bitsOfBytes(word(3 + i), slice, 1, 4));
  }
  PAGEWISE_INLINE Floats minimum(int slice, int /*group*/) const {
    return mulAdd(multiple(slice, 0), splat(-16), multiple(slice, 1));
  }
};

// 64 bytes have the nibbles of four slices. After all those come the top 2 bits, and a signed multiple for
// each group.
struct Q6_K : CrumbRuns {
  static constexpr WeightFormat kFormat{
      .type = 14, .blockColumns = 256, .blockBytes = 210, .fieldsAt = 208, .fields = 1};
  static constexpr Coding kCoding{.zero = 32, .reach = 32, .groups = 2};

  PAGEWISE_INLINE Words codes(int slice, int i) const {
    const Words low = bitsOfBytes(word(slice / 4 * 16 + slice % 2 * 8 + i), slice / 2 % 2 * 4, 4);
    return bitOr(low, crumbs(32, slice, i, 4));
  }
  PAGEWISE_INLINE Floats scale(int slice, int group) const {
    // The multiple goes to the top of the word, where its sign counts.
    const Words top = shiftLeft(word(48 + slice / 2), 24 - slice % 2 * 16 - group * 8);
    return times(half(0), shiftRightSigned(top, 24));
  }
};

struct IQ4_NL : Q4_0 {
  static constexpr WeightFormat kFormat{.type = 20, .blockColumns = 32, .blockBytes = 18, .fields = 1};
  static constexpr Coding kCoding = Q8_0::kCoding;
  static constexpr uint8_t kLevels[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                          129, 141, 153, 166, 181, 197, 217, 241};

  PAGEWISE_INLINE Words codes(int slice, int i) const { return lookUp(kLevels, nibbles(4 * slice, i)); }
};

// The first word has the low nibbles of the multiples, and the second field their top 2 bits.
struct IQ4_XS : NibbleRuns {
  static constexpr WeightFormat kFormat{.type = 23, .blockColumns = 256, .blockBytes = 136, .fields = 2};
  static constexpr Coding kCoding = Q8_0::kCoding;

  PAGEWISE_INLINE Words codes(int slice, int i) const {
    return lookUp(IQ4_NL::kLevels, nibbles(1 + 4 * slice, i));
  }
  PAGEWISE_INLINE Floats scale(int slice, int /*group*/) const {
    const Words high = shiftLeft(bitsOfWords(loadShorts(field(1)), 2 * slice, 2), 4);
    return times(half(0), bitOr(bitsOfWords(word(0), 4 * slice, 4), high), 32);
  }
};

// The levels are twice the values of E2M1. The field is an exponent, biased as f32's is.
struct MXFP4 : NibbleRuns {
  static constexpr WeightFormat kFormat{
      .type = 39, .blockColumns = 32, .blockBytes = 17, .fields = 1, .fieldBytes = 1};
  static constexpr Coding kCoding = Q5_0::kCoding;
  static constexpr uint8_t kLevels[16] = {16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4};

  PAGEWISE_INLINE Words codes(int /*slice*/, int i) const { return lookUp(kLevels, nibbles(0, i)); }
  // The two least exponents give 0 in place of a subnormal number, with which every product would be slow.
  PAGEWISE_INLINE Floats scale(int /*slice*/, int /*group*/) const {
    const Words exponents = bitsOfWords(loadSignedBytes(field(0)), 0, 8);
    return max(asFloats(shiftLeft(addWords(exponents, splatWord(-1)), 23)), splat(0));
  }
};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
