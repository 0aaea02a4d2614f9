// The warpgroup of the wgmma kernel that fills the rings. It runs ahead of the others, into the next tile
// too.
#pragma once

#include "cuda/kernel/block_copier.h"
#include "cuda/kernel/ring.h"

namespace pagewise::cuda {

template <int kShapeIndex>
class WgmmaProducer {
 public:
  PAGEWISE_DEVICE WgmmaProducer(const Attention& work, const WgmmaLayout& layout)
      : work_(work), quantised_(layout.quantised), rings_(layout) {}

  PAGEWISE_DEVICE void run() {
    forEachTileOfBlock(work_, [&](const Tile& tile) {
      if (!tile.seen.empty()) produce(tile);
    });
    waitForCopies();
  }

 private:
  static constexpr int kKeyDim = shapeAt(kShapeIndex).keyDim;
  static constexpr int kRows = shapeAt(kShapeIndex).mostRows();
  static constexpr int kKeys = WgmmaLayout{shapeAt(kShapeIndex)}.blockKeys();
  static constexpr int kStaged = WgmmaLayout::kStagedBlocks;
  static constexpr int kBarrier = 1;

  // A step is one block's K or V. q8_0 is requested some steps early, and expanded in its turn.
  PAGEWISE_DEVICE void produce(const Tile& tile) {
    const BlockCopier<kShapeIndex, kKeys, false> keys(work_, tile);
    const BlockCopier<kShapeIndex, kKeys, true> values(work_, tile);
    const int valueBit = work_.valueInKey ? 0 : 1;
    const int firstBlock = tile.seen.first / kKeys;
    const int steps = ((tile.seen.end - 1) / kKeys + 1 - firstBlock) << valueBit;
    const auto atStep = [&](int step, auto visit) {
      const int first = (firstBlock + (step >> valueBit)) * kKeys;
      (step & valueBit) == 0 ? visit(keys, first) : visit(values, first);
    };

    for (int step = quantised_ ? 1 - kStaged : 0; step < steps; ++step) {
      if (quantised_) {
        // After this, every thread's codes for this step are there, and those of the last step are used up.
        waitForBatches<kStaged - 2>();
        namedBarrier(kBarrier, kGroupThreads);
        if (const int later = step + kStaged - 1; later < steps) {
          atStep(later, [&](const auto& copier, int first) {
            if (copier.quantised()) copier.requestCodes(first, staged(later));
          });
        }
        commitCopies();
        if (step < 0) continue;
      }
      const int slot = rings_.blocks.nextEmpty();
      atStep(step, [&](const auto& copier, int first) {
        if (copier.quantised()) {
          copier.expand(first, staged(step), rings_.blocks.data(slot));
          arrive(rings_.blocks.full(slot));
        } else {
          copier.requestHalves(first, rings_.blocks.data(slot));
          arriveAfterCopies(rings_.blocks.full(slot));
        }
      });
      // Their slot is the last to come free, so the first keys go before them.
      if (step == 0) requestQueries(tile);
    }
  }

  PAGEWISE_DEVICE static std::byte* staged(unsigned step) {
    constexpr WgmmaLayout kLayout{shapeAt(kShapeIndex), true};
    static_assert(kLayout.blockSlots() >= 2, "a block's V and the next one's K are read at once");
    return sharedMemory() + kLayout.stagedAt() + step % kStaged * kLayout.stagedBytes();
  }

  // A warpgroup that has any rows multiplies 64, so the rest of those are zeros.
  PAGEWISE_DEVICE void requestQueries(const Tile& tile) {
    const int slot = rings_.queries.nextEmpty();
    const int rows = tile.rows;
    for (int first = 0; first / kGroupRows * kGroupRows < rows; first += kRowsAtOnce) {
      const int row = first + threadInGroup() / kRowThreads;
      const uint16_t* query = work_.q + TileRow(work_, tile, row).vector() * kKeyDim;
      requestRow<kRows, kKeyDim>(rings_.queries.data(slot), first, reinterpret_cast<const std::byte*>(query),
                                 row < rows);
    }
    arriveAfterCopies(rings_.queries.full(slot));
  }

  const Attention& work_;
  bool quantised_;
  Rings rings_;
};

}  // namespace pagewise::cuda
