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
    float values[cpu::kBlockKeys * kMaxHeadDim];
  };
  thread_local const auto panels = std::make_unique<Panels>();
  panels_ = panels->values;
  block.writtenKeys = count;
  std::fill_n(Scratch::ofThread().visible, block.rows, cpu::KeyRange{0, count});
}

// A register tile needs all of a block's pages to keep the multipliers busy.
void GatheredKeys::score(KvType type, const RowList& keys) {
  const int strips = stripsFor(block_.keyDim);
  block_.firstPage = 0;
  block_.endPage = pagesFor(keys.count);
  for (int page = 0; page < block_.endPage; ++page) {
    float* panel = panels_ + page * strips * kPageTokens * cpu::kPanelLanes;
    target_.sparse.gather[static_cast<int>(type)](gatherOf(keys, page, 0, block_.keyDim, panel));
    target_.sparse.transpose(panel, strips);
    block_.pages[page] = block_.ahead[page] = reinterpret_cast<const std::byte*>(panel);
  }
  target_.keys[kF32].score(block_);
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
