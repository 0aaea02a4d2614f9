// P·V when V is the first columns of K (MLA). K has keys across the lanes and V needs columns there, so
// each strip is transposed while it is converted.
#pragma once

#include "cpu/kernel/values.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// Reads one column of a vector of keys. decoded_values.h does so for the quantised types.
template <KvType kType, bool kQuantised = hasBlocks(kType)>
struct KeyColumn {
  static PAGEWISE_INLINE Floats load(const std::byte* page, int strip, int lane, int vector) {
    using Panel = FloatPanel<kType>;
    const Panel panel{page + strip * kPageTokens * rowBytes(kType, kPanelLanes), nullptr};
    return panel.load(lane / Panel::kStepsPerLine, lane % Panel::kStepsPerLine, vector);
  }
};

// Writes a strip as f32 [key][lane], with zeros for stale keys.
template <KvType kType, int kWidth>
PAGEWISE_INLINE void transposeLanes(const std::byte* page, int strip, std::byte* to) {
  for (int keys = 0; keys < kPanelVectors; ++keys) {
    PAGEWISE_UNROLL
    for (int first = 0; first < kPanelLanes; first += kLanes) {
      Floats square[kLanes];
      PAGEWISE_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        square[i] = first + i < kWidth ? KeyColumn<kType>::load(page, strip, first + i, keys) : splat(0);
      }
      transpose(square);
      PAGEWISE_UNROLL
      for (int i = 0; i < kLanes; ++i)
        store(to + (keys * kLanes + i) * kLineBytes + first * sizeof(float), square[i]);
    }
  }
}

template <KvType kType>
PAGEWISE_NOINLINE void transposeStrip(const Block& block, int page, int strip, std::byte* to) {
  if (hasBlocks(kType) || (strip + 1) * kPanelLanes <= block.valueDim) {
    transposeLanes<kType, kPanelLanes>(block.pages[page], strip, to);
  } else {
    transposeLanes<kType, kPanelLanes / 2>(block.pages[page], strip, to);
  }
  const int written = writtenIn(block, page);
  if (written < kPageTokens) std::memset(to + written * kLineBytes, 0, (kPageTokens - written) * kLineBytes);
}

template <KvType kType>
void accumulateValuesInKeys(const Block& block) {
  addValues<StagedPanel<>, kGroupRows>(block, [&](StagedPanel<>& panel, int page, int strip, std::byte* to) {
    transposeStrip<kType>(block, page, strip, to);
    panel.data = to;
  });
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
