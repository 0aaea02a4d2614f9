// Products with 4-bit weights on VPMADDUBSW. Codes of 4 bits are small enough for a block's products to be
// summed in 16 bits, which halves the instructions that 8-bit codes would take. Each block is one exact
// integer, and blocks are added in column order, so a token's bits do not depend on the other tokens.
#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

static_assert(kInputBlockColumns / 2 * 15 * 128 <= INT16_MAX);

inline void roundInputs(const float* values, int blocks, InputBlock* to, size_t stride) {
  for (; blocks > 0; --blocks, values += kInputBlockColumns, to += stride) {
    const auto at = [&](int i) { return loadFloats(values + i * kLanes); };
    const auto larger = [&](int i) { return max(magnitude(at(i)), magnitude(at(i + 1))); };
    // The floor keeps the reciprocal finite.
    const float largest = maxOf(max(splat(0x1p-100F), max(larger(0), larger(2))));
    const Floats toCode = splat(INT8_MAX / largest);
    const auto rounded = [&](int i) {
      return _mm256_round_ps(mul(at(i), toCode), _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    };
    const auto shorts = [&](int i) {
      return _mm256_packs_epi32(_mm256_cvtps_epi32(rounded(i)), _mm256_cvtps_epi32(rounded(i + 1)));
    };
    store(to->codes, _mm256_permutevar8x32_epi32(_mm256_packs_epi16(shorts(0), shorts(2)),
                                                 _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    to->scale = largest * (1.0F / INT8_MAX);
    // Added as floats, so that an input that is not finite makes the output NaN.
    to->codeSum = sumOf(add(add(rounded(0), rounded(1)), add(rounded(2), rounded(3))));
  }
}

// 32 columns of a strip, where weight = scale * code - minimum. A lane is a row, and a word has 4 columns.
struct WeightBlock {
  Words codes[kInputBlockColumns / 4];
  Floats scales;
  Floats minima;
};

// A line has 8 bytes of each row in turn. The quickest way to give each row a lane leaves them in the order
// 0 1 4 5 2 3 6 7.
template <int kHalf>
PAGEWISE_INLINE Words wordsOfRows(const std::byte* line) {
  return asWords(_mm256_shuffle_ps(loadFloats(line), loadFloats(line + kVectorBytes), kHalf ? 0xdd : 0x88));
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
  static constexpr int kBlocks = 1;
  static constexpr size_t kBytes = 16 + 2 * kLineBytes;

  PAGEWISE_INLINE static WeightBlock unpack(const std::byte* data, int /*block*/) {
    WeightBlock block;
    PAGEWISE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const std::byte* line = data + 16 + i / 2 * kLineBytes;
      const Words bytes = bitXor(i % 2 ? wordsOfRows<1>(line) : wordsOfRows<0>(line), splatWord(0x88888888));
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
  static constexpr int kBlocks = 8;
  static constexpr size_t kBytes = 128 + 16 * kLineBytes;

  PAGEWISE_INLINE static WeightBlock unpack(const std::byte* data, int index) {
    WeightBlock block;
    PAGEWISE_UNROLL
    for (int i = 0; i < 8; ++i) {
      const std::byte* line = data + 128 + (index / 2 * 4 + i / 2) * kLineBytes;
      block.codes[i] = nibbles(i % 2 ? wordsOfRows<1>(line) : wordsOfRows<0>(line), index % 2 * 4);
    }
    // Rows 0 to 3 have the low 6 bits of a byte. Rows 4 to 7 have its top 2, above a nibble of the third word.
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

template <int kTokens>
PAGEWISE_INLINE void addBlock(Floats* sums, const WeightBlock& weights, const InputBlock* inputs) {
  Words halves[kTokens];
  PAGEWISE_UNROLL
  for (int i = 0; i < kInputBlockColumns / 4; ++i) {
    PAGEWISE_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const Floats columns = _mm256_broadcast_ss(reinterpret_cast<const float*>(inputs[token].codes) + i);
      const Words products = _mm256_maddubs_epi16(weights.codes[i], asWords(columns));
      if (i == 0) {
        halves[token] = products;
      } else {
        // With the intrinsic, GCC adds in a tree, whose branches push the weights out of the registers.
        asm volatile("vpaddw %1, %0, %0" : "+x"(halves[token]) : "x"(products));
      }
    }
  }
  PAGEWISE_UNROLL
  for (int token = 0; token < kTokens; ++token) {
    const Floats whole = toFloats(_mm256_madd_epi16(halves[token], splatWord(0x00010001)));
    const Floats centred =
        _mm256_fnmadd_ps(weights.minima, splat(inputs[token].codeSum), mul(whole, weights.scales));
    sums[token] = mulAdd(centred, splat(inputs[token].scale), sums[token]);
  }
}

// kTokens is 0 for any number of them.
template <class Weights, int kTokens>
PAGEWISE_INLINE void multiplyStrips(const MatrixTile& tile) {
  constexpr size_t kAhead = 2048;
  constexpr size_t kBlockBytes = Weights::kBytes / Weights::kBlocks;
  const int tokens = kTokens > 0 ? kTokens : tile.tokens;
  const std::byte* data = tile.weights;
  for (int strip = 0; strip < tile.strips; ++strip) {
    Floats sums[kTokens > 0 ? kTokens : kMatrixTileTokens];
    for (int token = 0; token < tokens; ++token) sums[token] = splat(0);
    const InputBlock* input = tile.inputs;
    for (int first = 0; first < tile.blocks; first += Weights::kBlocks, data += Weights::kBytes) {
      PAGEWISE_UNROLL
      for (int block = 0; block < Weights::kBlocks; ++block) {
        for (size_t at = 0; at < kBlockBytes; at += kLineBytes)
          prefetch(data + kAhead + block * kBlockBytes + at);
        const WeightBlock weights = Weights::unpack(data, block);
        int token = 0;
        for (; token + 4 <= tokens; token += 4) addBlock<4>(sums + token, weights, input + token);
        for (; token < tokens; ++token) addBlock<1>(sums + token, weights, input + token);
        input += tokens;
      }
    }
    for (int token = 0; token < tokens; ++token)
      store(tile.outputs + token * tile.outputStride + strip * kStripRows, swapMiddleRows(sums[token]));
  }
}

template <class Weights>
void multiplyMatrix(const MatrixTile& tile) {
  tile.tokens == 1 ? multiplyStrips<Weights, 1>(tile) : multiplyStrips<Weights, 0>(tile);
}

constexpr MatrixKernel kMatrixKernel = {roundInputs,
                                        {multiplyMatrix<SymmetricWeights>, multiplyMatrix<NestedWeights>}};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
