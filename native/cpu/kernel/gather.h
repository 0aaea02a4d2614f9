// For sparse layers: turns scattered rows into f32 panels, which the dense kernels then read.
#pragma once

#include "cpu/kernel/row_reader.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// A strip of a panel is 16 keys by 16 columns.
constexpr int kStripFloats = kPageTokens * kPanelLanes;

// Into a strip for every 16 columns.
template <KvType kType, int kColumns>
PAGEWISE_INLINE void decodeStrips(const std::byte* from, const BlockScales& scales, float* to) {
  PAGEWISE_UNROLL
  for (int column = 0; column < kColumns; column += kLanes)
    store(to + column / kPanelLanes * kStripFloats + column % kPanelLanes,
          readColumns<kType>(from, column, scales));
}

template <KvType kType>
void gatherRows(const Gather& gather) {
  constexpr int kStep = hasBlocks(kType) ? kQuantBlock : kPanelLanes;
  constexpr size_t kStepBytes = columnAt(kType, kStep) - columnAt(kType, 0);
  const size_t first = columnAt(kType, gather.firstColumn);
  const size_t end = columnAt(kType, gather.endColumn);
  for (int key = 0; key < gather.count; ++key) {
    const std::byte* from = gather.rows[key];
    float* to = gather.panel + key * kPanelLanes;
    for (size_t at = first; at < end; at += kLineBytes) prefetch(gather.ahead[key] + at);
    prefetch(gather.ahead[key] + end - 1);
    size_t at = first;
    for (; at + kStepBytes <= end; at += kStepBytes, to += kStep * kPageTokens) {
      decodeStrips<kType, kStep>(from + at, readScales<kType>(from, at), to);
    }
    if constexpr (!hasBlocks(kType)) {
      if (at == end) continue;
      std::byte half[kStepBytes] = {};
      std::memcpy(half, from + at, kStepBytes / 2);
      decodeStrips<kType, kStep>(half, readScales<kType>(from, at), to);
    }
  }
}

inline void transposeStrips(float* panel, int strips) {
  for (float* strip = panel; strip < panel + strips * kStripFloats; strip += kStripFloats) {
    const auto transposed = [&](int row, int column, Floats(&square)[kLanes]) {
      PAGEWISE_UNROLL
      for (int i = 0; i < kLanes; ++i) square[i] = loadFloats(strip + (row + i) * kPanelLanes + column);
      transpose(square);
    };
    const auto put = [&](int row, int column, const Floats(&square)[kLanes]) {
      PAGEWISE_UNROLL
      for (int i = 0; i < kLanes; ++i) store(strip + (row + i) * kPanelLanes + column, square[i]);
    };
    PAGEWISE_UNROLL
    for (int row = 0; row < kPanelLanes; row += kLanes) {
      Floats upper[kLanes];
      Floats lower[kLanes];
      transposed(row, row, upper);
      put(row, row, upper);
      PAGEWISE_UNROLL
      for (int column = row + kLanes; column < kPanelLanes; column += kLanes) {
        transposed(row, column, upper);
        transposed(column, row, lower);
        put(row, column, lower);
        put(column, row, upper);
      }
    }
  }
}

inline void sumHeads(const float* scores, int heads, const float* weights, float* ranks) {
  Floats sums[kBlockKeys / kLanes];
  for (Floats& sum : sums) sum = splat(0);
  for (int head = 0; head < heads; ++head, scores += kBlockKeys) {
    const Floats weight = splat(weights == nullptr ? 1 : weights[head]);
    PAGEWISE_UNROLL
    for (int key = 0; key < kBlockKeys; key += kLanes) {
      sums[key / kLanes] = mulAdd(max(splat(0), loadFloats(scores + key)), weight, sums[key / kLanes]);
    }
  }
  // Adding zero makes the two zeros one, so that they tie.
  for (int key = 0; key < kBlockKeys; key += kLanes) store(ranks + key, add(sums[key / kLanes], splat(0)));
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
