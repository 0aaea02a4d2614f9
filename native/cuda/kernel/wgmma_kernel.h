// Hopper's kernel. One warpgroup copies, and two multiply, each for 64 rows or for half of the widest V.
// While the tensor cores add up one block's values, a warpgroup takes the softmax of the next.
#pragma once

#include "cuda/kernel/attend_tile.h"
#include "cuda/kernel/wgmma_producer.h"

namespace pagewise::cuda {

template <int kShapeIndex, bool kBf16>
class WgmmaKernel {
 public:
  static constexpr int kThreads = WgmmaLayout::kThreads;
  static constexpr int kValueDim = shapeAt(kShapeIndex).valueDim;
  static constexpr int kColumns = shapeAt(kShapeIndex).warpColumns();
  static constexpr int kKeys = WgmmaLayout{shapeAt(kShapeIndex)}.blockKeys();
  using Softmax = WarpSoftmax<kKeys, kColumns, kBf16>;

  PAGEWISE_DEVICE static void run(const Attention& work) {
    const WgmmaLayout layout{{kKeyDim, kValueDim}, !kBf16 && (work.quantisedKeys || work.quantisedValues)};
    if (threadIndex() == 0) {
      Rings(layout).queries.init();
      Rings(layout).blocks.init();
    }
    barrier();
    // The three warpgroups start with 168 registers a thread.
    if (const int warp = warpIndex() - kGroupWarps; warp < 0) {
      shrinkRegistersTo<56>();
      WgmmaProducer<kShapeIndex>(work, layout).run();
    } else {
      growRegistersTo<224>();
      WgmmaKernel(work, layout, warp).consume();
    }
  }

  PAGEWISE_DEVICE void addKeys(const Tile& tile, KeySpan keys) {
    Ring& ring = rings_.blocks;
    int first = keys.first / kKeys * kKeys;
    if (groupRow_ >= tile.rows) {
      for (; first < keys.end; first += kKeys) {
        ring.release(ring.nextFull());
        if (!work_.valueInKey) ring.release(ring.nextFull());
      }
      return;
    }

    typename Softmax::Scores scores;
    typename Softmax::Weights weights;
    const auto exponentiate = [&](int keySlot) {
      if (!work_.valueInKey) ring.release(keySlot);
      softmax.exponentiate(work_, first, scores);
    };
    int keySlot = ring.nextFull();
    showWritesToProducts();
    score(keySlot, scores);
    waitForProducts<0>(scores);
    exponentiate(keySlot);
    Softmax::round(scores, weights);
    for (first += kKeys; first < keys.end; first += kKeys) {
      const int valueSlot = work_.valueInKey ? keySlot : ring.nextFull();
      keySlot = ring.nextFull();
      showWritesToProducts();
      score(keySlot, scores);
      accumulate(valueSlot, weights);
      waitForProducts<1>(scores);
      exponentiate(keySlot);
      // ptxas lifts a wait for products to the top of its basic block, above the softmax that is meant to
      // hide them. This wait's loop ends the block.
      pinRegisters(scores);
      rings_.queries.waitAgain(querySlot_);
      waitForProducts<0>(softmax.outputs);
      ring.release(valueSlot);
      softmax.rescaleOutputs();
      Softmax::round(scores, weights);
    }
    const int valueSlot = work_.valueInKey ? keySlot : ring.nextFull();
    showWritesToProducts();
    accumulate(valueSlot, weights);
    if (keys.end == tile.seen.end) rings_.queries.release(querySlot_);
    waitForProducts<0>(softmax.outputs);
    ring.release(valueSlot);
  }

  Softmax softmax;
  WarpPlace place;

 private:
  static constexpr int kKeyDim = shapeAt(kShapeIndex).keyDim;
  static constexpr int kRows = shapeAt(kShapeIndex).mostRows();
  static constexpr bool kSplitsColumns = kColumns < kValueDim;
  static constexpr int kGroupWarps = kGroupThreads / kWarpThreads;

  PAGEWISE_DEVICE WgmmaKernel(const Attention& work, const WgmmaLayout& layout, int warp)
      : work_(work), rings_(layout), groupRow_(kSplitsColumns ? 0 : warp / kGroupWarps * kGroupRows) {
    place = {warp, groupRow_ + warp % kGroupWarps * kWarpRows,
             kSplitsColumns ? warp / kGroupWarps * kColumns : 0};
  }

  PAGEWISE_DEVICE void consume() {
    forEachTileOfBlock(work_, [&](const Tile& tile) {
      if (!tile.seen.empty()) {
        querySlot_ = rings_.queries.nextFull();
        if (groupRow_ >= tile.rows) rings_.queries.release(querySlot_);
      }
      TileRunner(work_, tile, *this).run();
    });
  }

  // Describes panels with the 128-byte swizzle. Groups of 8 rows are 1024 bytes apart. Addresses and
  // distances count in 16 bytes.
  PAGEWISE_DEVICE static uint64_t describe(uint32_t start, int offset, int panelBytes) {
    constexpr uint64_t kFixed = uint64_t{1} << 62 | uint64_t{1024 / 16} << 32;
    return kFixed | (start / 16 + (offset / 16 + (panelBytes / 16 << 16)));
  }

  PAGEWISE_DEVICE void score(int slot, typename Softmax::Scores& scores) {
    // Written as if it changed with the slot. Otherwise the compiler keeps every step's descriptor in
    // registers.
    const uint32_t queries = sharedAddress(rings_.queries.data(querySlot_)) + groupRow_ * kPanelRowBytes +
                             (slot & -WgmmaLayout::kMostSlots);
    const uint32_t keys = sharedAddress(rings_.blocks.data(slot));
    const auto columnsOf = [](uint32_t matrix, int rows, int step) {
      return describe(matrix, step / 4 * rows * kPanelRowBytes + step % 4 * 32, rows * kPanelRowBytes);
    };
    beginProducts();
    multiplyTransposed<kKeys, kBf16, false>(scores, columnsOf(queries, kRows, 0), columnsOf(keys, kKeys, 0));
    PAGEWISE_DEVICE_UNROLL
    for (int step = 1; step < kKeyDim / 16; ++step)
      multiplyTransposed<kKeys, kBf16, true>(scores, columnsOf(queries, kRows, step),
                                             columnsOf(keys, kKeys, step));
    commitProducts();
  }

  PAGEWISE_DEVICE void accumulate(int slot, typename Softmax::Weights& weights) {
    constexpr int kAtOnce = kColumns < 128 ? kColumns : 128;
    constexpr int kPanelBytes = kKeys * kPanelRowBytes;
    const uint32_t values =
        sharedAddress(rings_.blocks.data(slot)) + place.firstColumn / kPanelColumns * kPanelBytes;
    pinRegisters(softmax.outputs);
    pinRegisters(weights);
    beginProducts();
    PAGEWISE_DEVICE_UNROLL
    for (int step = 0; step < kKeys / 16; ++step) {
      PAGEWISE_DEVICE_UNROLL
      for (int column = 0; column < kColumns; column += kAtOnce) {
        const int offset = column / kPanelColumns * kPanelBytes + 16 * step * kPanelRowBytes;
        multiplyFromRegisters<kAtOnce, kBf16>(softmax.outputs + column / 2, weights + 4 * step,
                                              describe(values, offset, kPanelBytes));
      }
    }
    commitProducts();
  }

  const Attention& work_;
  Rings rings_;
  int groupRow_;  // the warpgroup's first
  int querySlot_ = 0;
};

}  // namespace pagewise::cuda
