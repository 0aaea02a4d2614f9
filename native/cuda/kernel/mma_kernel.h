// The kernel for every GPU but Hopper. Warps copy the next block of K and V while they multiply this one.
#pragma once

#include "cuda/kernel/attend_tile.h"
#include "cuda/kernel/block_copier.h"

namespace pagewise::cuda {

template <int kShapeIndex, bool kBf16>
class MmaKernel {
 public:
  static constexpr int kThreads = kMostWarps * kWarpThreads;
  static constexpr int kValueDim = shapeAt(kShapeIndex).valueDim;
  static constexpr int kColumns = shapeAt(kShapeIndex).warpColumns();
  static constexpr int kKeys = MmaLayout{shapeAt(kShapeIndex)}.blockKeys();
  using Softmax = WarpSoftmax<kKeys, kColumns, kBf16>;

  PAGEWISE_DEVICE static void run(const Attention& work) {
    MmaKernel kernel(work);
    forEachTileOfBlock(work, [&](const Tile& tile) {
      if (!tile.seen.empty()) {
        // The tile before this one may still be in use.
        barrier();
        kernel.request(tile, tile.seen.first / kKeys * kKeys);
        if (kernel.place.firstRow < tile.rows) kernel.loadQueries(tile);
      }
      TileRunner(work, tile, kernel).run();
    });
  }

  PAGEWISE_DEVICE void addKeys(const Tile& tile, KeySpan keys) {
    const KeySpan ofWarp{TileRow(work_, tile, place.firstRow).token().visible.first,
                         TileRow(work_, tile, place.firstRow + kWarpRows - 1).token().visible.end};
    for (int first = keys.first / kKeys * kKeys; first < keys.end; first += kKeys) {
      advanceTo(tile, first);
      if (place.firstRow >= tile.rows || first >= ofWarp.end || first + kKeys <= ofWarp.first) continue;
      const std::byte* keyBlock = buffer(0, work_.quantisedKeys ? 0 : turnOf(first));
      typename Softmax::Scores scores = {};
      typename Softmax::Weights weights;
      score(keyBlock, scores);
      softmax.exponentiate(work_, first, scores);
      softmax.rescaleOutputs();
      Softmax::round(scores, weights);
      accumulate(work_.valueInKey ? keyBlock : buffer(1, work_.quantisedValues ? 0 : turnOf(first)), weights);
    }
  }

  Softmax softmax;
  WarpPlace place;

 private:
  static constexpr int kKeyDim = shapeAt(kShapeIndex).keyDim;
  static constexpr int kWarpsPerRow = shapeAt(kShapeIndex).warpsPerRow();
  static constexpr int kBlockBytes = MmaLayout{shapeAt(kShapeIndex)}.blockBytes();
  static constexpr bool kInRegisters = MmaLayout{shapeAt(kShapeIndex)}.queriesInRegisters();

  PAGEWISE_DEVICE explicit MmaKernel(const Attention& work) : work_(work) {
    const int warp = warpIndex();
    place = {warp, warp / kWarpsPerRow * kWarpRows, warp % kWarpsPerRow * kColumns};
  }

  // K and V each have two buffers. Halves arrive in them by turns. q8_0 always arrives in the second, and is
  // expanded into the first.
  PAGEWISE_DEVICE static std::byte* buffer(int half, int turn) {
    return sharedMemory() + (2 * half + turn) * kBlockBytes;
  }
  PAGEWISE_DEVICE static int turnOf(int first) { return first / kKeys % 2; }

  // The first warpgroup copies K, and the last V. They may be the same one.
  template <class Visit>
  PAGEWISE_DEVICE void forOwnHalves(const Tile& tile, Visit visit) const {
    if (threadIndex() < kGroupThreads) visit(BlockCopier<kShapeIndex, kKeys, false>(work_, tile), 0);
    if (!work_.valueInKey && threadIndex() >= threadCount() - kGroupThreads)
      visit(BlockCopier<kShapeIndex, kKeys, true>(work_, tile), 1);
  }

  PAGEWISE_DEVICE void request(const Tile& tile, int first) const {
    forOwnHalves(tile, [&](const auto& copier, int half) {
      copier.quantised() ? copier.requestCodes(first, buffer(half, 1))
                         : copier.requestHalves(first, buffer(half, turnOf(first)));
    });
  }

  // Every thread calls this for each block of the keys in order. The block before it can no longer be read.
  PAGEWISE_DEVICE void advanceTo(const Tile& tile, int first) const {
    waitForCopies();
    barrier();
    if (work_.quantisedKeys || work_.quantisedValues) {
      forOwnHalves(tile, [&](const auto& copier, int half) {
        if (copier.quantised()) copier.expand(first, buffer(half, 1), buffer(half, 0));
      });
      barrier();
    }
    if (first + kKeys < tile.seen.end) request(tile, first + kKeys);
  }

  PAGEWISE_DEVICE FourWords& query(int step) {
    if constexpr (kInRegisters) {
      return queries_[step];
    } else {
      constexpr MmaLayout kLayout{shapeAt(kShapeIndex)};
      auto* shared = reinterpret_cast<FourWords*>(sharedMemory() + kLayout.queriesAt(work_.valueInKey));
      return shared[(place.firstRow / kWarpRows * (kKeyDim / 16) + step) * kWarpThreads + laneIndex()];
    }
  }

  // Warps that share rows share their queries too, so a barrier must come before the first block.
  PAGEWISE_DEVICE void loadQueries(const Tile& tile) {
    if (place.firstColumn != 0) return;
    const auto pairsOf = [&](int row) {
      const size_t vector = TileRow(work_, tile, place.firstRow + row + laneIndex() / 4).vector();
      return reinterpret_cast<const uint32_t*>(work_.q + vector * kKeyDim) + laneIndex() % 4;
    };
    const uint32_t* upper = pairsOf(0);
    const uint32_t* lower = pairsOf(8);
    PAGEWISE_DEVICE_UNROLL
    for (int step = 0; step < kKeyDim / 16; ++step)
      query(step) = {{upper[8 * step], lower[8 * step], upper[8 * step + 4], lower[8 * step + 4]}};
  }

  // Eight `eight` of a row, given the offset of the row's eight 0 or 1. `eight` is even.
  PAGEWISE_DEVICE static int offsetAfter(int offset, int eight) {
    return (offset ^ eight % 8 * 16) + eight / 8 * kKeys * kPanelRowBytes;
  }

  PAGEWISE_DEVICE void score(const std::byte* keys, typename Softmax::Scores& scores) {
    const int own = swizzledOffset<kKeys>(laneIndex() / 16 * 8 + laneIndex() % 8, laneIndex() / 8 % 2);
    PAGEWISE_DEVICE_UNROLL
    for (int step = 0; step < kKeyDim / 16; ++step) {
      const FourWords a = query(step);
      PAGEWISE_DEVICE_UNROLL
      for (int eight = 0; eight < kKeys / 8; eight += 2) {
        uint32_t b[4];
        loadMatrices<false>(b, keys + offsetAfter(own, 2 * step) + 8 * eight * kPanelRowBytes);
        multiplyMatrices<kBf16>(scores + 4 * eight, a.words, b[0], b[1]);
        multiplyMatrices<kBf16>(scores + 4 * eight + 4, a.words, b[2], b[3]);
      }
    }
  }

  PAGEWISE_DEVICE void accumulate(const std::byte* values, const typename Softmax::Weights& weights) {
    const int own = swizzledOffset<kKeys>(laneIndex() % 16, place.firstColumn / 8 + laneIndex() / 16);
    PAGEWISE_DEVICE_UNROLL
    for (int step = 0; step < kKeys / 16; ++step) {
      PAGEWISE_DEVICE_UNROLL
      for (int eight = 0; eight < kColumns / 8; eight += 2) {
        uint32_t b[4];
        loadMatrices<true>(b, values + offsetAfter(own, eight) + 16 * step * kPanelRowBytes);
        multiplyMatrices<kBf16>(softmax.outputs + 4 * eight, weights + 4 * step, b[0], b[1]);
        multiplyMatrices<kBf16>(softmax.outputs + 4 * eight + 4, weights + 4 * step, b[2], b[3]);
      }
    }
  }

  const Attention& work_;
  FourWords queries_[kInRegisters ? kKeyDim / 16 : 1];
};

}  // namespace pagewise::cuda
