// The wgmma kernel's shared memory, as slots that one warpgroup fills in turn and the others read in the same
// order.
#pragma once

#include "cuda/kernel/rows.h"

namespace pagewise::cuda {

// A slot has one mbarrier that says it is full, and one that it is empty. Each warp arrives at one of them
// once. Every thread has its own copy of a ring, which knows how far that thread has come.
template <int kFirstBarrier>
class Ring {
 public:
  PAGEWISE_DEVICE explicit Ring(int slots) : slots_(slots) {}

  // By one thread, before a barrier.
  PAGEWISE_DEVICE void init(int readingWarps) const {
    for (int slot = 0; slot < slots_; ++slot) {
      initMbarrier(full(slot), kGroupWarps);
      initMbarrier(empty(slot), readingWarps);
    }
  }

  // The filling side.
  PAGEWISE_DEVICE int nextEmpty() {
    waitForPhase(empty(next_), parity_ ^ 1);
    return advance();
  }
  PAGEWISE_DEVICE static void publish(int slot) { arriveAsWarp(full(slot)); }
  PAGEWISE_DEVICE static std::byte* full(int slot) { return sharedMemory() + 16 * (kFirstBarrier + slot); }

  // The reading side.
  PAGEWISE_DEVICE int nextFull() {
    waitForPhase(full(next_), parity_);
    return advance();
  }
  // Returns at once, while the slot that `nextFull` gave last is held.
  PAGEWISE_DEVICE void waitAgain() const {
    waitForPhase(full((next_ == 0 ? slots_ : next_) - 1), next_ == 0 ? parity_ ^ 1 : parity_);
  }
  PAGEWISE_DEVICE static void release(int slot) { arriveAsWarp(empty(slot)); }

 private:
  PAGEWISE_DEVICE static std::byte* empty(int slot) { return full(slot) + 8; }

  PAGEWISE_DEVICE static void arriveAsWarp(std::byte* mbarrier) {
    syncWarp();
    if (laneIndex() == 0) arrive(mbarrier);
  }

  PAGEWISE_DEVICE int advance() {
    const int slot = next_++;
    if (next_ == slots_) next_ = 0, parity_ ^= 1;
    return slot;
  }

  int slots_;
  int next_ = 0;
  int parity_ = 0;
};

// Read ahead from global memory, so that the warps that multiply never wait for it.
struct TileHeader {
  Tile tile;
  Row rows[kMostWarps * kWarpRows];
};

// Each tile takes a header and the queries' one slot. Each of its blocks of keys, of which it has at least
// one, takes a slot for K, and then one for V unless that is in K.
struct Rings {
  static constexpr int kHeaders = WgmmaLayout::kHeaderSlots;
  static_assert(16 * (kHeaders + 1 + WgmmaLayout::kMostSlots) <= WgmmaLayout::kHeadersAt &&
                WgmmaLayout::kHeadersAt + kHeaders * sizeof(TileHeader) <= WgmmaLayout::kQueriesAt);

  PAGEWISE_DEVICE explicit Rings(const WgmmaLayout& layout)
      : headers(kHeaders), queries(1), blocks(layout.slots) {}

  PAGEWISE_DEVICE static TileHeader& header(int slot) {
    return reinterpret_cast<TileHeader*>(sharedMemory() + WgmmaLayout::kHeadersAt)[slot];
  }

  Ring<0> headers;
  Ring<kHeaders> queries;
  Ring<kHeaders + 1> blocks;
};

// A matrix in shared memory is made of atoms: one panel of 8 rows, whose pieces of 16 bytes are swizzled so
// that a column's lie in different banks. All the atoms of 8 rows come before those of the next 8.
constexpr int kAtomRows = 8;
constexpr int kAtomBytes = kAtomRows * kPanelBytes;

// Of the piece that holds columns 8 * eight to 8 * eight + 7.
template <int kDim>
PAGEWISE_DEVICE int offsetInMatrix(unsigned row, unsigned eight) {
  return static_cast<int>((row / kAtomRows * (kDim / kPanelColumns) + eight / 8) * kAtomBytes +
                          row % kAtomRows * kPanelBytes + (eight ^ row) % 8 * 16);
}

}  // namespace pagewise::cuda
