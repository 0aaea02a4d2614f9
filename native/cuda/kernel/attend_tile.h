// One tile of the plan, in prefill and in decode alike, so that a row's bits do not depend on which it is in.
#pragma once

#include "cuda/kernel/merge.h"

namespace pagewise::cuda {

// Where a warp that multiplies is in its tile.
struct WarpPlace {
  int index;  // among those that multiply
  int firstRow;
  int firstColumn;
};

// `Products` multiplies: it has a `softmax`, a `place`, and `addKeys`, which adds part of a segment to it.
// Registers hold one segment's outputs, and the total of the segments before it is parked in memory.
template <class Products>
class TileRunner {
 public:
  PAGEWISE_DEVICE TileRunner(const Attention& work, const Tile& tile, Products& products)
      : work_(work), tile_(tile), products_(products), softmax_(products.softmax) {}

  PAGEWISE_DEVICE void run() {
    PAGEWISE_DEVICE_UNROLL
    for (int row = 0; row < 2; ++row) softmax_.visible[row] = rowAt(row).token().visible;
    const TileKind kind = tile_.kind;
    bool parked = kind == TileKind::kFinish && work_.tokens[tile_.firstToken].parts > 0;
    if (parked) parkFirstPart();

    // A tile whose rows see none of its keys still has an empty part to write.
    int key = kind == TileKind::kSegments ? tile_.keys.first : tile_.seen.first;
    const int lastKey = (kind == TileKind::kSegments ? tile_.keys.end : tile_.seen.end) - 1;
    for (int part = tile_.part;; ++part) {
      const int end = work_.segments.endOf(key);
      const KeySpan keys{greater(key, tile_.seen.first), lesser(end, tile_.seen.end)};
      softmax_.clear();
      if (!keys.empty()) products_.addKeys(tile_, keys);
      softmax_.joinSums();
      if (parked) park<true>();
      if (kind == TileKind::kSegments || end > lastKey) {
        write(kind == TileKind::kSegments ? part : tile_.part);
      } else if (!parked) {
        park<false>();
        parked = true;
      }
      if (end > lastKey) return;
      key = end;
    }
  }

 private:
  static constexpr int kValueDim = Products::kValueDim;
  static constexpr int kEights = Products::kColumns / 8;
  static constexpr int kBatch = kEights == 16 ? 16 : 8;

  struct alignas(16) Fragment {
    float values[4];
  };

  // `row` is 0 or 1, for the thread's two.
  PAGEWISE_DEVICE int inTile(int row) const { return products_.place.firstRow + 8 * row + laneIndex() / 4; }
  PAGEWISE_DEVICE TileRow rowAt(int row) const { return {work_, tile_, inTile(row)}; }
  PAGEWISE_DEVICE RowTotal totalOf(int row) const { return {softmax_.maxima[row], softmax_.sums[row]}; }

  // The thread's first pair of columns in a row. Its others follow four pairs apart.
  PAGEWISE_DEVICE FloatPair* pairsIn(float* row) const {
    return reinterpret_cast<FloatPair*>(row + products_.place.firstColumn) + laneIndex() % 4;
  }

  // Only this thread reads what it parks, so the layout is one that makes a warp's accesses contiguous. The
  // compiler cannot tell that batches lie apart, so it loads one at a time, for which there are registers.
  // The maxima and sums start one more batch.
  PAGEWISE_DEVICE Fragment& parkedAt(int eight) const {
    const unsigned warp = (eight / kBatch * blockCount() + blockIndex()) * kMostWarps + products_.place.index;
    Fragment* batch =
        reinterpret_cast<Fragment*>(work_.totals) + (warp * kBatch * kWarpThreads + laneIndex());
    return batch[eight % kBatch * kWarpThreads];
  }

  // With kMerges, what was parked before is first merged into the outputs.
  template <bool kMerges>
  PAGEWISE_DEVICE void park() {
    if (inTile(0) >= tile_.rows) return;
    const Fragment totals = kMerges ? parkedAt(kEights) : Fragment{};
    const Merge merges[] = {{{totals.values[0], totals.values[1]}, totalOf(0)},
                            {{totals.values[2], totals.values[3]}, totalOf(1)}};
    PAGEWISE_DEVICE_UNROLL
    for (int eight = 0; eight < kEights; ++eight) {
      float* outputs = softmax_.outputs + 4 * eight;
      if constexpr (kMerges) {
        const Fragment earlier = parkedAt(eight);
        PAGEWISE_DEVICE_UNROLL
        for (int i = 0; i < 4; ++i) outputs[i] = merges[i / 2](earlier.values[i], outputs[i]);
      }
      parkedAt(eight) = {{outputs[0], outputs[1], outputs[2], outputs[3]}};
    }
    if constexpr (kMerges) {
      softmax_.maxima[0] = merges[0].total.maximum, softmax_.sums[0] = merges[0].total.sum;
      softmax_.maxima[1] = merges[1].total.maximum, softmax_.sums[1] = merges[1].total.sum;
    }
    parkedAt(kEights) = {{softmax_.maxima[0], softmax_.sums[0], softmax_.maxima[1], softmax_.sums[1]}};
  }

  // The merging kernel has joined all of the row's parts in it.
  PAGEWISE_DEVICE void parkFirstPart() {
    PAGEWISE_DEVICE_UNROLL
    for (int row = 0; row < 2; ++row) {
      float* part = rowAt(row).part(0, kValueDim);
      PAGEWISE_DEVICE_UNROLL
      for (int eight = 0; eight < kEights; ++eight) {
        const FloatPair pair = pairsIn(part)[4 * eight];
        softmax_.outputs[4 * eight + 2 * row] = pair.first;
        softmax_.outputs[4 * eight + 2 * row + 1] = pair.second;
      }
      softmax_.maxima[row] = part[kValueDim];
      softmax_.sums[row] = part[kValueDim + 1];
    }
    park<false>();
  }

  PAGEWISE_DEVICE void write(int part) {
    const bool finishes = tile_.kind == TileKind::kFinish;
    PAGEWISE_DEVICE_UNROLL
    for (int row = 0; row < 2; ++row) {
      if (inTile(row) >= tile_.rows) continue;
      const TileRow place = rowAt(row);
      float* to = finishes ? work_.out + place.vector() * kValueDim : place.part(part, kValueDim);
      const float factor = finishes ? normaliser(work_, place.head(), totalOf(row)) : 1;
      PAGEWISE_DEVICE_UNROLL
      for (int eight = 0; eight < kEights; ++eight) {
        const float* pair = softmax_.outputs + 4 * eight + 2 * row;
        pairsIn(to)[4 * eight] = scaled({pair[0], pair[1]}, factor);
      }
      if (!finishes && products_.place.firstColumn + laneIndex() % 4 == 0)
        *reinterpret_cast<RowTotal*>(to + kValueDim) = totalOf(row);
    }
  }

  const Attention& work_;
  const Tile& tile_;
  Products& products_;
  typename Products::Softmax& softmax_;
};

}  // namespace pagewise::cuda
