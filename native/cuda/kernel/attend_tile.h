// One tile of the plan, in prefill and in decode alike, so that a row's bits do not depend on which it is in.
#pragma once

#include "cuda/kernel/warp_softmax.h"

namespace pagewise::cuda {

// Registers hold one segment's values. The total of the earlier segments is kept in memory, in the result's
// place.
template <int kShapeIndex, bool kBf16>
class TileRunner {
 public:
  PAGEWISE_DEVICE explicit TileRunner(const Attention& work)
      : work_(work), tile_(work.tiles[blockIndex()]), firstRow_(Softmax::rowWarp() * kWarpRows) {}

  PAGEWISE_DEVICE void run() {
    // Rows of different sequences share a tile only where they all see every key.
    const KeySpan all = seenBy(0, tile_.rows - 1);
    const KeySpan seen{greater(tile_.firstKey, all.first), lesser(tile_.endKey, all.end)};
    BlockLoader<kShapeIndex> loader(work_, tile_, seen.first, seen.end);
    if (hasRows() && seen.first < seen.end)
      softmax_.loadQueries(work_, work_.q + vectorOf(0) * Softmax::kKeyDim,
                           work_.q + vectorOf(1) * Softmax::kKeyDim);

    const bool separate = tile_.kind == TileKind::kSegments;
    const KeySpan keys = separate ? KeySpan{tile_.firstKey, tile_.endKey} : seen;
    const int parts = tile_.kind == TileKind::kFinish ? tokenOf(0).parts : 0;
    // A tile whose rows see none of its keys still has an empty part to write.
    for (int step = 0, key = keys.first; step == 0 || step < parts || key < keys.end; ++step) {
      if (step < parts) {
        forEachRow([&](int row) { loadPart(row, part(row, step)); });
      } else {
        const int end = work_.segments.endOf(key);
        attendSegment(loader, {greater(key, seen.first), lesser(end, seen.end)});
        key = end;
      }
      const bool isLast = step + 1 >= parts && key >= keys.end;
      forEachRow([&](int row) {
        float* home = tile_.kind == TileKind::kFinish ? work_.out + vectorOf(row) * kValueDim
                                                      : part(row, tile_.part + (separate ? step : 0));
        if (step > 0 && !separate) mergeAfter(row, home);
        total_[row] = {softmax_.maxima[row], softmax_.sums[row]};
        const bool finishes = isLast && tile_.kind == TileKind::kFinish;
        const float factor = finishes ? normaliser(row) : 1;
        // Hidden keys can turn a sum of -0 into +0, so every zero leaves as +0.
        forEachPair(row, home, [&](float& first, float& second, FloatPair& stored) {
          stored = {fmaf(first, factor, 0.0F), fmaf(second, factor, 0.0F)};
        });
        if (tile_.kind != TileKind::kFinish && Softmax::firstColumn() + Softmax::lane() % 4 == 0)
          *reinterpret_cast<FloatPair*>(home + kValueDim) = total_[row];
      });
    }
  }

 private:
  using Softmax = WarpSoftmax<kShapeIndex, kBf16>;
  static constexpr int kKeys = Softmax::kKeys;
  static constexpr int kValueDim = shapeAt(kShapeIndex).valueDim;

  PAGEWISE_DEVICE static int lesser(int a, int b) { return a < b ? a : b; }
  PAGEWISE_DEVICE static int greater(int a, int b) { return a > b ? a : b; }

  PAGEWISE_DEVICE bool hasRows() const { return firstRow_ < tile_.rows; }
  // `row` is 0 or 1, for the thread's two. Past the tile's end they repeat its last.
  PAGEWISE_DEVICE int inTile(int row) const { return firstRow_ + 8 * row + Softmax::lane() / 4; }
  PAGEWISE_DEVICE int memberOf(int rowInTile) const {
    return tile_.firstMember + lesser(rowInTile, tile_.rows - 1);
  }
  PAGEWISE_DEVICE const Token& tokenOf(int rowInTile) const {
    return work_.tokens[tile_.firstToken + memberOf(rowInTile) / work_.groupSize];
  }
  PAGEWISE_DEVICE int headOf(int row) const {
    return tile_.kvHead * work_.groupSize + memberOf(inTile(row)) % work_.groupSize;
  }
  PAGEWISE_DEVICE size_t vectorOf(int row) const {
    return size_t{1} * tokenOf(inTile(row)).index * work_.queryHeads + headOf(row);
  }
  PAGEWISE_DEVICE KeySpan seenBy(int first, int last) const {
    return {tokenOf(first).firstKey, tokenOf(last).endKey};
  }

  PAGEWISE_DEVICE float* part(int row, int index) const {
    const size_t part = tokenOf(inTile(row)).firstPart + index;
    return work_.parts + (part * work_.queryHeads + headOf(row)) * partFloats(kValueDim);
  }

  template <class Visit>
  PAGEWISE_DEVICE void forEachRow(Visit visit) {
    PAGEWISE_DEVICE_UNROLL
    for (int row = 0; row < 2; ++row) {
      if (inTile(row) < tile_.rows) visit(row);
    }
  }

  // Calls visit(first, second, the same columns of `values`) for the row's outputs in this thread.
  template <class Visit>
  PAGEWISE_DEVICE void forEachPair(int row, float* values, Visit visit) {
    auto* pairs = reinterpret_cast<FloatPair*>(values + Softmax::firstColumn()) + Softmax::lane() % 4;
    PAGEWISE_DEVICE_UNROLL
    for (int eight = 0; eight < Softmax::kColumns / 8; ++eight)
      visit(softmax_.outputs[eight][2 * row], softmax_.outputs[eight][2 * row + 1], pairs[4 * eight]);
  }

  PAGEWISE_DEVICE void attendSegment(BlockLoader<kShapeIndex>& loader, KeySpan keys) {
    softmax_.clear();
    if (keys.first >= keys.end) return;
    const KeySpan ofWarp = seenBy(firstRow_, firstRow_ + kWarpRows - 1);
    const KeySpan ofRows[] = {seenBy(inTile(0), inTile(0)), seenBy(inTile(1), inTile(1))};
    for (int first = keys.first / kKeys * kKeys; first < keys.end; first += kKeys) {
      loader.advanceTo(first);
      if (!hasRows() || first >= ofWarp.end || first + kKeys <= ofWarp.first) continue;
      const KeySpan visible[] = {{ofRows[0].first - first, ofRows[0].end - first},
                                 {ofRows[1].first - first, ofRows[1].end - first}};
      softmax_.addBlock(work_, loader.keys(first), loader.values(first), visible);
    }
    softmax_.joinSums();
  }

  PAGEWISE_DEVICE void loadPart(int row, float* part) {
    forEachPair(row, part, [](float& first, float& second, FloatPair stored) {
      first = stored.first, second = stored.second;
    });
    softmax_.maxima[row] = part[kValueDim];
    softmax_.sums[row] = part[kValueDim + 1];
  }

  // An empty side is zeros with no maximum, so it leaves the other exactly as it is.
  PAGEWISE_DEVICE void mergeAfter(int row, float* earlier) {
    const float maximum = fmaxf(total_[row].first, softmax_.maxima[row]);
    const float keep = powerOfTwo(total_[row].first - maximum);
    const float take = powerOfTwo(softmax_.maxima[row] - maximum);
    forEachPair(row, earlier, [&](float& first, float& second, FloatPair stored) {
      first = fmaf(first, take, stored.first * keep);
      second = fmaf(second, take, stored.second * keep);
    });
    softmax_.maxima[row] = maximum;
    softmax_.sums[row] = fmaf(softmax_.sums[row], take, total_[row].second * keep);
  }

  PAGEWISE_DEVICE float normaliser(int row) const {
    if (work_.sinks == nullptr) return 1 / softmax_.sums[row];
    const float sink = work_.sinks[headOf(row)];
    const float maximum = fmaxf(sink, softmax_.maxima[row]);
    const float shrink = powerOfTwo(softmax_.maxima[row] - maximum);
    return shrink / fmaf(softmax_.sums[row], shrink, powerOfTwo(sink - maximum));
  }

  const Attention& work_;
  const Tile& tile_;
  int firstRow_;  // of the warp
  Softmax softmax_;
  FloatPair total_[2];  // the maximum and the sum so far
};

}  // namespace pagewise::cuda
