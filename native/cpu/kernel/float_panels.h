// Panels of f32, f16 and bf16, read straight from a page. ../page_layout.h has the layouts.
#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

template <KvType kStored>
struct FloatPanel {
  using Dot = FloatDot;
  static constexpr KvType kType = kStored;
  static constexpr int kStepsPerLine = sizeof(float) / codeBytes(kType, 1);
  // With more rows than this, a panel is converted once, if it needs that, and read without prefetching.
  static constexpr int kDirectRows = elementOf(kType) == Element::kF32 ? kStreamingRows : 3 * kGroupRows;
  // A taller tile saves conversions, but is narrower, and so reads fewer pages at once.
  static constexpr int kMaxRows = elementOf(kType) == Element::kF32 ? kGroupRows : rowsFor(1);

  const std::byte* data;
  const std::byte* ahead;

  void prefetchLine(int line) const { prefetch(ahead + line * kLineBytes); }

  PAGEWISE_INLINE Floats load(int line, int step, int vector) const {
    const std::byte* from = data + line * kLineBytes;
    if constexpr (elementOf(kType) == Element::kF32) {
      return loadFloats(from + vector * kVectorBytes);
    } else if constexpr (elementOf(kType) == Element::kF16) {
      return loadHalves(from + (step * kLineBytes + vector * kVectorBytes) / 2);
    } else {
      const Words pairs = loadWords(from + vector * kVectorBytes);
      return asFloats(step == 0 ? shiftLeft(pairs, 16) : bitAnd(pairs, splatWord(0xffff0000)));
    }
  }
};

// Lines that hold `depth` values in each lane.
template <class Panel>
constexpr int linesFor(int depth) {
  return depth / (Panel::kStepsPerLine * Panel::Dot::kDepth);
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
