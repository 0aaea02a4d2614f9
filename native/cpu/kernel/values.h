// P·V. Each output is one chain of multiply-adds in key order. A key that a row cannot see has weight zero
// and changes nothing, provided that its value is finite, so stale slots are cleared when a panel is opened.
#pragma once

#include "cpu/kernel/float_panels.h"
#include "cpu/kernel/prefetcher.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// Scratch for one strip of one page: enough for its values in f32.
constexpr size_t kStripBytes = kPageTokens * kLineBytes;

// `panels` is [page][kPanels].
template <class Panel, int kRows, int kPanels>
PAGEWISE_NOINLINE void addValueTile(const Block& block, const Panel* panels, int firstRow, int firstStrip,
                                    int firstPage, int endPage) {
  constexpr int kWordsPerPage = kPageTokens / Panel::Dot::kDepth;
  constexpr int kLines = linesFor<Panel>(kPageTokens);
  const size_t stride = block.outputStride;
  float* outputs = block.outputs + firstRow * stride + firstStrip * kPanelLanes;
  const float* rescales = block.rescales + firstRow;

  Floats sums[kRows][kPanels * kPanelVectors];
  forEachVector(sums, [&](Floats& sum, int row, int column) {
    sum = mul(loadFloats(outputs + row * stride + column), splat(rescales[row]));
  });
  const float* weights = block.scores + firstRow * kBlockKeys + firstPage * kWordsPerPage;
  for (int page = firstPage; page < endPage; ++page, weights += kWordsPerPage) {
    PAGEWISE_UNROLL_LINES
    for (int line = 0; line < kLines; ++line) {
      multiplyLine(sums, panels + page * kPanels, line, weights + line * Panel::kStepsPerLine, kBlockKeys);
    }
  }
  forEachVector(sums, [&](Floats sum, int row, int column) { store(outputs + row * stride + column, sum); });
}

// Adds the block's values, which open(panel, page, strip, scratch) makes readable.
template <class Panel, int kMaxRows, class Open>
PAGEWISE_INLINE void addValues(const Block& block, Open open) {
  if constexpr (Panel::Dot::kDepth > 1) {
    for (int row = 0; row < block.rows; ++row) {
      float* weights = block.scores + row * kBlockKeys;
      Panel::Dot::pack(weights, kBlockKeys, weights);
    }
  }
  const Tiling<kMaxRows> tiling(block);
  const int strips = (block.valueDim + kPanelLanes - 1) / kPanelLanes;
  Prefetcher prefetcher(block.later, strips * tiling.groups());
  tiling.overPanels(0, strips, [&](auto width, int strip) {
    constexpr int kPanels = decltype(width)::value;
    Panel panels[kBlockPages * kPanels];
    for (int page = block.firstPage; page < block.endPage; ++page) {
      for (int i = 0; i < kPanels; ++i) {
        const int slot = page * kPanels + i;
        open(panels[slot], page, strip + i, block.stage + slot * kStripBytes);
      }
    }
    tiling.template overRows<kPanels>([&](auto rows, int firstRow, int firstPage, int endPage) {
      prefetcher.advance(kPanels);
      addValueTile<Panel, decltype(rows)::value, kPanels>(block, panels, firstRow, strip, firstPage, endPage);
    });
  });
}

inline int writtenIn(const Block& block, int page) {
  return lesser(kPageTokens, block.writtenKeys - page * kPageTokens);
}

// Copies a strip that is narrow or partly written into a whole one, with zeros for what it lacks.
template <KvType kType>
PAGEWISE_NOINLINE void patchStrip(const std::byte* strip, int lanes, int written, std::byte* patch) {
  constexpr int kKeysPerRow = kType == KvType::kBf16 ? 2 : 1;
  constexpr size_t kLaneBytes = rowBytes(kType, kKeysPerRow);
  constexpr size_t kHalfRow = kLaneBytes * kPanelLanes / 2;
  const int rows = (written + kKeysPerRow - 1) / kKeysPerRow;
  std::memset(patch, 0, kPageTokens * rowBytes(kType, kPanelLanes));
  for (int row = 0; row < rows; ++row, strip += lanes * kLaneBytes, patch += 2 * kHalfRow) {
    std::memcpy(patch, strip, kHalfRow);
    if (lanes == kPanelLanes) std::memcpy(patch + kHalfRow, strip + kHalfRow, kHalfRow);
  }
  if (written % kKeysPerRow == 0) return;
  for (std::byte* pairs = patch - kLineBytes; pairs < patch; pairs += kVectorBytes) {
    store(pairs, bitAnd(loadWords(pairs), splatWord(0xffff)));
  }
}

template <class Panel>
PAGEWISE_INLINE void openStrip(Panel& panel, const Block& block, int page, int strip, std::byte* scratch) {
  const size_t at = block.valuesAt + strip * kPageTokens * rowBytes(Panel::kType, kPanelLanes);
  const int lanes = lesser(kPanelLanes, block.valueDim - strip * kPanelLanes);
  panel = {block.pages[page] + at, block.ahead[page] + at};
  if (lanes < kPanelLanes || writtenIn(block, page) < kPageTokens) {
    patchStrip<Panel::kType>(panel.data, lanes, writtenIn(block, page), scratch);
    panel.data = scratch;
  }
}

template <class Panel>
void accumulateValues(const Block& block) {
  if constexpr (Panel::kDirectRows < INT32_MAX) {
    if (block.rows > Panel::kDirectRows) {
      return addValues<StagedPanel, rowsFor(1)>(block,
                                                [&](StagedPanel& staged, int page, int strip, std::byte* to) {
                                                  Panel panel;
                                                  alignas(kLineBytes) std::byte patch[kStripBytes];
                                                  openStrip(panel, block, page, strip, patch);
                                                  stageLines(panel, linesFor<Panel>(kPageTokens), to);
                                                  staged.data = to;
                                                });
    }
  }
  addValues<Panel, Panel::kMaxRows>(block, [&](Panel& panel, int page, int strip, std::byte* scratch) {
    openStrip(panel, block, page, strip, scratch);
  });
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
