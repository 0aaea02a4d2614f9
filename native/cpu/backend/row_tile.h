#pragma once

#include "attention/call.h"
#include "cpu/aligned_buffer.h"

namespace pagewise {

using cpu::kTileRows;

// A thread's working memory. Its size depends on the layer alone.
struct Scratch {
  static Scratch& ofThread();

  // Points the block at this memory, for rows of this many columns. Its pages are still to be set.
  void prepare(cpu::Block& block, int rows, int keyDim);

  cpu::AlignedBuffer<float> queries;
  cpu::AlignedBuffer<cpu::Partial> segment;
  cpu::AlignedBuffer<cpu::Partial> total;
  cpu::AlignedBuffer<std::byte> stage;
  alignas(64) float scores[kTileRows * cpu::kBlockKeys];
  alignas(64) float sums[kTileRows * cpu::kMaxLanes];
  alignas(64) float maxima[kTileRows + cpu::kMaxLanes];
  alignas(64) float rescales[kTileRows];
  cpu::KeyRange visible[kTileRows];
};

// The running softmax of one tile: the same query rows of one or more KV heads, against whichever keys they
// are given. The first head's rows come first. It works in its thread's Scratch, so a thread has one at a
// time.
class RowTile {
 public:
  // Every row's total starts empty.
  RowTile(const Layer& layer, int rowsPerHead, int heads = 1);

  // A partial and its values take this many Partials' room.
  static size_t partialStride(const Layer& layer);

  // The same block every time, pointed at this head's rows.
  cpu::Block& block(int head = 0);
  cpu::KeyRange* visible() const { return scratch_.visible; }
  void packQuery(int row, const Tensor& q, int token, int head);

  // Runs both products and the softmax between them. `betweenProducts` may aim the block's prefetches anew.
  template <class Between>
  void attendBlock(Between betweenProducts) {
    const Kernel& kernel = layer_.kernel;
    if (block_.rows > kSliceRows && kernel.keys.readsInPlace && kernel.values.readsInPlace)
      return attendSlices();
    kernel.keys.score(block_);
    kernel.values.softmaxBlock(block_);
    betweenProducts();
    kernel.values.accumulate(block_);
  }

  // The blocks between these two calls add up to the rows' `segment`. With `intoTotal` they go straight to
  // the totals, which must be empty.
  void beginSegment(bool intoTotal);
  void endSegment() const;

  cpu::Partial& segment(int row) const { return segment_[row * stride_]; }
  cpu::Partial& total(int row) const { return total_[row * stride_]; }
  void addToTotal(int row, const cpu::Partial& next) const { softmax_.merge(total(row), next, width_); }
  void copy(const cpu::Partial& from, cpu::Partial& to) const;

  // Throws a range error if the result overflows.
  void finish(int row, int token, int head, const OutTensor& out) const;

 private:
  // The scores of this many rows stay in the first-level cache beside K or V, even if two threads share it.
  static constexpr int kSliceRows = 48;

  void attendSlices() const;

  const Layer& layer_;
  const cpu::SoftmaxKernel& softmax_;
  Scratch& scratch_;
  int rows_;
  size_t stride_;
  int width_;
  cpu::Partial* segment_;
  cpu::Partial* total_;
  cpu::Partial* current_;
  cpu::Block block_{};
};

}  // namespace pagewise
