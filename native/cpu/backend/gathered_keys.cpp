#include "cpu/backend/gathered_keys.h"

#include <algorithm>

#include "attention/batch.h"

namespace pagewise {
namespace {

constexpr int kF32 = static_cast<int>(KvType::kF32);
// So many columns of a block's keys take 16 KiB in f32, which fits the first-level cache.
constexpr int kValueColumns = 64;

int stripsFor(int columns) { return (columns + cpu::kPanelLanes - 1) / cpu::kPanelLanes; }

cpu::Gather gatherOf(const RowList& list, int page, int firstColumn, int endColumn, float* panel) {
  const std::byte* const* rows = list.rows + page * kPageTokens;
  return {rows,
          rows + cpu::kBlockKeys,
          std::min(kPageTokens, list.count - page * kPageTokens),
          firstColumn,
          endColumn,
          panel};
}

}  // namespace

GatheredKeys::GatheredKeys(const cpu::Target& target, cpu::Block& block, int count)
    : target_(target), block_(block) {
  struct alignas(64) Panels {
    float values[kPageTokens * kMaxHeadDim];
  };
  thread_local const auto panels = std::make_unique<Panels>();
  panels_ = panels->values;
  block.writtenKeys = count;
  std::fill_n(Scratch::ofThread().visible, block.rows, cpu::KeyRange{0, count});
}

void GatheredKeys::score(KvType type, const RowList& keys) {
  for (int page = 0; page < pagesFor(keys.count); ++page) {
    target_.sparse.gather[static_cast<int>(type)](gatherOf(keys, page, 0, block_.keyDim, panels_));
    target_.sparse.transpose(panels_, stripsFor(block_.keyDim));
    block_.firstPage = page;
    block_.endPage = page + 1;
    block_.pages[page] = block_.ahead[page] = reinterpret_cast<const std::byte*>(panels_);
    target_.keys[kF32].score(block_);
  }
}

void GatheredKeys::accumulate(KvType type, const RowList& values) {
  cpu::Block piece = block_;
  piece.valuesAt = 0;
  piece.firstPage = 0;
  piece.endPage = pagesFor(values.count);
  for (int first = 0; first < block_.valueDim; first += kValueColumns) {
    const int end = std::min(first + kValueColumns, block_.valueDim);
    for (int page = 0; page < piece.endPage; ++page) {
      float* panel = panels_ + page * kPageTokens * kValueColumns;
      target_.sparse.gather[static_cast<int>(type)](gatherOf(values, page, first, end, panel));
      piece.pages[page] = piece.ahead[page] = reinterpret_cast<const std::byte*>(panel);
    }
    piece.valueDim = stripsFor(end - first) * cpu::kPanelLanes;
    piece.outputs = block_.outputs + first;
    target_.values[kF32].accumulate(piece);
  }
}

}  // namespace pagewise
