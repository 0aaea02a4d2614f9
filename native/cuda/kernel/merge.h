// Joins the results of a row's segments. Tiles and the merging kernel share this arithmetic, so that a row's
// bits do not depend on which of them does it.
#pragma once

#include "cuda/kernel/softmax.h"

namespace pagewise::cuda {

struct alignas(8) RowTotal {
  float maximum;
  float sum;
};

// An empty side is zeros with no maximum, so it leaves the other exactly as it is.
struct Merge {
  PAGEWISE_DEVICE Merge(RowTotal earlier, RowTotal later) {
    total.maximum = fmaxf(earlier.maximum, later.maximum);
    keep = powerOfTwo(earlier.maximum - total.maximum);
    take = powerOfTwo(later.maximum - total.maximum);
    total.sum = (*this)(earlier.sum, later.sum);
  }

  PAGEWISE_DEVICE float operator()(float earlier, float later) const {
    return fmaf(later, take, earlier * keep);
  }

  RowTotal total{};
  float keep;
  float take;
};

PAGEWISE_DEVICE float normaliser(const Attention& work, int head, RowTotal total) {
  if (work.sinks == nullptr) return 1 / total.sum;
  return [&](const Merge& withSink) {
    return withSink.take / withSink.total.sum;
  }({{work.sinks[head], 1}, total});
}

// Hidden keys can turn a sum of -0 into +0, so every zero leaves as +0.
PAGEWISE_DEVICE FloatPair scaled(FloatPair pair, float factor) {
  return {fmaf(pair.first, factor, 0.0F), fmaf(pair.second, factor, 0.0F)};
}

// The merging kernel. Each tile has as many blocks as the longest has rows, and a thread has two columns. The
// result is the output if the tile has no keys of its own, and otherwise replaces the row's first part.
struct PartMerger {
  static constexpr int kThreads = 256;

  PAGEWISE_DEVICE static void run(const Attention& work) {
    const int mostRows = blockCount() / work.tileCount;
    const Tile& tile = work.tiles[blockIndex() / mostRows];
    if (blockIndex() % mostRows >= tile.rows) return;
    const TileRow row(work, tile, blockIndex() % mostRows);
    const int valueDim = 2 * threadCount();
    const int parts = row.token().parts;
    auto* first = reinterpret_cast<FloatPair*>(row.part(0, valueDim));
    const size_t stride = size_t{1} * work.queryHeads * partFloats(valueDim) / 2;

    FloatPair values{};
    RowTotal total{kNoMaximum, 0};
    // Loads go out in batches, since their latency is nearly all of the time.
    constexpr int kBatch = 16;
    for (int base = 0; base < parts; base += kBatch) {
      FloatPair pairs[kBatch];
      FloatPair totals[kBatch];
      PAGEWISE_DEVICE_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const FloatPair* part = first + lesser(base + i, parts - 1) * stride;
        pairs[i] = part[threadIndex()];
        totals[i] = part[threadCount()];
      }
      PAGEWISE_DEVICE_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (base + i >= parts) continue;
        const Merge merge(total, {totals[i].first, totals[i].second});
        values = {merge(values.first, pairs[i].first), merge(values.second, pairs[i].second)};
        total = merge.total;
      }
    }

    if (tile.keys.empty()) {
      reinterpret_cast<FloatPair*>(work.out + row.vector() * valueDim)[threadIndex()] =
          scaled(values, normaliser(work, row.head(), total));
      return;
    }
    barrier();
    first[threadIndex()] = values;
    if (threadIndex() == 0) first[threadCount()] = {total.maximum, total.sum};
  }
};

}  // namespace pagewise::cuda
