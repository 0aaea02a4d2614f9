// Q·K for keys stored as floats. Each score is one chain of multiply-adds in column order, whatever the
// shape of the register tile, so prefill and decode give the same bits.
#pragma once

#include "cpu/kernel/float_panels.h"
#include "cpu/kernel/probes.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

template <class Panel, int kRows, int kPanels>
PAGEWISE_NOINLINE void scoreTile(const Block& block, const Panel* panels, int firstRow, int firstPage) {
  Floats sums[kRows][kPanels * kPanelVectors];
  forEachVector(sums, [](Floats& sum, int, int) { sum = splat(0); });

  const size_t stride = block.queryStride;
  const float* queries = block.queries + firstRow * stride;
  const int lines = linesFor<Panel>(block.keyDim);
  // Head sizes are multiples of 8, which is at least 4 lines.
  for (int line = 0; line < lines; line += 2) {
    multiplyLine(sums, panels, line, queries, stride);
    multiplyLine(sums, panels, line + 1, queries + Panel::kStepsPerLine, stride);
    queries += 2 * Panel::kStepsPerLine;
  }

  float* scores = block.scores + firstRow * kBlockKeys + firstPage * kPageTokens;
  const Floats scale = splat(block.scale);
  forEachVector(
      sums, [&](Floats sum, int row, int key) { store(scores + row * kBlockKeys + key, mul(sum, scale)); });
}

// Scores the block's pages, which open(page, slot) turns into panels. `slot` is below kWidest.
template <class Panel, int kMaxRows, int kWidest = kMaxPanels, class Open, class ScoreTile>
PAGEWISE_INLINE void scorePages(const Block& block, Open open, ScoreTile scoreTile) {
  const Tiling<kMaxRows> tiling(block);
  tiling.template overPanels<kWidest>(block.firstPage, block.endPage, [&](auto width, int page) {
    constexpr int kPanels = decltype(width)::value;
    Panel panels[kPanels];
    for (int slot = 0; slot < kPanels; ++slot) panels[slot] = open(page + slot, slot);
    tiling.template overRows<kPanels>([&](auto rows, int firstRow, int firstPage, int endPage) {
      if (page < endPage && page + kPanels > firstPage) scoreTile(rows, width, panels, firstRow, page);
    });
  });
}

template <class Panel>
void scoreFloatKeys(const Block& block) {
  const auto open = [&](int page, int /*slot*/) { return Panel{block.pages[page], block.ahead[page]}; };
  const auto tile = [&]<class Read>(auto rows, auto width, const Read* panels, int firstRow, int page) {
    scoreTile<Read, decltype(rows)::value, decltype(width)::value>(block, panels, firstRow, page);
  };
  if (block.rows <= Panel::kDirectRows) return scorePages<Panel, Panel::kMaxRows>(block, open, tile);
  const auto stage = [&](int page, int slot) {
    std::byte* to = block.stage + slot * kLineBytes * block.keyDim;
    return stagePanel(open(page, slot), linesFor<Panel>(block.keyDim), to);
  };
  scorePages<StagedPanel<typename Panel::Dot>, kGroupRows>(block, stage, tile);
}

template <class Dot>
void packFloatQuery(const Block& block, int row, const float* query) {
  Dot::pack(query, block.keyDim, block.queries + row * block.queryStride);
}

template <class Panel>
constexpr KeyKernel floatKeyKernel() {
  return {instructionOf<typename Panel::Dot>(), packFloatQuery<typename Panel::Dot>, scoreFloatKeys<Panel>};
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
