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

// `sums` is [kTokens][kStrips].
template <int kTokens, int kStrips>
PAGEWISE_INLINE void addBlock(Floats* sums, const WeightBlock* weights, const InputBlock* inputs) {
  Words halves[kTokens][kStrips];
  PAGEWISE_UNROLL
  for (int i = 0; i < kInputBlockColumns / 4; ++i) {
    Words codes[kStrips];
    PAGEWISE_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) codes[strip] = weights[strip].codes[i];
    PAGEWISE_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const Floats columns = _mm256_broadcast_ss(reinterpret_cast<const float*>(inputs[token].codes) + i);
      PAGEWISE_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        const Words products = _mm256_maddubs_epi16(codes[strip], asWords(columns));
        if (i == 0) {
          halves[token][strip] = products;
        } else {
          // With the intrinsic, GCC adds in a tree, whose branches do not fit in the registers.
          asm volatile("vpaddw %1, %0, %0" : "+x"(halves[token][strip]) : "x"(products));
        }
      }
    }
  }
  forEachVector(halves, [&](Words pairs, int token, int row) {
    // Or GCC holds the strips' scales in registers, and spills every sum to make room.
    if (kStrips > 1 && row == 0) forgetMemory();
    const WeightBlock& own = weights[row / kStripRows];
    const Floats whole = toFloats(_mm256_madd_epi16(pairs, splatWord(0x00010001)));
    const Floats centred = _mm256_fnmadd_ps(own.minima, splat(inputs[token].codeSum), mul(whole, own.scales));
    Floats& sum = sums[token * kStrips + row / kStripRows];
    sum = mulAdd(centred, splat(inputs[token].scale), sum);
  });
}

// Two strips share each broadcast of an input, and fill a cache line of the outputs.
constexpr int kStripsAtOnce = 2;

PAGEWISE_NOINLINE inline void addBlockToTokens(Floats* sums, const WeightBlock* weights,
                                               const InputBlock* inputs, int tokens) {
  constexpr int kMost = kAccumulators / kStripsAtOnce;
  for (; tokens > 0; tokens -= kMost, sums += kAccumulators, inputs += kMost) {
    withCount<kMost>(tokens, [&](auto count) __attribute__((always_inline)) {
      addBlock<decltype(count)::value, kStripsAtOnce>(sums, weights, inputs);
    });
    forgetMemory();
  }
}

// Calls visit(index, unpack) for each block of a strip. unpack(offset) gives that block of the strip which
// starts `offset` bytes after this one, and prefetches `ahead` bytes further on.
template <class Weights, class Visit>
PAGEWISE_INLINE void overBlocks(const std::byte* strip, int blocks, size_t ahead, Visit visit) {
  for (int first = 0; first < blocks; first += Weights::kBlocks, strip += Weights::kBytes) {
    PAGEWISE_UNROLL
    for (int block = 0; block < Weights::kBlocks; ++block) {
      visit(first + block, [&](size_t offset) __attribute__((always_inline)) {
        for (size_t at = 0; at < kWeightBlockBytes; at += kLineBytes)
          prefetch(strip + offset + ahead + block * kWeightBlockBytes + at);
        return Weights::unpack(strip + offset, block);
      });
    }
  }
}

// One token is bound by memory, which is quickest when read in order.
template <class Weights>
void multiplyToken(const MatrixTile& tile) {
  constexpr size_t kAhead = 2048;
  const size_t stripBytes = tile.blocks * kWeightBlockBytes;
  for (int strip = 0; strip < tile.strips; ++strip) {
    Floats sum = splat(0);
    overBlocks<Weights>(tile.weights + strip * stripBytes, tile.blocks, kAhead,
                        [&](int block, auto unpack) __attribute__((always_inline)) {
                          const WeightBlock weights = unpack(0);
                          addBlock<1, 1>(&sum, &weights, tile.inputs + block);
                        });
    store(tile.outputs + strip * kStripRows, swapMiddleRows(sum));
  }
}

template <class Weights>
void multiplyMatrix(const MatrixTile& tile) {
  static_assert(Weights::kBytes == Weights::kBlocks * kWeightBlockBytes);
  if (tile.tokens == 1) return multiplyToken<Weights>(tile);
  const size_t stripBytes = tile.blocks * kWeightBlockBytes;
  for (int strip = 0; strip < tile.strips; strip += kStripsAtOnce) {
    // A last strip that has no partner is computed twice.
    const int strips = lesser(kStripsAtOnce, tile.strips - strip);
    Floats sums[kMatrixTileTokens * kStripsAtOnce];
    for (int i = 0; i < tile.tokens * kStripsAtOnce; ++i) sums[i] = splat(0);
    overBlocks<Weights>(tile.weights + strip * stripBytes, tile.blocks, kStripsAtOnce * stripBytes,
                        [&](int block, auto unpack) __attribute__((always_inline)) {
                          const WeightBlock weights[] = {unpack(0), unpack((strips - 1) * stripBytes)};
                          addBlockToTokens(sums, weights, tile.inputs + block * tile.tokens, tile.tokens);
                        });
    for (int token = 0; token < tile.tokens; ++token) {
      float* outputs = tile.outputs + token * tile.outputStride + strip * kStripRows;
      for (int i = 0; i < strips; ++i)
        store(outputs + i * kStripRows, swapMiddleRows(sums[token * kStripsAtOnce + i]));
    }
  }
}

constexpr MatrixKernel kMatrixKernel = {roundInputs,
                                        {multiplyMatrix<SymmetricWeights>, multiplyMatrix<NestedWeights>}};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
