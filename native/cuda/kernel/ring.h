// Slots of shared memory that one warpgroup fills in turn, and the warps that multiply read in the same
// order.
#pragma once

#include "cuda/kernel/tile_rows.h"

namespace pagewise::cuda {

// Each thread has its own copy, which knows how far that thread has come.
class Ring {
 public:
  static constexpr int kBarrierBytes = 16;  // for a slot: one mbarrier says that it is full, and one empty

  PAGEWISE_DEVICE Ring(int slotsAt, int slotBytes, int slots, int barriersAt)
      : slotsAt_(slotsAt), slotBytes_(slotBytes), slots_(slots), barriersAt_(barriersAt) {}

  // By one thread, before a barrier.
  PAGEWISE_DEVICE void init() const {
    for (int slot = 0; slot < slots_; ++slot) {
      initMbarrier(full(slot), kGroupThreads);
      initMbarrier(empty(slot), kMostWarps);
    }
  }

  PAGEWISE_DEVICE std::byte* data(int slot) const { return sharedMemory() + slotsAt_ + slot * slotBytes_; }

  // The filling side. Each of its threads arrives at `full` once.
  PAGEWISE_DEVICE int nextEmpty() {
    waitForPhase(empty(next_), parity_ ^ 1);
    return advance();
  }
  PAGEWISE_DEVICE std::byte* full(int slot) const {
    return sharedMemory() + barriersAt_ + slot * kBarrierBytes;
  }

  // The reading side.
  PAGEWISE_DEVICE int nextFull() {
    waitForPhase(full(next_), parity_);
    return advance();
  }
  // Returns at once, for the slot that `nextFull` gave last.
  PAGEWISE_DEVICE void waitAgain(int slot) const {
    waitForPhase(full(slot), next_ == 0 ? parity_ ^ 1 : parity_);
  }
  PAGEWISE_DEVICE void release(int slot) const {
    syncWarp();
    if (laneIndex() == 0) arrive(empty(slot));
  }

 private:
  PAGEWISE_DEVICE std::byte* empty(int slot) const { return full(slot) + kBarrierBytes / 2; }

  PAGEWISE_DEVICE int advance() {
    const int slot = next_++;
    if (next_ == slots_) next_ = 0, parity_ ^= 1;
    return slot;
  }

  int slotsAt_;
  int slotBytes_;
  int slots_;
  int barriersAt_;
  int next_ = 0;
  int parity_ = 0;
};

// A tile that sees any keys takes one slot of `queries`, and for each block one of `blocks` for K, then one
// for V unless it is in K.
struct Rings {
  PAGEWISE_DEVICE explicit Rings(const WgmmaLayout& layout)
      : queries(0, layout.queryBytes(), layout.querySlots(),
                WgmmaLayout::kBarriersAt + WgmmaLayout::kMostSlots * Ring::kBarrierBytes),
        blocks(layout.blocksAt(), layout.blockBytes(), layout.blockSlots(), WgmmaLayout::kBarriersAt) {}

  Ring queries;
  Ring blocks;
};

}  // namespace pagewise::cuda
