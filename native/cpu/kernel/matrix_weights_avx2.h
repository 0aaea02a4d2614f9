// Unpacks each type of weights for matrix_avx2.h. A type packs kBlocks blocks together, and such groups start
// kStep bytes apart. `unpack` takes a group, the index of a block in it, and the blocks in a row.
#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

PAGEWISE_INLINE Words addPairs(Words shorts) { return _mm256_madd_epi16(shorts, splatWord(0x00010001)); }

constexpr int kBlockWords = kInputBlockColumns / 4;

// 32 columns of a strip, where weight = scale * code - minimum. A lane is a row, and a word has 4 columns.
// The codes are small enough for the block's products to be summed in 16 bits, which halves the instructions.
struct NibbleBlock {
  static_assert(kInputBlockColumns / 2 * 15 * 128 <= INT16_MAX);
  static constexpr int kSums = kAccumulators;  // that leave registers for the rest

  Words codes[kBlockWords];
  Floats scales;
  Floats minima;

  PAGEWISE_INLINE Words load(int word) const { return codes[word]; }
  PAGEWISE_INLINE static Words multiply(Words codes, Words inputs) {
    return _mm256_maddubs_epi16(codes, inputs);
  }
  // With the intrinsic, GCC adds in a tree, whose branches do not fit in the registers.
  PAGEWISE_INLINE static void add(Words& sum, Words products) {
    asm volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(products));
  }
  PAGEWISE_INLINE Floats scale(Words sum, const InputBlock& input) const {
    return _mm256_fnmadd_ps(minima, splat(input.codeSum), mul(toFloats(addPairs(sum)), scales));
  }
};

// The same for signed codes of 8 bits, where weight = scale * code. VPMADDUBSW takes one side unsigned, so
// the codes' signs move to the inputs.
struct ByteBlock {
  static_assert(2 * 128 * INT8_MAX <= INT16_MAX);
  static constexpr int kSums = 8;

  struct Codes {
    Words signs;
    Words magnitudes;
  };

  Words codes[kBlockWords];
  Floats scales;

  PAGEWISE_INLINE Codes load(int word) const { return {codes[word], _mm256_abs_epi8(codes[word])}; }
  PAGEWISE_INLINE static Words multiply(Codes codes, Words inputs) {
    return addPairs(_mm256_maddubs_epi16(codes.magnitudes, _mm256_sign_epi8(inputs, codes.signs)));
  }
  PAGEWISE_INLINE static void add(Words& sum, Words products) {
    asm volatile("vpaddd %1, %0, %0" : "+x"(sum) : "x"(products));
  }
  PAGEWISE_INLINE Floats scale(Words sum, const InputBlock& /*input*/) const {
    return mul(toFloats(sum), scales);
  }
};

// A line of 4-bit weights has 8 bytes of each row in turn. The quickest way to give each row a lane leaves
// them in this order.
constexpr int kRowInLane[] = {0, 1, 4, 5, 2, 3, 6, 7};

template <int kHalf>
PAGEWISE_INLINE Words wordsOfRows(Words first, Words second) {
  return asWords(_mm256_shuffle_ps(asFloats(first), asFloats(second), kHalf ? 0xdd : 0x88));
}

// A block for one token may keep the lines as they are, since its sums are fewer to rearrange than its codes.
template <bool kAsLines>
PAGEWISE_INLINE Words halfOfLine(const std::byte* line, int half) {
  const Words first = loadWords(line);
  const Words second = loadWords(line + kVectorBytes);
  if constexpr (kAsLines) return half == 0 ? first : second;
  return half == 0 ? wordsOfRows<0>(first, second) : wordsOfRows<1>(first, second);
}

// From that order to the rows' own, or back.
PAGEWISE_INLINE Floats swapMiddleRows(Floats rows) {
  return asFloats(_mm256_permute4x64_epi64(asWords(rows), 0xd8));
}

PAGEWISE_INLINE Words nibbles(Words bytes, int shift) {
  return bitAnd(shiftRight(bytes, shift), splatWord(0x0f0f0f0f));
}

// Q4_0: 8 scales in f16, then two lines of signed codes. Their low nibbles are the first 16 columns.
struct SymmetricWeights {
  static constexpr MatrixType kType = MatrixType::kQ4_0;
  static constexpr int kBlocks = 1;
  static constexpr size_t kStep = 16 + 2 * kLineBytes;

  template <bool kAsLines>
  PAGEWISE_INLINE static NibbleBlock unpack(const std::byte* data, int /*index*/, int /*blocks*/) {
    NibbleBlock block;
    PAGEWISE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const std::byte* line = data + 16 + i / 2 * kLineBytes;
      const Words bytes = bitXor(halfOfLine<kAsLines>(line, i % 2), splatWord(0x88888888));
      block.codes[i] = nibbles(bytes, 0);
      block.codes[i + 4] = nibbles(bytes, 4);
    }
    block.scales = swapMiddleRows(loadHalves(data));
    block.minima = mul(block.scales, splat(8));
    return block;
  }
};

// Q4_K: 8 units of scales and 8 of minima in f16, 12 bytes of 6-bit multiples of those for each of 8 blocks,
// then four lines for each two blocks. The low nibbles are the first of the two.
struct NestedWeights {
  static constexpr MatrixType kType = MatrixType::kQ4_K;
  static constexpr int kBlocks = 8;
  static constexpr size_t kStep = 128 + 16 * kLineBytes;

  template <bool kAsLines>
  PAGEWISE_INLINE static NibbleBlock unpack(const std::byte* data, int index, int /*blocks*/) {
    NibbleBlock block;
    PAGEWISE_UNROLL
    for (int i = 0; i < 8; ++i) {
      const std::byte* line = data + 128 + (index / 2 * 4 + i / 2) * kLineBytes;
      block.codes[i] = nibbles(halfOfLine<kAsLines>(line, i % 2), index % 2 * 4);
    }
    // Rows 0 to 3 have the low 6 bits of a byte. Rows 4 to 7 have its top 2, above a nibble of the third
    // word.
    uint32_t packed[3];
    std::memcpy(packed, data + 32 + index * sizeof packed, sizeof packed);
    const auto multiples = [&](int which) {
      const uint64_t last = (packed[2] >> 4 * which & 0x0f0f0f0f) | (packed[which] >> 2 & 0x30303030);
      const uint64_t all = last << 32 | (packed[which] & 0x3f3f3f3f);
      return swapMiddleRows(mul(toFloats(loadSignedBytes(&all)), loadHalves(data + which * 16)));
    };
    block.scales = multiples(0);
    block.minima = multiples(1);
    return block;
  }
};

// Q8_0, as in the file: one row after another, in blocks of a scale in f16 and 32 codes.
struct PlainWeights {
  static constexpr MatrixType kType = MatrixType::kQ8_0;
  static constexpr int kBlocks = 1;
  static constexpr size_t kStep = sizeof(uint16_t) + kInputBlockColumns;

  template <bool>
  PAGEWISE_INLINE static ByteBlock unpack(const std::byte* data, int /*index*/, int blocks) {
    const auto rowAt = [&](int lane) { return data + kRowInLane[lane] * (blocks * kStep); };
    const auto scaleAt = [&](int lane) {
      int16_t bits = 0;
      std::memcpy(&bits, rowAt(lane), sizeof bits);
      return bits;
    };
    Floats square[kStripRows];
    PAGEWISE_UNROLL
    for (int lane = 0; lane < kStripRows; ++lane) square[lane] = loadFloats(rowAt(lane) + sizeof(uint16_t));
    transpose(square);
    ByteBlock block;
    PAGEWISE_UNROLL
    for (int i = 0; i < kBlockWords; ++i) block.codes[i] = asWords(square[i]);
    block.scales = _mm256_cvtph_ps(_mm_setr_epi16(scaleAt(0), scaleAt(1), scaleAt(2), scaleAt(3), scaleAt(4),
                                                  scaleAt(5), scaleAt(6), scaleAt(7)));
    return block;
  }
};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
