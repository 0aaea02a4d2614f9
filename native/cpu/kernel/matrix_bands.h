// The loop over a packed matrix that the products of all types share. A lane is a row, and a row's slices are
// added in column order, so a token's bits depend neither on the other tokens nor on the tile.
#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

constexpr int kBandStrips = kBandRows / kLanes;
// The register tile is kTileTokens by this many strips, which share each broadcast of an input.
constexpr int kTileStrips = 2;

// A loop's bound, hidden from GCC. It unrolls two turns whatever it is told, which doubles the time to
// compile.
PAGEWISE_INLINE int hidden(int bound) {
  asm("" : "+r"(bound));
  return bound;
}

PAGEWISE_INLINE int stripsBound() { return kBandStrips == kTileStrips ? kBandStrips : hidden(kBandStrips); }

// One block of one strip, in the layout of weight_packing.h.
struct StripBlock {
  const std::byte* words;
  const std::byte* fields;

  PAGEWISE_INLINE Words word(int i) const { return loadWords(words + i * kBandRows * sizeof(uint32_t)); }
  PAGEWISE_INLINE const std::byte* field(int i) const { return fields + i * kBandRows * sizeof(uint16_t); }
  PAGEWISE_INLINE Floats half(int i) const { return loadHalves(field(i)); }
};

template <class Type>
PAGEWISE_INLINE Type stripOf(const std::byte* block, int strip) {
  constexpr WeightFormat kFormat = Type::kFormat;
  constexpr int kWordBytes = kFormat.blockBytes - kFormat.fields * kFormat.fieldBytes;
  Type weights;
  weights.words = block + strip * kVectorBytes;
  weights.fields = block + kWordBytes * kBandRows + strip * kLanes * kFormat.fieldBytes;
  return weights;
}

// Asks for part `part` of a later block. Asking for all of one at once would stall the arithmetic.
template <class Type, int kParts>
PAGEWISE_INLINE void prefetchPart(const std::byte* block, int part, [[maybe_unused]] bool streams) {
  constexpr size_t kBytes = Type::kFormat.blockBytes * kBandRows;
  constexpr size_t kAhead = kBytes + 1024;
  const auto overLines = [&](auto fetch) __attribute__((always_inline)) {
    PAGEWISE_UNROLL
    for (size_t at = 0; at < kBytes / kParts; at += kLineBytes)
      fetch(block + kAhead + part * (kBytes / kParts) + at);
  };
#ifdef PAGEWISE_PREFETCHES_ONCE
  if (streams) return overLines(prefetchOnce);
#endif
  overLines(prefetch);
}

// Adds one block of a band to `sums`, which is [tokens][kBandStrips].
using AddBlock = void (*)(Floats* sums, const std::byte* block, const std::byte* inputs, int tokens,
                          bool streams);

inline void multiplyBands(const MatrixTile& tile, const WeightFormat& format, size_t inputBytes,
                          AddBlock add) {
  const size_t inputsStep = format.blockColumns / kSliceColumns * inputBytes * tile.tokens;
  const std::byte* block = tile.weights;
  for (int row = 0; row < tile.rows; row += kBandRows) {
    Floats sums[kMatrixTileTokens * kBandStrips];
    for (int i = 0; i < tile.tokens * kBandStrips; ++i) sums[i] = splat(0);
    for (int token = 0; token < tile.tokens; ++token) {
      const float* outputs = tile.outputs[token] + tile.firstRow + row;
      for (int i = 0; i < kBandRows && row + i < tile.rows; i += kLineBytes / sizeof(float))
        prefetch(outputs + i);
    }
    for (int i = 0; i < tile.blocks; ++i, block += format.blockBytes * kBandRows)
      add(sums, block, tile.inputs + i * inputsStep, tile.tokens, tile.streams);
    for (int token = 0; token < tile.tokens; ++token) {
      float* outputs = tile.outputs[token] + tile.firstRow + row;
      if (row + kBandRows <= tile.rows) {
        std::memcpy(outputs, sums + token * kBandStrips, kBandRows * sizeof(float));
      } else {
        std::memcpy(outputs, sums + token * kBandStrips, (tile.rows - row) * sizeof(float));
      }
    }
  }
}

// Calls visit(Count<tokens>, first token) for as few register tiles as cover the tokens.
template <int kMost, class Visit>
PAGEWISE_INLINE void overTokens(int tokens, Visit visit) {
  for (int first = 0; first < tokens; first += kMost) {
    withCount<kMost>(tokens - first, [&](auto count) __attribute__((always_inline)) { visit(count, first); });
    forgetMemory();
  }
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
