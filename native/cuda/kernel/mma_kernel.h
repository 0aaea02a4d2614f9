// The kernel for GPUs without wgmma. A block runs one tile, and all of its warps both load and multiply.
#pragma once

#include "cuda/kernel/mma_loader.h"
#include "cuda/kernel/totals.h"

namespace pagewise::cuda {

template <int kShapeIndex, bool kBf16>
class MmaKernel {
 public:
  static constexpr KernelKind kKind = KernelKind::kMma;
  static constexpr int kMostThreads = kMostWarps * kWarpThreads;

  PAGEWISE_DEVICE static void run(const Attention& work) { MmaKernel(work).runTile(); }

 private:
  static constexpr int kKeyDim = shapeAt(kShapeIndex).keyDim;
  static constexpr int kColumns = shapeAt(kShapeIndex).warpColumns();
  static constexpr int kWarpsPerRow = shapeAt(kShapeIndex).warpsPerRow();
  static constexpr bool kInRegisters = shapeAt(kShapeIndex).queriesInRegisters();
  static constexpr int kKeys = MmaLayout{shapeAt(kShapeIndex)}.blockKeys();
  static constexpr int kPitch = MmaLayout{shapeAt(kShapeIndex)}.rowPitch();
  using Running = Softmax<kKeys, kColumns>;

  PAGEWISE_DEVICE explicit MmaKernel(const Attention& work) : work_(work), tile_(work.tiles[blockIndex()]) {}

  PAGEWISE_DEVICE static int rowWarp() { return threadIndex() / kWarpThreads / kWarpsPerRow; }
  PAGEWISE_DEVICE static int firstColumn() { return threadIndex() / kWarpThreads % kWarpsPerRow * kColumns; }
  PAGEWISE_DEVICE bool hasRows() const { return rowWarp() * kWarpRows < tile_.rows; }
  PAGEWISE_DEVICE Row ownRow(int row) const {
    return rowOf(work_, tile_, rowWarp() * kWarpRows + rowInWarp(row));
  }

  PAGEWISE_DEVICE void runTile() {
    MmaLoader<kShapeIndex> loader(work_, tile_);
    if (hasRows()) loadQueries();
    TileTotals<shapeAt(kShapeIndex).valueDim> totals;
    // A tile whose rows see none of its keys still has an empty part to write.
    for (int key = tile_.seen.first;;) {
      const int end = lesser(work_.segments.endOf(key), tile_.seen.end);
      attendSegment(loader, {key, end});
      const Row rows[] = {ownRow(0), ownRow(1)};
      totals.add(work_, softmax_, rows, tile_.part, firstColumn(),
                 {key == tile_.seen.first, end == tile_.seen.end});
      if (end == tile_.seen.end) return;
      key = end;
    }
  }

  // Warps that share rows share their queries too. The loader's barrier comes before the first use.
  PAGEWISE_DEVICE void loadQueries() {
    if (firstColumn() != 0) return;
    const auto pairsOf = [&](int row) {
      return reinterpret_cast<const uint32_t*>(work_.q + size_t{kKeyDim} * ownRow(row).query) +
             laneIndex() % 4;
    };
    const uint32_t* upper = pairsOf(0);
    const uint32_t* lower = pairsOf(1);
    PAGEWISE_DEVICE_UNROLL
    for (int step = 0; step < kKeyDim / 16; ++step)
      query(step) = {{upper[8 * step], lower[8 * step], upper[8 * step + 4], lower[8 * step + 4]}};
  }

  PAGEWISE_DEVICE FourWords& query(int step) {
    if constexpr (kInRegisters) {
      return queries_[step];
    } else {
      constexpr MmaLayout kLayout{shapeAt(kShapeIndex)};
      auto* shared = reinterpret_cast<FourWords*>(sharedMemory() + kLayout.queriesAt(work_.valueInKey));
      return shared[(rowWarp() * (kKeyDim / 16) + step) * kWarpThreads + laneIndex()];
    }
  }

  PAGEWISE_DEVICE void attendSegment(MmaLoader<kShapeIndex>& loader, KeySpan keys) {
    softmax_.clear();
    if (keys.first >= keys.end) return;
    const int firstRow = rowWarp() * kWarpRows;
    const KeySpan ofWarp{rowOf(work_, tile_, firstRow).visible.first,
                         rowOf(work_, tile_, firstRow + kWarpRows - 1).visible.end};
    const KeySpan ofRows[] = {ownRow(0).visible, ownRow(1).visible};
    for (int first = keys.first / kKeys * kKeys; first < keys.end; first += kKeys) {
      loader.advanceTo(first);
      if (!hasRows() || first >= ofWarp.end || first + kKeys <= ofWarp.first) continue;
      typename Running::Scores scores = {};
      score(loader.keys(first), scores);
      Running::scale(work_, scores);
      PAGEWISE_DEVICE_UNROLL
      for (int row = 0; row < 2; ++row) {
        if (first < ofRows[row].first || first + kKeys > ofRows[row].end)
          Running::mask(row, ofRows[row], first, scores);
      }
      softmax_.exponentiate(work_, scores);
      softmax_.rescaleOutputs();
      typename Running::Weights weights;
      Running::template round<kBf16>(scores, weights);
      accumulate(loader.values(first), weights);
    }
  }

  PAGEWISE_DEVICE void score(const std::byte* keys, typename Running::Scores& scores) {
    keys += (laneIndex() / 16 * 8 + laneIndex() % 8) * kPitch + laneIndex() / 8 % 2 * 16;
    PAGEWISE_DEVICE_UNROLL
    for (int step = 0; step < kKeyDim / 16; ++step) {
      const FourWords a = query(step);
      PAGEWISE_DEVICE_UNROLL
      for (int key = 0; key < kKeys; key += 16)
        multiplySixteen<false>(scores + key / 2, a.words, keys + key * kPitch + 32 * step);
    }
  }

  PAGEWISE_DEVICE void accumulate(const std::byte* values, const typename Running::Weights& weights) {
    values += laneIndex() % 16 * kPitch + laneIndex() / 16 * 16 + 2 * firstColumn();
    PAGEWISE_DEVICE_UNROLL
    for (int step = 0; step < kKeys / 16; ++step) {
      PAGEWISE_DEVICE_UNROLL
      for (int column = 0; column < kColumns; column += 16)
        multiplySixteen<true>(softmax_.outputs + column / 2, weights + 4 * step,
                              values + 16 * step * kPitch + 2 * column);
    }
  }

  // Adds to 16 columns of sums.
  template <bool kTransposed>
  PAGEWISE_DEVICE static void multiplySixteen(float* sums, const uint32_t* a, const std::byte* row) {
    uint32_t b[4];
    loadMatrices<kTransposed>(b, row);
    multiplyMatrices<kBf16>(sums, a, b[0], b[1]);
    multiplyMatrices<kBf16>(sums + 4, a, b[2], b[3]);
  }

  const Attention& work_;
  const Tile& tile_;
  Running softmax_;
  FourWords queries_[kInRegisters ? kKeyDim / 16 : 1];
};

}  // namespace pagewise::cuda
