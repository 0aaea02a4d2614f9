// Merges a row's segments from left to right: within a tile, or from the parts that several tiles have left.
// Both take the same steps, so a row's bits do not depend on how its keys were shared out.
#pragma once

#include "cuda/kernel/softmax.h"

namespace pagewise::cuda {

// Of the segments so far.
struct alignas(8) Total {
  struct Factors {
    float earlier;
    float later;

    PAGEWISE_DEVICE float merge(float before, float after) const {
      return fmaf(after, later, before * earlier);
    }
  };

  // An empty side is zeros with no maximum, so it leaves the other exactly as it is.
  PAGEWISE_DEVICE Factors add(const Attention& work, Total next) {
    const float highest = fmaxf(maximum, next.maximum);
    const Factors factors{weightOf(work, maximum, highest), weightOf(work, next.maximum, highest)};
    *this = {highest, factors.merge(sum, next.sum)};
    return factors;
  }

  PAGEWISE_DEVICE float normaliser(const Attention& work, int query) const {
    if (work.sinks == nullptr) return 1 / sum;
    const float sink = work.sinks[query % work.queryHeads];
    const float logit = maximum * work.gain;
    const float highest = fmaxf(sink, logit);
    const float shrink = powerOfTwo(logit - highest);
    return shrink / fmaf(sum, shrink, powerOfTwo(sink - highest));
  }

  float maximum;
  float sum;
};

// Hidden keys can turn a sum of -0 into +0, so every zero leaves as +0.
PAGEWISE_DEVICE FloatPair scaled(float first, float second, float factor) {
  return {fmaf(first, factor, 0.0F), fmaf(second, factor, 0.0F)};
}

// Registers hold one segment's outputs. The total of a tile's earlier segments waits in the result's place.
template <int kValueDim>
class TileTotals {
 public:
  struct Segment {
    bool isFirst;
    bool isLast;
  };

  // The warp has the rows' columns from `firstColumn` on.
  template <int kKeys, int kColumns>
  PAGEWISE_DEVICE void add(const Attention& work, Softmax<kKeys, kColumns>& softmax, const Row (&rows)[2],
                           int part, int firstColumn, Segment segment) {
    softmax.joinSums();
    FloatPair* homes[2];
    PAGEWISE_DEVICE_UNROLL
    for (int row = 0; row < 2; ++row) {
      const size_t result = greater(rows[row].result, 0);
      float* home =
          part == Tile::kOutput ? work.out + result * kValueDim : work.parts + result * partFloats(kValueDim);
      homes[row] = reinterpret_cast<FloatPair*>(home + firstColumn) + laneIndex() % 4;
    }

    // All loads come before the first store, so that they are in flight together.
    PAGEWISE_DEVICE_UNROLL
    for (int row = 0; row < 2; ++row) {
      const Total own{softmax.maxima[row], softmax.sums[row]};
      if (segment.isFirst || rows[row].result == Row::kAbsent) {
        totals_[row] = own;
        continue;
      }
      const Total::Factors factors = totals_[row].add(work, own);
      PAGEWISE_DEVICE_UNROLL
      for (int column = 0; column < kColumns; column += 8) {
        const FloatPair before = homes[row][column / 2];
        float* after = softmax.outputs + column / 2 + 2 * row;
        after[0] = factors.merge(before.first, after[0]);
        after[1] = factors.merge(before.second, after[1]);
      }
    }

    PAGEWISE_DEVICE_UNROLL
    for (int row = 0; row < 2; ++row) {
      if (rows[row].result == Row::kAbsent) continue;
      const bool finishes = segment.isLast && part == Tile::kOutput;
      const float factor = finishes ? totals_[row].normaliser(work, rows[row].query) : 1;
      PAGEWISE_DEVICE_UNROLL
      for (int column = 0; column < kColumns; column += 8) {
        const float* pair = softmax.outputs + column / 2 + 2 * row;
        homes[row][column / 2] = scaled(pair[0], pair[1], factor);
      }
      if (part != Tile::kOutput && firstColumn + laneIndex() % 4 == 0)
        *reinterpret_cast<Total*>(homes[row] + kValueDim / 2) = totals_[row];
    }
  }

 private:
  Total totals_[2];
};

// A block merges the parts of one query head of one token, and each of its threads two columns.
struct MergeKernel {
  static constexpr KernelKind kKind = KernelKind::kMerge;
  static constexpr int kMostThreads = shapeAt(kShapeCount - 1).valueDim / 2;

  PAGEWISE_DEVICE static void run(const Attention& work) {
    // So many parts are read at once.
    constexpr int kBatch = 16;
    const Token token = work.tokens[work.firstMerged + blockIndex() / work.queryHeads];
    if (token.parts == 0) return;
    const int head = blockIndex() % work.queryHeads;
    const size_t pitch = partFloats(work.valueDim);
    Total total{kNoMaximum, 0};
    FloatPair pair{0, 0};
    for (int first = 0; first < token.parts; first += kBatch) {
      Total totals[kBatch];
      FloatPair pairs[kBatch];
      PAGEWISE_DEVICE_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int index = token.firstPart + lesser(first + i, token.parts - 1);
        const float* part = work.parts + (index * work.queryHeads + head) * pitch;
        totals[i] = *reinterpret_cast<const Total*>(part + work.valueDim);
        pairs[i] = reinterpret_cast<const FloatPair*>(part)[threadIndex()];
      }
      PAGEWISE_DEVICE_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i >= token.parts) continue;
        const Total::Factors factors = total.add(work, totals[i]);
        pair = {factors.merge(pair.first, pairs[i].first), factors.merge(pair.second, pairs[i].second)};
      }
    }
    const int query = token.index * work.queryHeads + head;
    reinterpret_cast<FloatPair*>(work.out + size_t{1} * query * work.valueDim)[threadIndex()] =
        scaled(pair.first, pair.second, total.normaliser(work, query));
  }
};

}  // namespace pagewise::cuda
