// P·V for quantised values, in integers. Over the keys of a block, a tile of 32 columns adds
//   step * Σ weight code * value code  +  Σ weight * value minimum
// to an output, where weight * value scale is rounded to 16 bits in units of `step`.
//
// This is for instruction sets on which dotPairs is no slower than two multiply-adds. The others take
// decoded_values.h.
#pragma once

#include "cpu/kernel/quant_keys.h"
#include "cpu/kernel/values.h"
#include "cpu/kernel/weight_codes.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

static_assert(int64_t{kBlockKeys} * INT16_MAX * UINT8_MAX <= INT32_MAX);

// One strip of a page's V. A line is a word row of four keys.
template <class IntegerDot, KvType kType>
struct CodeStrip {
  using Dot = IntegerDot;
  using Tile = QuantTile<kType>;
  static constexpr int kStepsPerLine = Dot::kStepsPerLine;

  const std::byte* tile;
  const std::byte* ahead;
  int half;

  PAGEWISE_INLINE void prefetchLine(int line) const { Tile::prefetchRow(ahead, half, line); }
  PAGEWISE_INLINE Words load(int line, int step, int vector) const {
    return Dot::operand(Tile::codes(tile, half, line, vector), step);
  }
};

constexpr int kStripLines = kTileWordRows / 2;

// The same strip of a page's K, for V in K. Four keys of a word row are a square of 4 by 4 bytes, whose
// transpose is four columns of V's word row.
template <class IntegerDot>
struct TransposedStrip {
  using Dot = IntegerDot;
  static constexpr int kStepsPerLine = Dot::kStepsPerLine;

  const std::byte* rows;  // K's four word rows for the strip, a byte to each code

  void prefetchLine(int /*line*/) const {}
  PAGEWISE_INLINE Words load(int line, int step, int vector) const {
    return Dot::operand(loadByteSquares(rows + vector * (kLanes / 4) * kLineBytes + line * 16, kLineBytes),
                        step);
  }
};

// `panels` is [page][kPanels].
template <class Panel, int kRows, int kPanels>
PAGEWISE_NOINLINE void addCodeTile(const Block& block, const Panel* panels, const WeightCodes& packed,
                                   int firstRow, int firstStrip, int firstPage, int endPage) {
  Words sums[kRows][kPanels * kPanelVectors];
  forEachVector(sums, [](Words& sum, int, int) { sum = splatWord(0); });
  const float* words = packed.words[firstRow] + firstPage * kPageTokens / 2;
  int page = firstPage;
  do {
    PAGEWISE_UNROLL_LINES
    for (int line = 0; line < kStripLines; ++line) {
      multiplyLine(sums, panels + page * kPanels, line, words + line * Panel::kStepsPerLine, kWeightWords);
    }
    words += kPageTokens / 2;
  } while (++page < endPage);
  addToOutputs(block, firstRow, firstStrip, sums, [&](Words sum, int row) {
    return mulAdd(toFloats(sum), splat(packed.steps[row]), splat(packed.offsets[row]));
  });
}

// Adds the block's values, which open(strip, slot) makes readable. `slot` is below 2 * kBlockPages.
template <class Dot, KvType kType, class Panel, int kMaxRows, class Open>
PAGEWISE_INLINE void addCodes(const Block& block, size_t valuesAt, Open open) {
  constexpr size_t kPackedAt = 2 * kStripBytes * kBlockPages;
  static_assert(kPackedAt + sizeof(WeightCodes) <= kStageBytes);
  auto& packed = *reinterpret_cast<WeightCodes*>(block.stage + kPackedAt);
  const Tiling<kMaxRows> tiling(block);
  Prefetcher prefetcher(block.ranges, block.valueDim / kPanelLanes * tiling.groups());
  for (int tile = 0; tile < block.valueDim / kQuantBlock; ++tile) {
    const size_t at = valuesAt + tile * tileBytes(kType);
    packWeights<kType>(block, at, packed);
    tiling.template overPanels<2>(0, 2, [&](auto width, int half) {
      constexpr int kPanels = decltype(width)::value;
      Panel panels[kBlockPages * kPanels];
      for (int page = block.firstPage; page < block.endPage; ++page) {
        for (int i = 0; i < kPanels; ++i) {
          const int slot = page * kPanels + i;
          panels[slot] =
              open(CodeStrip<Dot, kType>{block.pages[page] + at, block.ahead[page] + at, half + i}, slot);
        }
      }
      tiling.template overRows<kPanels>([&](auto rows, int firstRow, int firstPage, int endPage) {
        prefetcher.advance(kPanels);
        addCodeTile<Panel, decltype(rows)::value, kPanels>(block, panels, packed, firstRow, 2 * tile + half,
                                                           firstPage, endPage);
      });
    });
  }
}

template <class Strip>
PAGEWISE_INLINE auto stageStrip(const Block& block, const Strip& strip, int slot) {
  std::byte* staged = block.stage + slot * kStripBytes / 2;
  stageLines(strip, kStripLines, staged);
  return StagedCodePanel<typename Strip::Dot, false>{staged};
}

template <class Dot, KvType kType>
void accumulateCodes(const Block& block) {
  using Strip = CodeStrip<Dot, kType>;
  if (block.rows <= kQuantDirectRows) {
    return addCodes<Dot, kType, Strip, kQuantTileRows>(block, block.valuesAt,
                                                       [](Strip strip, int /*slot*/) { return strip; });
  }
  addCodes<Dot, kType, StagedCodePanel<Dot, false>, kGroupRows>(
      block, block.valuesAt, [&](Strip strip, int slot) { return stageStrip(block, strip, slot); });
}

template <class Dot, KvType kType>
void accumulateCodesInKeys(const Block& block) {
  addCodes<Dot, kType, StagedCodePanel<Dot, false>, kGroupRows>(
      block, 0, [&](CodeStrip<Dot, kType> strip, int slot) {
        if constexpr (elementOf(kType) == Element::kByte) {
          return stageStrip(block, TransposedStrip<Dot>{strip.tile + strip.half * kStripLines * kLineBytes},
                            slot);
        } else {
          Words rows[kStripLines][kPanelVectors];
          forEachVector(rows, [&](Words& codes, int row, int lane) {
            codes = QuantTile<kType>::codes(strip.tile, strip.half, row, lane / kLanes);
          });
          return stageStrip(block, TransposedStrip<Dot>{reinterpret_cast<const std::byte*>(rows)}, slot);
        }
      });
}

// Adds the value kernels of the quantised types.
template <class Dot, int kIndex = 0>
constexpr Target withIntegerValues(Target target) {
  constexpr auto kType = static_cast<KvType>(kIndex);
  if constexpr (hasBlocks(kType)) {
    target.values[kIndex] = {instructionOf<Dot>(), softmaxBlock, accumulateCodes<Dot, kType>};
    target.valuesInKeys[kIndex] = {instructionOf<Dot>(), softmaxBlock, accumulateCodesInKeys<Dot, kType>};
  }
  if constexpr (kIndex + 1 < kKvTypeCount) return withIntegerValues<Dot, kIndex + 1>(target);
  return target;
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
