// Runs a plan on the CPU.
#include "attention/attend.h"

#include <algorithm>
#include <cstring>
#include <numbers>
#include <utility>

#include "attention/plan.h"
#include "attention/segments.h"
#include "cpu/aligned_buffer.h"
#include "cpu/hadamard.h"
#include "error.h"

namespace pagewise {
namespace {

using cpu::kBlockKeys;
using cpu::kBlockPages;
using cpu::KeyRange;
using cpu::Partial;

constexpr size_t kFloatsPerLine = cpu::kLineBytes / sizeof(float);

size_t linesFor(int floats) { return (floats + kFloatsPerLine - 1) / kFloatsPerLine; }

// A partial and its values take this many Partials' room.
size_t partialStride(const Layer& layer) { return 1 + linesFor(layer.kv.valueDim); }

float toBase2(double logit) {
  const double limit = -cpu::kNoMaximum;
  return static_cast<float>(std::clamp(logit * std::numbers::log2e, -limit, limit));
}

// A thread's working memory. Its size depends on the layer alone.
struct Scratch {
  cpu::AlignedBuffer<float> queries;
  cpu::AlignedBuffer<Partial> segment;
  cpu::AlignedBuffer<Partial> total;
  cpu::AlignedBuffer<std::byte> stage;
  alignas(64) float scores[kTileRows * kBlockKeys];
  alignas(64) float sums[kTileRows * cpu::kMaxLanes];
  alignas(64) float maxima[kTileRows];
  alignas(64) float rescales[kTileRows];
};

Scratch& threadScratch() {
  thread_local const auto scratch = std::make_unique<Scratch>();
  return *scratch;
}

class TileRunner {
 public:
  TileRunner(const AttendCall& call, const Plan& plan, Partial* parts, const Tile& tile)
      : call_(call),
        layer_(*call.layer),
        softmax_(layer_.kernel.target->softmax),
        tile_(tile),
        parts_(parts),
        scratch_(threadScratch()),
        stride_(partialStride(layer_)),
        width_(static_cast<int>((stride_ - 1) * kFloatsPerLine)),
        segment_(scratch_.segment.reserve(kTileRows * stride_)),
        total_(scratch_.total.reserve(kTileRows * stride_)) {
    const int group = layer_.groupSize();
    const PlannedToken* token = &plan.tokens[tile.firstRow / group];
    auto member = static_cast<int>(tile.firstRow % group);
    for (int row = 0; row < tile.rows; ++row) {
      rows_[row] = {token, tile.kvHead * group + member};
      if (++member == group) member = 0, ++token;
    }
    // Rows of different sequences share a tile only where they all see every key.
    seen_ = {std::max(tile.keys.begin, rows_[0].token->visible.begin),
             std::min(tile.keys.end, rows_[tile.rows - 1].token->visible.end)};
  }

  void run() {
    for (int row = 0; row < tile_.rows; ++row) {
      Partial& total = total_[row * stride_];
      total.sum = 0;
      if (tile_.kind != TileKind::kFinish) continue;
      for (int i = 0; i < rows_[row].token->parts; ++i) softmax_.merge(total, part(row, i), width_);
    }
    if (tile_.keys.begin < tile_.keys.end) attendSegments();
    for (int row = 0; row < tile_.rows; ++row) {
      if (tile_.kind == TileKind::kPrefix) keep(row, tile_.part, total_);
      if (tile_.kind == TileKind::kFinish) finish(row);
    }
  }

 private:
  struct Row {
    const PlannedToken* token;
    int head;
  };

  size_t vectorOf(int row) const {
    return size_t{1} * rows_[row].token->index * layer_.queryHeads + rows_[row].head;
  }

  Partial& part(int row, int index) const {
    const size_t part = rows_[row].token->firstPart + index;
    return parts_[(part * layer_.queryHeads + rows_[row].head) * stride_];
  }

  void keep(int row, int index, const Partial* from) const {
    std::memcpy(&part(row, index), from + row * stride_, stride_ * sizeof(Partial));
  }

  void attendSegments() {
    prepareBlock();
    packQueries();
    const Segments segments(layer_.window);
    const bool separate = tile_.kind == TileKind::kSegments;
    const KeyRange keys = separate ? tile_.keys : seen_;
    int index = tile_.part;
    bool empty = !separate;
    for (int row = 0; row < tile_.rows; ++row) empty = empty && total_[row * stride_].sum == 0;
    for (int begin = keys.begin; begin < keys.end; begin = segments.endOf(begin), ++index) {
      if (call_.cancelled != nullptr && call_.cancelled->load(std::memory_order_relaxed)) {
        fail(ErrorCode::kAborted, "the step was aborted");
      }
      // Merging into an empty total would only copy.
      attendSegment({std::max(begin, seen_.begin), std::min(segments.endOf(begin), seen_.end)},
                    empty ? total_ : segment_);
      if (std::exchange(empty, false)) continue;
      for (int row = 0; row < tile_.rows; ++row) {
        separate ? keep(row, index, segment_)
                 : softmax_.merge(total_[row * stride_], segment_[row * stride_], width_);
      }
    }
  }

  void prepareBlock() {
    const KvShape& kv = layer_.kv;
    // One line of padding keeps rows of a power-of-two size out of each other's cache sets.
    const size_t queryStride = (linesFor(kv.keyDim) + 1) * kFloatsPerLine;
    block_.valuesAt = kv.keyBytes();
    block_.keyDim = kv.keyDim;
    block_.valueDim = kv.valueDim;
    block_.rows = tile_.rows;
    block_.visible = visible_;
    block_.queries = scratch_.queries.reserve(kTileRows * queryStride);
    block_.queryStride = queryStride;
    block_.scale = toBase2(layer_.scale);
    // Any smaller cap weighs all keys alike too, but its reciprocal would overflow.
    block_.softcap = layer_.softcap == 0 ? 0 : toBase2(std::max(layer_.softcap, 1e-30));
    block_.scores = scratch_.scores;
    block_.maxima = scratch_.maxima;
    block_.sums = scratch_.sums;
    block_.rescales = scratch_.rescales;

    block_.outputStride = stride_ * kFloatsPerLine;
    block_.stage = scratch_.stage.reserve(cpu::kStageBytes);
    headPages_ = {call_.pages.base + tile_.kvHead * kv.headBytes(), call_.pages.stride};
  }

  void packQueries() const {
    const int dim = layer_.kv.keyDim;
    float rotated[kMaxHeadDim];
    for (int row = 0; row < tile_.rows; ++row) {
      const float* query = call_.q + vectorOf(row) * dim;
      if (layer_.kernel.keyRotation != 0) {
        std::copy_n(query, dim, rotated);
        cpu::hadamard(rotated, dim, layer_.kernel.keyRotation);
        query = rotated;
      }
      layer_.kernel.keys.packQuery(block_, row, query);
    }
  }

  void attendSegment(KeyRange keys, Partial* into) {
    block_.outputs = reinterpret_cast<float*>(into + 1);
    std::memset(into, 0, tile_.rows * stride_ * sizeof(Partial));
    std::fill_n(scratch_.sums, tile_.rows * cpu::kMaxLanes, 0.0F);
    std::fill_n(scratch_.maxima, tile_.rows, cpu::kNoMaximum);
    if (keys.begin >= keys.end) return;
    for (int first = keys.begin / kBlockKeys * kBlockKeys; first < keys.end; first += kBlockKeys) {
      moveBlockTo(first);
      layer_.kernel.keys.score(block_);
      softmax_.weigh(block_);
      layer_.kernel.values.accumulate(block_);
    }
    for (int row = 0; row < tile_.rows; ++row) {
      into[row * stride_].maximum = scratch_.maxima[row];
      into[row * stride_].sum = softmax_.total(scratch_.sums + row * cpu::kMaxLanes);
    }
  }

  void moveBlockTo(int first) {
    const auto within = [&](int key) { return std::clamp(key - first, 0, kBlockKeys); };
    const bool wasWhole = std::exchange(whole_, within(rows_[tile_.rows - 1].token->visible.begin) == 0 &&
                                                    within(rows_[0].token->visible.end) == kBlockKeys);
    for (int row = 0; row < tile_.rows && !(wasWhole && whole_); ++row) {
      const KeyRange visible = rows_[row].token->visible;
      visible_[row] = {within(visible.begin), within(visible.end)};
    }
    block_.firstPage = within(seen_.begin) / kPageTokens;
    block_.endPage = pagesFor(within(seen_.end));
    block_.writtenKeys = tile_.writtenKeys - first;
    const int lastPage = pagesFor(seen_.end) - 1;
    for (int page = block_.firstPage; page < block_.endPage; ++page) {
      const int index = first / kPageTokens + page;
      block_.pages[page] = headPages_.at(tile_.pages[index]);
      block_.ahead[page] = headPages_.at(tile_.pages[std::min(index + kBlockPages, lastPage)]);
    }
  }

  void finish(int row) const {
    const int dim = layer_.kv.valueDim;
    const Partial& total = total_[row * stride_];
    const float sink = layer_.sinks.empty() ? cpu::kNoMaximum : toBase2(layer_.sinks[rows_[row].head]);
    float* out = call_.out + vectorOf(row) * dim;
    if (total.sum == 0 || !softmax_.finish(total, sink, dim, out)) {
      fail(ErrorCode::kRange, "q, k and v must be small enough for f32, but the result for token ",
           rows_[row].token->index, ", head ", rows_[row].head, " overflows");
    }
    if (layer_.kernel.valueRotation != 0) cpu::hadamard(out, dim, layer_.kernel.valueRotation);
  }

  const AttendCall& call_;
  const Layer& layer_;
  const cpu::SoftmaxKernel& softmax_;
  const Tile& tile_;
  Partial* parts_;
  Scratch& scratch_;
  size_t stride_;
  int width_;
  Partial* segment_;
  Partial* total_;
  KeyRange seen_{};
  bool whole_ = false;  // whether every row sees all of the block
  LayerPages headPages_{};
  cpu::Block block_{};
  Row rows_[kTileRows];
  KeyRange visible_[kTileRows];
};

}  // namespace

void attend(const AttendCall& call, const Workers& workers) {
  const Layer& layer = *call.layer;
  const Plan plan = makePlan(layer, call.runs, call.causal, workers.threads);
  // Kept between calls: fresh memory would cost a decode more in page faults than it spends merging.
  thread_local cpu::AlignedBuffer<Partial> buffer;
  Partial* parts = buffer.reserve(partialStride(layer) * plan.parts * layer.queryHeads);
  const auto runAll = [&](const std::vector<Tile>& tiles, int threads) {
    workers.pool->forEach(tiles.size(), threads,
                          [&](size_t i) { TileRunner(call, plan, parts, tiles[i]).run(); });
  };
  runAll(plan.tiles, plan.threads);
  runAll(plan.laterTiles, plan.laterThreads);
}

}  // namespace pagewise
