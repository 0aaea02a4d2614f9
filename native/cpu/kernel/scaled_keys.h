// Q·K for i16 and i8. The query has one scale too, so a whole dot product is one exact integer, in any order.
// row_scale.h shows that it fits.
#pragma once

#include "cpu/kernel/float_keys.h"
#include "cpu/kernel/row_scale.h"
#include "cpu/kernel/scaled_panels.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// The words of a packed query.
constexpr int kQueryScaleAt = 0;  // times the layer's
constexpr int kQueryStartAt = 1;  // the integer at which a sum starts, which takes the 128 off unsigned codes
constexpr int kQueryCodesAt = 2;

template <class Dot, KvType kType>
void packScaledQuery(const Block& block, int row, const float* query) {
  constexpr bool kUnsignedKeys = elementOf(kType) == Element::kInt8 && !Dot::kSignedCodes;
  const PaddedRow padded(query, block.keyDim);
  const float scale = leastScale(padded, {Dot::kLargestCode, Dot::kDepth == 2});
  const Floats toCode = splat(scale == 0 ? 0 : 1 / scale);
  float* const packed = block.queries + row * block.queryStride;
  Floats total = splat(0);
  for (int first = 0; first < padded.size(); first += kQuantBlock) {
    const float* values = padded.data() + first;
    float* words = packed + kQueryCodesAt + first / Dot::kDepth;
    const auto codesAt = [&](int i) { return codesOf(loadFloats(values + i), toCode); };
    if constexpr (elementOf(kType) == Element::kInt16) {
      for (int i = 0; i < kQuantBlock; i += 2 * kLanes)
        store(words + i / 2, lowHalves(codesAt(i), codesAt(i + kLanes)));
    } else {
      Dot::pack(values, toCode, words);
    }
    // Exact: with these limits the magnitudes add up to less than 2^24.
    for (int i = 0; kUnsignedKeys && i < kQuantBlock; i += kLanes)
      total = add(total, sub(asFloats(codesAt(i)), splat(kRounder)));
  }
  packed[kQueryScaleAt] = scale * block.scale;
  const int32_t start = kUnsignedKeys ? -128 * static_cast<int32_t>(sumOf(total)) : 0;
  std::memcpy(packed + kQueryStartAt, &start, sizeof start);
}

template <class Panel, int kRows, int kPanels>
PAGEWISE_NOINLINE void scoreScaledTile(const Block& block, const Panel* panels, const float* keyScales,
                                       int firstRow, int firstPage) {
  const size_t stride = block.queryStride;
  const float* const packed = block.queries + firstRow * stride;
  Words sums[kRows][kPanels * kPanelVectors];
  forEachVector(sums, [&](Words& sum, int row, int) {
    sum = Panel::Dot::broadcast(packed + row * stride + kQueryStartAt);
  });

  const float* queries = packed + kQueryCodesAt;
  const int lines = linesFor<Panel>(block.keyDim);
  int line = 0;
  // Head sizes are multiples of 8, which is at least 2 lines.
  do {
    multiplyLine(sums, panels, line, queries, stride);
    multiplyLine(sums, panels, line + 1, queries + Panel::kStepsPerLine, stride);
    queries += 2 * Panel::kStepsPerLine;
  } while ((line += 2) < lines);

  forgetMemory();
  float* scores = block.scores + firstRow * kBlockKeys + firstPage * kPageTokens;
  keyScales += firstPage * kPageTokens;
  Floats queryScale;
  forEachVector(sums, [&](Words sum, int row, int key) {
    if (key == 0) queryScale = splat(packed[row * stride + kQueryScaleAt]);
    store(scores + row * kBlockKeys + key, mul(toFloats(sum), mul(loadFloats(keyScales + key), queryScale)));
  });
}

template <class Dot, KvType kType>
void scoreScaledKeys(const Block& block) {
  using Panel = ScaledPanel<Dot, kType, Role::kKey>;
  const size_t scalesAt = kPageTokens * codeBytes(kType, block.keyDim);
  alignas(kLineBytes) float scales[kBlockKeys];
  loadScales(block, scalesAt, scales);
  const auto open = [&](int page, int /*slot*/) {
    prefetch(block.ahead[page] + scalesAt);
    return Panel{block.pages[page], block.ahead[page]};
  };
  const auto tile = [&]<class Read>(auto rows, auto width, const Read* panels, int firstRow, int page) {
    scoreScaledTile<Read, decltype(rows)::value, decltype(width)::value>(block, panels, scales, firstRow,
                                                                         page);
  };
  if (block.rows <= Panel::kDirectRows) return scorePages<Panel, Panel::kMaxRows>(block, open, tile);
  const auto stage = [&](int page, int slot) -> StagedPanel<Dot> {
    if constexpr (!Panel::kWidens && !Panel::kCentres) return {block.pages[page]};
    std::byte* to = block.stage + slot * kLineBytes * block.keyDim / Dot::kDepth;
    stageLines<2>(open(page, slot), linesFor<Panel>(block.keyDim), to);
    return {to};
  };
  scorePages<StagedPanel<Dot>, kGroupRows>(block, stage, tile);
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
