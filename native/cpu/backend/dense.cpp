#include "cpu/backend/dense.h"

#include <algorithm>
#include <utility>

#include "cpu/backend/parts_buffer.h"
#include "cpu/backend/row_tile.h"

namespace pagewise {
namespace {

using cpu::kBlockKeys;
using cpu::kBlockPages;
using cpu::KeyRange;
using cpu::Partial;

class TileRunner {
 public:
  TileRunner(const AttendCall& call, const Plan& plan, Partial* parts, const Tile& tile)
      : call_(call),
        layer_(*call.layer),
        tile_(tile),
        parts_(parts),
        rowCount_(tile.rows * tile.kvHeads.size()),
        softmax_(layer_, tile.rows, tile.kvHeads.size()) {
    const int group = layer_.groupSize();
    for (int kvHead = tile.kvHeads.begin, row = 0; kvHead < tile.kvHeads.end; ++kvHead) {
      const PlannedToken* token = &plan.tokens[tile.firstRow / group];
      auto member = static_cast<int>(tile.firstRow % group);
      for (const int end = row + tile.rows; row < end; ++row) {
        rows_[row] = {token, kvHead * group + member};
        if (++member == group) member = 0, ++token;
      }
    }
    // Rows of different sequences share a tile only where they all see every key.
    seen_ = {std::max(tile.keys.begin, rows_[0].token->visible.begin),
             std::min(tile.keys.end, rows_[tile.rows - 1].token->visible.end)};
  }

  void run() {
    for (int row = 0; row < rowCount_ && tile_.kind == TileKind::kFinish; ++row) mergeParts(row);
    if (tile_.keys.begin < tile_.keys.end) attendSegments();
    for (int row = 0; row < rowCount_; ++row) {
      if (tile_.kind == TileKind::kPrefix) softmax_.copy(softmax_.total(row), part(row, tile_.part));
      if (tile_.kind == TileKind::kFinish) {
        prefetchAhead(call_.out, row);
        softmax_.finish(row, rows_[row].token->index, rows_[row].head, call_.out);
      }
    }
  }

 private:
  struct QueryRow {
    const PlannedToken* token;
    int head;
  };

  Partial& part(int row, int index) const {
    const size_t part = rows_[row].token->firstPart + index;
    return parts_[(part * layer_.queryHeads + rows_[row].head) * stride_];
  }

  // A row's parts lie far apart, and mostly in other cores' caches.
  void mergeParts(int row) const {
    const int parts = rows_[row].token->parts;
    for (int i = 0; i < parts; ++i) {
      for (size_t line = 0; line < stride_ && i + 1 < parts; ++line)
        __builtin_prefetch(&part(row, i + 1) + line);
      softmax_.addToTotal(row, part(row, i));
    }
  }

  // A tile's rows lie a token apart, which is too far for the CPU to foresee.
  template <class Float>
  __attribute__((always_inline)) void prefetchAhead(const TensorView<Float>& tensor, int row) const {
    constexpr int kRowsAhead = 4;
    if (row + kRowsAhead >= rowCount_) return;
    const std::byte* vector = tensor.at(rows_[row + kRowsAhead].token->index, rows_[row + kRowsAhead].head);
    for (size_t i = 0; i < tensor.dim * tensor.elementBytes(); i += cpu::kLineBytes)
      __builtin_prefetch(vector + i);
  }

  void attendSegments() {
    for (int row = 0; row < rowCount_; ++row) {
      prefetchAhead(call_.q, row);
      softmax_.packQuery(row, call_.q, rows_[row].token->index, rows_[row].head);
    }
    const Segments segments = layer_.segments();
    const bool separate = tile_.kind == TileKind::kSegments;
    const KeyRange keys = separate ? tile_.keys : seen_;
    int index = tile_.part;
    bool empty = !separate;
    for (int row = 0; row < rowCount_; ++row) empty = empty && softmax_.total(row).sum == 0;
    for (int begin = keys.begin; begin < keys.end; begin = segments.endOf(begin), ++index) {
      checkCancelled(call_.cancelled);
      // Merging into an empty total would only copy.
      attendSegment({std::max(begin, seen_.begin), std::min(segments.endOf(begin), seen_.end)}, empty);
      if (std::exchange(empty, false)) continue;
      for (int row = 0; row < rowCount_; ++row) {
        const Partial& segment = softmax_.segment(row);
        separate ? softmax_.copy(segment, part(row, index)) : softmax_.addToTotal(row, segment);
      }
    }
  }

  void attendSegment(KeyRange keys, bool intoTotal) {
    softmax_.beginSegment(intoTotal);
    if (keys.begin >= keys.end) return;
    for (int first = keys.begin / kBlockKeys * kBlockKeys; first < keys.end; first += kBlockKeys) {
      moveBlockTo(first);
      for (int head = 0; head < tile_.kvHeads.size(); ++head) attendBlock(first, head);
    }
    softmax_.endSegment();
  }

  void attendBlock(int first, int head) {
    cpu::Block& block = softmax_.block(head);
    const auto headIn = [&](int page, int which) {
      const int index = std::min(first / kPageTokens + page, pagesFor(seen_.end) - 1);
      return call_.pages.at(tile_.pages[index]) + (tile_.kvHeads.begin + which) * headBytes_;
    };
    const std::byte* next[kBlockPages];
    for (int page = block.firstPage; page < block.endPage; ++page) {
      block.pages[page] = headIn(page, head);
      next[page] = head + 1 < tile_.kvHeads.size() ? headIn(page, head + 1) : headIn(page + kBlockPages, 0);
    }
    const auto aim = [&](const std::byte* const* pages, ptrdiff_t offset) {
      for (int page = block.firstPage; page < block.endPage; ++page) block.ahead[page] = pages[page] + offset;
    };
    const auto keyBytes = static_cast<ptrdiff_t>(block.valuesAt);
    const auto valueBytes = static_cast<ptrdiff_t>(headBytes_) - keyBytes;
    const bool streams = tile_.rows <= cpu::kStreamingRows;
    // In a decode, Q·K prefetches the V that follows and P·V the next K, so memory is read as one stream.
    // That needs the reads to adjoin, and a V no longer than K, whose end would otherwise be asked for too
    // late.
    const bool adjoins = valueBytes == keyBytes || tile_.kvHeads.size() > 1;
    const bool alternates = streams && adjoins && valueBytes > 0 && valueBytes <= keyBytes;
    block.ranges = {next + block.firstPage, streams ? 0 : block.endPage - block.firstPage,
                    static_cast<int>(headBytes_)};

    aim(streams && !alternates ? next : block.pages, alternates ? keyBytes : 0);
    softmax_.attendBlock([&] {
      if (alternates) aim(next, -valueBytes);
    });
  }

  void moveBlockTo(int first) {
    const auto within = [&](int key) { return std::clamp(key - first, 0, kBlockKeys); };
    const bool wasWhole = std::exchange(whole_, within(rows_[tile_.rows - 1].token->visible.begin) == 0 &&
                                                    within(rows_[0].token->visible.end) == kBlockKeys);
    for (int row = 0; row < tile_.rows && !(wasWhole && whole_); ++row) {
      const KeyRange visible = rows_[row].token->visible;
      softmax_.visible()[row] = {within(visible.begin), within(visible.end)};
    }
    cpu::Block& block = softmax_.block();
    block.firstPage = within(seen_.begin) / kPageTokens;
    block.endPage = pagesFor(within(seen_.end));
    block.writtenKeys = tile_.writtenKeys - first;
  }

  const AttendCall& call_;
  const Layer& layer_;
  const Tile& tile_;
  Partial* parts_;
  size_t stride_ = RowTile::partialStride(layer_);
  size_t headBytes_ = layer_.kv.headBytes();
  int rowCount_;  // of all the heads
  RowTile softmax_;
  KeyRange seen_{};
  bool whole_ = false;  // whether every row sees all of the block
  QueryRow rows_[kTileRows];
};

}  // namespace

void attendDense(const AttendCall& call, const Workers& workers, const InputStages& inputs) {
  const Plan& plan = *call.plan;
  const PartsBuffer parts(RowTile::partialStride(*call.layer) * plan.parts * call.layer->queryHeads);
  const auto runnerOf = [&](const Tile* tiles) {
    return [&call, &plan, parts = parts.data(), tiles](size_t i) {
      TileRunner(call, plan, parts, tiles[i]).run();
    };
  };
  const auto early = runnerOf(plan.tiles.data());
  const auto others = runnerOf(plan.tiles.data() + plan.earlyTiles);
  const auto later = runnerOf(plan.laterTiles.data());
  const size_t sharedLater = plan.sharesLaterTiles ? plan.laterTiles.size() : 0;
  const cpu::Stage stages[] = {
      inputs.queryChecks,
      inputs.kvWrites,
      cpu::Stage::of(plan.earlyTiles, early, 1),
      cpu::Stage::of(plan.tiles.size() - plan.earlyTiles, others, 2),
      cpu::Stage::of(sharedLater, later, 4),
  };
  workers.executor->run(stages, std::max(plan.threads, inputs.threads));
  workers.executor->forEach(plan.laterTiles.size() - sharedLater, 1, later);
}

}  // namespace pagewise
