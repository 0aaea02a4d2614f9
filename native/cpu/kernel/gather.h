// For sparse layers: turns scattered rows into f32 panels, which the dense kernels then read.
#pragma once

#include "cpu/kernel/register_tile.h"
#include "cpu/row_bytes.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// A strip of a panel is 16 keys by 16 columns.
constexpr int kStripFloats = kPageTokens * kPanelLanes;

constexpr uint32_t kLaneBits[kMaxLanes] = {0x1,   0x2,   0x4,   0x8,   0x10,   0x20,   0x40,   0x80,
                                           0x100, 0x200, 0x400, 0x800, 0x1000, 0x2000, 0x4000, 0x8000};

template <KvType kType>
PAGEWISE_INLINE void decodeStrip(const std::byte* from, float* to) {
  PAGEWISE_UNROLL
  for (int lane = 0; lane < kPanelLanes; lane += kLanes) {
    const std::byte* values = from + rowBytes(kType, lane);
    if constexpr (kType == KvType::kF32) store(to + lane, loadFloats(values));
    if constexpr (kType == KvType::kF16) store(to + lane, loadHalves(values));
    if constexpr (kType == KvType::kBf16) store(to + lane, shiftLeft(loadShorts(values), 16));
  }
}

// Into two strips. The products are exact, so these are the stored values on every instruction set.
template <KvType kType>
PAGEWISE_INLINE void decodeBlock(const std::byte* block, float* to) {
  constexpr int kBits = infoOf(kType).bits;
  const Floats scale = splatHalf(block);
  const Floats minimum =
      infoOf(kType).storesMinimum ? splatHalf(block + 2) : mul(scale, splat(-(1 << (kBits - 1))));
  const std::byte* codes = block + blockCodesAt(kType);
  uint32_t highBits = 0;
  if constexpr (kBits == 5) std::memcpy(&highBits, block + blockHighBitsAt(kType), sizeof highBits);
  PAGEWISE_UNROLL
  for (int column = 0; column < kQuantBlock; column += kLanes) {
    float* values = to + column / kPanelLanes * kStripFloats + column % kPanelLanes;
    if constexpr (kBits == 8) {
      store(values, mul(toFloats(loadSignedBytes(codes + column)), scale));
    } else {
      const Words pairs = loadSignedBytes(codes + column % kPanelLanes);
      Floats code = toFloats(bitAnd(shiftRight(pairs, column / kPanelLanes * 4), splatWord(0x0f)));
      if constexpr (kBits == 5) {
        const Words bit = bitAnd(splatWord(highBits >> column), loadWords(kLaneBits));
        code = mulAdd(min(toFloats(bit), splat(1)), splat(16), code);
      }
      store(values, mulAdd(code, scale, minimum));
    }
  }
}

template <KvType kType>
void gatherRows(const Gather& gather) {
  constexpr int kStep = infoOf(kType).quantised ? kQuantBlock : kPanelLanes;
  constexpr size_t kStepBytes = rowBytes(kType, kStep);
  const size_t first = rowBytes(kType, gather.firstColumn);
  const size_t end = rowBytes(kType, gather.endColumn);
  for (int key = 0; key < gather.count; ++key) {
    const std::byte* from = gather.rows[key];
    float* to = gather.panel + key * kPanelLanes;
    for (size_t at = first; at < end; at += kLineBytes) prefetch(gather.ahead[key] + at);
    prefetch(gather.ahead[key] + end - 1);
    size_t at = first;
    for (; at + kStepBytes <= end; at += kStepBytes, to += kStep * kPageTokens) {
      if constexpr (infoOf(kType).quantised) {
        decodeBlock<kType>(from + at, to);
      } else {
        decodeStrip<kType>(from + at, to);
      }
    }
    if constexpr (!infoOf(kType).quantised) {
      if (at == end) continue;
      std::byte half[kStepBytes] = {};
      std::memcpy(half, from + at, kStepBytes / 2);
      decodeStrip<kType>(half, to);
    }
  }
}

inline void turnStrips(float* panel, int strips) {
  for (float* strip = panel; strip < panel + strips * kStripFloats; strip += kStripFloats) {
    const auto turned = [&](int row, int column, Floats(&square)[kLanes]) {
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
      turned(row, row, upper);
      put(row, row, upper);
      PAGEWISE_UNROLL
      for (int column = row + kLanes; column < kPanelLanes; column += kLanes) {
        turned(row, column, upper);
        turned(column, row, lower);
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
