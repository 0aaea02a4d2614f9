// P·V. A block adds one chain of multiply-adds, in key order, to each output. A key that a row cannot see has
// weight zero and changes nothing, provided that its value is finite, so stale slots are cleared when a panel
// is opened.
#pragma once

#include "cpu/kernel/float_panels.h"
#include "cpu/kernel/prefetcher.h"
#include "cpu/kernel/probes.h"
#include "cpu/kernel/softmax.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// Scratch for one strip of one page: enough for its values in f32.
constexpr size_t kStripBytes = kPageTokens * kLineBytes;

// Rescales a tile of the outputs, and adds valueOf(sum, row) to it.
template <class Sum, int kRows, int kVectors, class ValueOf>
PAGEWISE_INLINE void addToOutputs(const Block& block, int firstRow, int firstStrip,
                                  Sum (&sums)[kRows][kVectors], ValueOf valueOf) {
  const size_t stride = block.outputStride;
  float* outputs = block.outputs + firstRow * stride + firstStrip * kPanelLanes;
  const float* rescales = block.rescales + firstRow;
  PAGEWISE_UNROLL
  for (int row = 0; row < kRows; ++row, outputs += stride) {
    const Floats rescale = splat(rescales[row]);
    Floats added[kVectors];
    PAGEWISE_UNROLL
    for (int i = 0; i < kVectors; ++i) added[i] = valueOf(sums[row][i], firstRow + row);
    PAGEWISE_UNROLL
    for (int i = 0; i < kVectors; ++i)
      store(outputs + i * kLanes, mulAdd(loadFloats(outputs + i * kLanes), rescale, added[i]));
  }
}

// Integer weights leave room in their row of the scores, whose last float then holds the weight that a code
// of 1 stands for.
constexpr int kWeightUnitAt = kBlockKeys - 1;

// Zero, plus the `start` of each page's panels if they have one.
template <class Panel, class Sum, int kRows, int kVectors>
PAGEWISE_INLINE void startSums(Sum (&sums)[kRows][kVectors], const Panel* panels, int firstPage,
                               int endPage) {
  forEachVector(sums, [](Sum& sum, int, int) { sum = Sum{}; });
  if constexpr (requires { panels->start; }) {
    for (int page = firstPage; page < endPage; ++page) {
      PAGEWISE_UNROLL
      for (int i = 0; i < kVectors; ++i)
        sums[0][i] =
            addWords(sums[0][i], panels[(page * kVectors + i) / kPanelVectors].start[i % kPanelVectors]);
    }
    forEachVector(sums, [&](Sum& sum, int, int lane) { sum = sums[0][lane / kLanes]; });
  }
}

// `panels` is [page][kPanels]. There is at least one page.
template <class Panel, int kRows, int kPanels>
PAGEWISE_NOINLINE void addValueTile(const Block& block, const Panel* panels, int firstRow, int firstStrip,
                                    int firstPage, int endPage) {
  constexpr int kWordsPerPage = kPageTokens / Panel::Dot::kDepth;
  constexpr int kLines = linesFor<Panel>(kPageTokens);
  typename Panel::Dot::Sum sums[kRows][kPanels * kPanelVectors];
  startSums(sums, panels, firstPage, endPage);
  const float* weights = block.scores + firstRow * kBlockKeys + firstPage * kWordsPerPage;
  int page = firstPage;
  do {
    const auto addLine = [&](int line) __attribute__((always_inline)) {
      multiplyLine(sums, panels + page * kPanels, line, weights + line * Panel::kStepsPerLine, kBlockKeys);
    };
    if constexpr (kVectorIsLine && !requires { panels->ahead; }) {
      // Given a whole page of staged lines at once, GCC spills sums and moves them between registers.
#pragma GCC unroll 1
      for (int line = 0; line < kLines; line += 2) addLine(line), addLine(line + 1);
    } else {
      PAGEWISE_UNROLL_LINES
      for (int line = 0; line < kLines; ++line) addLine(line);
    }
    weights += kWordsPerPage;
  } while (++page < endPage);
  const float* const units = block.scores + kWeightUnitAt;
  addToOutputs(block, firstRow, firstStrip, sums, [&](auto sum, [[maybe_unused]] int row) {
    if constexpr (requires { Panel::Dot::kIsInteger; }) {
      return mul(toFloats(sum), splat(units[row * kBlockKeys]));
    } else {
      return sum;
    }
  });
}

// A tile reads one page's strips at a time, but memory is quicker when four pages are read at once. So the
// prefetch addresses of the panels, which are [page][strip], are transposed.
template <class Panel>
PAGEWISE_INLINE void prefetchAcrossPages(Panel* panels) {
  PAGEWISE_UNROLL
  for (int page = 1; page < kBlockPages; ++page) {
    PAGEWISE_UNROLL
    for (int strip = 0; strip < page; ++strip) {
      const std::byte* own = panels[page * kBlockPages + strip].ahead;
      panels[page * kBlockPages + strip].ahead = panels[strip * kBlockPages + page].ahead;
      panels[strip * kBlockPages + page].ahead = own;
    }
  }
}

// Adds the block's values, which open(panel, page, strip, scratch) makes readable.
template <class Panel, int kMaxRows, class Open>
PAGEWISE_INLINE void addValues(const Block& block, Open open) {
  const Tiling<kMaxRows> tiling(block);
  const int strips = (block.valueDim + kPanelLanes - 1) / kPanelLanes;
  Prefetcher prefetcher(block.ranges, strips * tiling.groups());
  tiling.overPanels(0, strips, [&](auto width, int strip) {
    constexpr int kPanels = decltype(width)::value;
    Panel panels[kBlockPages * kPanels];
    for (int page = block.firstPage; page < block.endPage; ++page) {
      for (int i = 0; i < kPanels; ++i) {
        const int slot = page * kPanels + i;
        open(panels[slot], page, strip + i, block.stage + slot * kStripBytes);
      }
    }
    if constexpr (kVectorIsLine && kPanels == kBlockPages && requires { panels->ahead; }) {
      if (block.endPage - block.firstPage == kBlockPages) prefetchAcrossPages(panels);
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
  constexpr int kKeysPerRow = elementOf(kType) == Element::kBf16 ? 2 : 1;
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

// As addValues, but many rows share one conversion of each strip.
template <class Panel, class Open>
PAGEWISE_INLINE void addStrips(const Block& block, Open open) {
  if (block.rows <= Panel::kDirectRows) return addValues<Panel, Panel::kMaxRows>(block, open);
  using Staged = StagedPanel<typename Panel::Dot>;
  addValues<Staged, kGroupRows>(block, [&](Staged& staged, int page, int strip, std::byte* to) {
    Panel panel;
    alignas(kLineBytes) std::byte scratch[kStripBytes];
    open(panel, page, strip, Panel::kStepsPerLine == 1 ? to : scratch);
    staged = stagePanel(panel, linesFor<Panel>(kPageTokens), to);
  });
}

template <class Panel>
void accumulateValues(const Block& block) {
  addStrips<Panel>(block, [&](Panel& panel, int page, int strip, std::byte* scratch) {
    openStrip(panel, block, page, strip, scratch);
  });
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
