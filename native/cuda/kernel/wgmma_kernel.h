// Hopper's kernel. A block stays on its multiprocessor and runs a list of tiles. One warpgroup loads, and one
// or two multiply, each for 64 rows or for half of the widest V. While the tensor cores add up one block's
// values, a warpgroup takes the softmax of the next.
#pragma once

#include <type_traits>

#include "cuda/kernel/totals.h"
#include "cuda/kernel/wgmma_loader.h"

namespace pagewise::cuda {

template <int kShapeIndex, bool kBf16>
class WgmmaKernel {
 public:
  static constexpr KernelKind kKind = KernelKind::kWgmma;
  static constexpr int kMostThreads = kGroupThreads + kMostWarps * kWarpThreads;

  PAGEWISE_DEVICE static void run(const Attention& work) {
    if (threadIndex() == 0) {
      const Rings rings(work.layout);
      const int readers = work.layout.groups * kGroupWarps;
      rings.headers.init(readers);
      rings.queries.init(readers);
      rings.blocks.init(readers);
      showWritesToEngines();
    }
    barrier();
    // Each thread starts with 168 registers.
    if (const int warp = sameInWarp(threadIndex() / kWarpThreads); warp < kGroupWarps) {
      shrinkRegistersTo<56>();
      WgmmaLoader<kShapeIndex>(work, warp).run();
    } else {
      growRegistersTo<224>();
      WgmmaKernel(work, warp - kGroupWarps).runTiles();
    }
  }

 private:
  static constexpr int kKeyDim = shapeAt(kShapeIndex).keyDim;
  static constexpr int kValueDim = shapeAt(kShapeIndex).valueDim;
  static constexpr int kColumns = shapeAt(kShapeIndex).warpColumns();
  static constexpr bool kInRegisters = shapeAt(kShapeIndex).queriesInRegisters();
  static constexpr int kKeys = WgmmaLayout::blockKeys(shapeAt(kShapeIndex));
  using Running = Softmax<kKeys, kColumns>;

  PAGEWISE_DEVICE WgmmaKernel(const Attention& work, int warp)
      : work_(work), rings_(work.layout), warp_(warp) {}

  PAGEWISE_DEVICE int group() const { return warp_ / kGroupWarps; }
  PAGEWISE_DEVICE int firstColumn() const { return kColumns < kValueDim ? group() * kColumns : 0; }
  // The warp's, in the tile.
  PAGEWISE_DEVICE int firstRow() const {
    return (kColumns < kValueDim ? warp_ % kGroupWarps : warp_) * kWarpRows;
  }
  PAGEWISE_DEVICE const Row& ownRow(int row) const { return header_->rows[firstRow() + rowInWarp(row)]; }

  PAGEWISE_DEVICE void runTiles() {
    if (group() == 1) passTurn();
    for (bool more = true; more;) {
      const int slot = rings_.headers.nextFull();
      header_ = &Rings::header(slot);
      runTile();
      more = sameInWarp(header_->tile.next) != Tile::kLast;
      rings_.headers.release(slot);
    }
    if (group() == 0) awaitTurn();
  }

  PAGEWISE_DEVICE void runTile() {
    const Tile& tile = header_->tile;
    const KeySpan seen{sameInWarp(tile.seen.first), sameInWarp(tile.seen.end)};
    seenByAll_ = {sameInWarp(tile.seenByAll.first), sameInWarp(tile.seenByAll.end)};
    rings_.queries.nextFull();
    if constexpr (kInRegisters) {
      PAGEWISE_DEVICE_UNROLL
      for (int step = 0; step < kKeyDim / 16; ++step) {
        loadMatrices<false>(queries_ + 4 * step, sharedMemory() + WgmmaLayout::kQueriesAt +
                                                     offsetInMatrix<kKeyDim>(firstRow() + laneIndex() % 16,
                                                                             2 * step + laneIndex() / 16));
      }
      rings_.queries.release(0);
    }
    TileTotals<kValueDim> totals;
    for (int key = seen.first;;) {
      const int end = lesser(work_.segments.endOf(key), seen.end);
      attendSegment({key, end}, end == seen.end);
      const Row rows[] = {ownRow(0), ownRow(1)};
      totals.add(work_, softmax_, rows, tile.part, firstColumn(), {key == seen.first, end == seen.end});
      if (end == seen.end) return;
      key = end;
    }
  }

  // An empty span takes one block, all of which is masked.
  PAGEWISE_DEVICE void attendSegment(KeySpan keys, bool isLast) {
    auto& ring = rings_.blocks;
    typename Running::Scores scores;
    typename Running::Weights weights;
    int first = keys.first / kKeys * kKeys;
    int keySlot = ring.nextFull();
    score(keySlot, scores);
    softmax_.clear();
    waitForProducts<0>(scores);
    exponentiate(keySlot, first, scores);
    Running::template round<kBf16>(scores, weights);
    for (first += kKeys; first < keys.end; first += kKeys) {
      const int valueSlot = work_.valueInKey ? keySlot : ring.nextFull();
      keySlot = ring.nextFull();
      awaitTurn();
      score(keySlot, scores);
      accumulate(valueSlot, weights);
      passTurn();
      waitForProducts<1>(scores);
      exponentiate(keySlot, first, scores);
      // ptxas lifts a wait for products to the top of its basic block, above the softmax that is meant to
      // hide them. This wait's loop ends the block.
      pinRegisters(scores);
      rings_.headers.waitAgain();
      waitForProducts<0>(softmax_.outputs);
      ring.release(valueSlot);
      softmax_.rescaleOutputs();
      Running::template round<kBf16>(scores, weights);
    }
    if (!kInRegisters && isLast) rings_.queries.release(0);
    const int valueSlot = work_.valueInKey ? keySlot : ring.nextFull();
    accumulate(valueSlot, weights);
    waitForProducts<0>(softmax_.outputs);
    ring.release(valueSlot);
  }

  // Two warpgroups issue their products in turn, so that one's softmax runs beside the other's products.
  PAGEWISE_DEVICE void awaitTurn() const {
    if (work_.layout.groups == 2) namedBarrier(1 + group(), 2 * kGroupThreads);
  }
  PAGEWISE_DEVICE void passTurn() const {
    if (work_.layout.groups == 2) passNamedBarrier(2 - group(), 2 * kGroupThreads);
  }

  PAGEWISE_DEVICE void exponentiate(int keySlot, int first, typename Running::Scores& scores) {
    if (!work_.valueInKey) rings_.blocks.release(keySlot);
    Running::scale(work_, scores);
    if (first < seenByAll_.first || first + kKeys > seenByAll_.end) {
      PAGEWISE_DEVICE_UNROLL
      for (int row = 0; row < 2; ++row) Running::mask(row, ownRow(row).visible, first, scores);
    }
    softmax_.exponentiate(work_, scores);
  }

  PAGEWISE_DEVICE uint32_t addressOf(int slot) const {
    return sharedAddress(sharedMemory()) + work_.layout.slotsAt +
           slot * WgmmaLayout::slotBytes(shapeAt(kShapeIndex));
  }

  // wgmma's descriptor of a matrix `dim` wide, from `offset` on. Its fields count in 16 bytes: the start, the
  // distance to the next panel, and that to the next 8 rows. The top one asks for the 128-byte swizzle.
  PAGEWISE_DEVICE static uint64_t describe(uint32_t matrix, int dim, int offset) {
    const uint32_t high = 1U << 30 | dim / kPanelColumns * kAtomBytes / 16;
    return uint64_t{high} << 32 | (matrix / 16 + (offset / 16 + (kAtomBytes / 16 << 16)));
  }

  PAGEWISE_DEVICE void score(int slot, typename Running::Scores& scores) {
    // Written as if it changed with the slot. Otherwise the compiler keeps every step's descriptor in a
    // register.
    const uint32_t queries = sharedAddress(sharedMemory()) + WgmmaLayout::kQueriesAt +
                             firstRow() / kGroupRows * kGroupRows * 2 * kKeyDim +
                             (slot & -WgmmaLayout::kMostSlots);
    const uint32_t keys = addressOf(slot);
    const auto multiplyStep = [&](auto adds, int step) {
      constexpr bool kAdds = decltype(adds)::value;
      const int offset = step / 4 * kAtomBytes + step % 4 * 32;
      if constexpr (kInRegisters) {
        multiplyFromRegisters<kKeys, kBf16, kAdds, true>(scores, queries_ + 4 * step,
                                                         describe(keys, kKeyDim, offset));
      } else {
        multiplyFromShared<kKeys, kBf16, kAdds>(scores, describe(queries, kKeyDim, offset),
                                                describe(keys, kKeyDim, offset));
      }
    };
    beginProducts();
    multiplyStep(std::false_type{}, 0);
    PAGEWISE_DEVICE_UNROLL
    for (int step = 1; step < kKeyDim / 16; ++step) multiplyStep(std::true_type{}, step);
    commitProducts();
  }

  PAGEWISE_DEVICE void accumulate(int slot, typename Running::Weights& weights) {
    constexpr int kAtOnce = kColumns < 128 ? kColumns : 128;
    const int dim = work_.valueInKey ? kKeyDim : kValueDim;
    const uint32_t values = addressOf(slot) + firstColumn() / kPanelColumns * kAtomBytes;
    pinRegisters(softmax_.outputs);
    pinRegisters(weights);
    beginProducts();
    PAGEWISE_DEVICE_UNROLL
    for (int step = 0; step < kKeys / 16; ++step) {
      PAGEWISE_DEVICE_UNROLL
      for (int column = 0; column < kColumns; column += kAtOnce) {
        const int offset = 16 * step * 2 * dim + column / kPanelColumns * kAtomBytes;
        multiplyFromRegisters<kAtOnce, kBf16, true, false>(softmax_.outputs + column / 2, weights + 4 * step,
                                                           describe(values, dim, offset));
      }
    }
    commitProducts();
  }

  const Attention& work_;
  Rings rings_;
  int warp_;  // of those that multiply
  const TileHeader* header_ = nullptr;
  KeySpan seenByAll_{};
  Running softmax_;
  uint32_t queries_[kInRegisters ? kKeyDim / 4 : 1];
};

}  // namespace pagewise::cuda
