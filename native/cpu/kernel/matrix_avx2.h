// Products with quantised weights on VPMADDUBSW. Each block of 32 columns is one exact integer, and blocks
// are added in column order, so a token's bits do not depend on the other tokens.
#pragma once

#include "cpu/kernel/matrix_weights_avx2.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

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
    // Added as floats, so that an input that is not finite makes the sum NaN, and with it the scale.
    to->codeSum = sumOf(add(add(rounded(0), rounded(1)), add(rounded(2), rounded(3))));
    to->scale = largest * (1.0F / INT8_MAX) + 0 * to->codeSum;
  }
}

// `sums` is [kTokens][kStrips].
template <int kTokens, int kStrips, class Unpacked>
PAGEWISE_INLINE void addBlock(Floats* sums, const Unpacked* weights, const InputBlock* inputs) {
  Words integers[kTokens][kStrips];
  PAGEWISE_UNROLL
  for (int i = 0; i < kBlockWords; ++i) {
    decltype(weights->load(i)) codes[kStrips];
    PAGEWISE_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) codes[strip] = weights[strip].load(i);
    PAGEWISE_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const Floats columns = _mm256_broadcast_ss(reinterpret_cast<const float*>(inputs[token].codes) + i);
      PAGEWISE_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        const Words products = Unpacked::multiply(codes[strip], asWords(columns));
        if (i == 0) {
          integers[token][strip] = products;
        } else {
          Unpacked::add(integers[token][strip], products);
        }
      }
    }
  }
  forEachVector(integers, [&](Words integer, int token, int row) {
    // Or GCC holds the strips' scales in registers, and spills every sum to make room.
    if (kStrips > 1 && row == 0) forgetMemory();
    Floats& sum = sums[token * kStrips + row / kStripRows];
    sum = mulAdd(weights[row / kStripRows].scale(integer, inputs[token]), splat(inputs[token].scale), sum);
  });
}

PAGEWISE_INLINE void addBlockToToken(Floats& sum, const ByteBlock& weights, const InputBlock& input) {
  addBlock<1, 1>(&sum, &weights, &input);
}

// The codes are still in lines.
PAGEWISE_INLINE void addBlockToToken(Floats& sum, const NibbleBlock& weights, const InputBlock& input) {
  Words halves[2] = {};
  PAGEWISE_UNROLL
  for (int i = 0; i < kBlockWords; ++i) {
    const Words columns = _mm256_broadcastq_epi64(_mm_loadu_si64(input.codes + i / 2 * 8));
    halves[i % 2] = _mm256_add_epi16(halves[i % 2], NibbleBlock::multiply(weights.codes[i], columns));
  }
  const Words integer =
      _mm256_add_epi16(wordsOfRows<0>(halves[0], halves[1]), wordsOfRows<1>(halves[0], halves[1]));
  sum = mulAdd(weights.scale(integer, input), splat(input.scale), sum);
}

// Two strips share each broadcast of an input, and fill a cache line of the outputs.
constexpr int kStripsAtOnce = 2;

template <class Unpacked>
PAGEWISE_NOINLINE void addBlockToTokens(Floats* sums, const Unpacked* weights, const InputBlock* inputs,
                                        int tokens) {
  constexpr int kMost = Unpacked::kSums / kStripsAtOnce;
  for (; tokens > 0; tokens -= kMost, sums += Unpacked::kSums, inputs += kMost) {
    withCount<kMost>(tokens, [&](auto count) __attribute__((always_inline)) {
      addBlock<decltype(count)::value, kStripsAtOnce>(sums, weights, inputs);
    });
    forgetMemory();
  }
}

// Calls visit(index, unpack) for each block of a strip. unpack(offset) gives that block of the strip which
// starts `offset` bytes after this one, and prefetches as many bytes from `ahead` bytes further on.
template <class Weights, bool kAsLines = false, class Visit>
PAGEWISE_INLINE void overBlocks(const std::byte* strip, int blocks, size_t ahead, Visit visit) {
  constexpr size_t kBlockBytes = stripBlockBytes(Weights::kType);
  const std::byte* next = strip + ahead;
  for (int first = 0; first < blocks; first += Weights::kBlocks, strip += Weights::kStep) {
    PAGEWISE_UNROLL
    for (int block = 0; block < Weights::kBlocks; ++block, next += kBlockBytes) {
      visit(first + block, [&](size_t offset) __attribute__((always_inline)) {
        for (size_t at = 0; at < kBlockBytes; at += kLineBytes) prefetch(next + offset + at);
        return Weights::template unpack<kAsLines>(strip + offset, block, blocks);
      });
    }
  }
}

// One token is bound by memory, which is quickest when read in order.
template <class Weights>
void multiplyToken(const MatrixTile& tile) {
  const size_t stripBytes = tile.blocks * stripBlockBytes(Weights::kType);
  // Rows that are not interleaved are all needed as soon as their strip starts.
  const size_t ahead = 2048 + (Weights::kType == MatrixType::kQ8_0 ? stripBytes : 0);
  for (int strip = 0; strip < tile.strips; ++strip) {
    Floats sum = splat(0);
    overBlocks<Weights, true>(tile.weights + strip * stripBytes, tile.blocks, ahead,
                              [&](int block, auto unpack) __attribute__((always_inline)) {
                                addBlockToToken(sum, unpack(0), tile.inputs[block]);
                              });
    store(tile.outputs + strip * kStripRows, swapMiddleRows(sum));
  }
}

template <class Weights>
void multiplyMatrix(const MatrixTile& tile) {
  if (tile.tokens == 1) return multiplyToken<Weights>(tile);
  const size_t stripBytes = tile.blocks * stripBlockBytes(Weights::kType);
  for (int strip = 0; strip < tile.strips; strip += kStripsAtOnce) {
    // A last strip that has no partner is computed twice.
    const int strips = lesser(kStripsAtOnce, tile.strips - strip);
    Floats sums[kMatrixTileTokens * kStripsAtOnce];
    for (int i = 0; i < tile.tokens * kStripsAtOnce; ++i) sums[i] = splat(0);
    overBlocks<Weights>(tile.weights + strip * stripBytes, tile.blocks, kStripsAtOnce * stripBytes,
                        [&](int block, auto unpack) __attribute__((always_inline)) {
                          const decltype(unpack(0)) weights[] = {unpack(0),
                                                                 unpack((strips - 1) * stripBytes)};
                          addBlockToTokens(sums, weights, tile.inputs + block * tile.tokens, tile.tokens);
                        });
    for (int token = 0; token < tile.tokens; ++token) {
      float* outputs = tile.outputs + token * tile.outputStride + strip * kStripRows;
      for (int i = 0; i < strips; ++i)
        store(outputs + i * kStripRows, swapMiddleRows(sums[token * kStripsAtOnce + i]));
    }
  }
}

constexpr MatrixKernel kMatrixKernel = {
    roundInputs,
    {multiplyMatrix<SymmetricWeights>, multiplyMatrix<NestedWeights>, multiplyMatrix<PlainWeights>}};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
