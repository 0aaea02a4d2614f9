// P·V for quantised values, decoded to f32 on the way. x86 takes integer_values.h instead.
#pragma once

#include "cpu/kernel/quant_tile.h"
#include "cpu/kernel/values_in_keys.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// Masking a byte where it lies saves a shift, and leaves its code times kByteWeights' reciprocal. The top
// byte would turn the sign, so it is shifted.
constexpr float kByteWeights[kPanelLanes] = {1, 0x1p-8F, 0x1p-16F, 1, 1, 0x1p-8F, 0x1p-16F, 1,
                                             1, 0x1p-8F, 0x1p-16F, 1, 1, 0x1p-8F, 0x1p-16F, 1};

PAGEWISE_INLINE Floats byteInPlace(Words codes, int byte) {
  return toFloats(byte == 3 ? shiftRight(codes, 24) : bitAnd(codes, splatWord(0xffU << 8 * byte)));
}

// One strip of a quantised tile, which gives exactly the stored values. A line is a word row of four keys.
template <KvType kType>
struct QuantValuePanel {
  using Dot = FloatDot;
  using Tile = QuantTile<kType>;
  static constexpr int kStepsPerLine = 4;
  static constexpr int kDirectRows = kQuantDirectRows;
  static constexpr int kMaxRows = kQuantTileRows;

  const std::byte* tile;
  const std::byte* ahead;
  int half;
  float scales[kPageTokens];
  float minima[kPageTokens];

  PAGEWISE_INLINE void prefetchLine(int line) const { Tile::prefetchRow(ahead, half, line); }
  PAGEWISE_INLINE Floats load(int line, int step, int vector) const {
    const int key = line * kStepsPerLine + step;
    const Floats code = byteInPlace(Tile::codes(tile, half, line, vector), step);
    return mulAdd(code, splat(scales[key]), splat(minima[key]));
  }
};

template <KvType kType>
PAGEWISE_INLINE void openStrip(QuantValuePanel<kType>& panel, const Block& block, int page, int strip,
                               std::byte* /*scratch*/) {
  using Tile = QuantTile<kType>;
  const size_t at = block.valuesAt + strip / 2 * Tile::kBytes;
  panel.tile = block.pages[page] + at;
  panel.ahead = block.ahead[page] + at;
  panel.half = strip % 2;
  for (int vector = 0; vector < kPanelVectors; ++vector) {
    const int key = vector * kLanes;
    store(panel.scales + key, mul(Tile::scales(panel.tile, vector), loadFloats(kByteWeights + key)));
    store(panel.minima + key, Tile::minima(panel.tile, vector));
  }
  for (int key = writtenIn(block, page); key < kPageTokens; ++key) panel.scales[key] = panel.minima[key] = 0;
}

template <KvType kType>
struct KeyColumn<kType, true> {
  static PAGEWISE_INLINE Floats load(const std::byte* page, int strip, int lane, int vector) {
    using Tile = QuantTile<kType>;
    const std::byte* tile = page + strip / 2 * Tile::kBytes;
    const Floats code = byteInPlace(Tile::codes(tile, strip % 2, lane / 4, vector), lane % 4);
    return mulAdd(code, mul(Tile::scales(tile, vector), splat(kByteWeights[lane])),
                  Tile::minima(tile, vector));
  }
};

// Adds the value kernels of the quantised types.
template <int kIndex = 0>
constexpr Target withDecodedValues(Target target) {
  constexpr auto kType = static_cast<KvType>(kIndex);
  if constexpr (hasBlocks(kType)) {
    target.values[kIndex] = {instructionOf<FloatDot>(), softmaxBlock,
                             accumulateValues<QuantValuePanel<kType>>};
    target.valuesInKeys[kIndex] = {instructionOf<FloatDot>(), softmaxBlock, accumulateValuesInKeys<kType>};
  }
  if constexpr (kIndex + 1 < kKvTypeCount) return withDecodedValues<kIndex + 1>(target);
  return target;
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
