// Brings blocks of K and V into shared memory for the mma kernel, one while the one before it is used.
#pragma once

#include "cuda/kernel/expand.h"

namespace pagewise::cuda {

// K and V each have two buffers. 16-bit rows arrive in them alternately. q8_0 always arrives in the second,
// and is expanded into the first.
template <int kShapeIndex>
class MmaLoader {
 public:
  PAGEWISE_DEVICE MmaLoader(const Attention& work, const Tile& tile)
      : work_(work), rows_(work, tile), endKey_(tile.seen.end) {
    if (tile.seen.first < endKey_) request(tile.seen.first / kKeys * kKeys);
  }

  // Every thread calls this for each block of the keys in order. The block before it can no longer be read.
  PAGEWISE_DEVICE void advanceTo(int first) {
    waitForCopies();
    barrier();
    if (work_.quantised[0]) expand<kKeyDim>(buffer(0, 0));
    if (work_.quantised[1]) expand<kValueDim>(buffer(1, 0));
    if (work_.quantised[0] || work_.quantised[1]) barrier();
    if (first + kKeys < endKey_) request(first + kKeys);
  }

  PAGEWISE_DEVICE const std::byte* keys(int first) const {
    return buffer(0, work_.quantised[0] ? 0 : turnOf(first));
  }
  PAGEWISE_DEVICE const std::byte* values(int first) const {
    return work_.valueInKey ? keys(first) : buffer(1, work_.quantised[1] ? 0 : turnOf(first));
  }

 private:
  static constexpr int kKeyDim = shapeAt(kShapeIndex).keyDim;
  static constexpr int kValueDim = shapeAt(kShapeIndex).valueDim;
  static constexpr int kKeys = MmaLayout{shapeAt(kShapeIndex)}.blockKeys();
  static constexpr int kPitch = MmaLayout{shapeAt(kShapeIndex)}.rowPitch();
  static constexpr int kRowThreads = 8;  // which read 128 consecutive bytes

  PAGEWISE_DEVICE static int turnOf(int first) { return first / kKeys % 2; }
  PAGEWISE_DEVICE static std::byte* buffer(int half, int turn) {
    return sharedMemory() + (2 * half + turn) * kKeys * kPitch;
  }

  PAGEWISE_DEVICE void request(int first) const {
    for (int row = threadIndex() / kRowThreads; row < kKeys; row += threadCount() / kRowThreads) {
      requestRow<kKeyDim>(0, first, row);
      if (!work_.valueInKey) requestRow<kValueDim>(1, first, row);
    }
  }

  template <int kDim>
  PAGEWISE_DEVICE void requestRow(int half, int first, int row) const {
    const bool wanted = rows_.has(first + row);
    const std::byte* from = rows_.atOrAny(half, first + row);
    std::byte* to = buffer(half, work_.quantised[half] ? 1 : turnOf(first)) + row * kPitch;
    const int thread = threadIndex() % kRowThreads;
    if (work_.quantised[half]) {
      // Blocks of 34 bytes leave a row aligned to 4.
      for (int at = 4 * thread; at < kDim / kPanelColumns * kCodedPanelBytes; at += 4 * kRowThreads)
        copyLater<4>(to + at, from + at, wanted);
    } else {
      PAGEWISE_DEVICE_UNROLL
      for (int at = 0; at < 2 * kDim; at += 16 * kRowThreads)
        copyLater<16>(to + at + 16 * thread, from + at + 16 * thread, wanted);
    }
  }

  template <int kDim>
  PAGEWISE_DEVICE static void expand(std::byte* halves) {
    for (int i = threadIndex(); i < kKeys * kDim / kPanelColumns; i += threadCount()) {
      const int panel = i / kKeys;
      std::byte* row = halves + i % kKeys * kPitch;
      expandPanel(row + kKeys * kPitch + panel * kCodedPanelBytes, true, [&](int eight, FourWords expanded) {
        reinterpret_cast<FourWords*>(row + panel * kPanelBytes)[eight] = expanded;
      });
    }
  }

  const Attention& work_;
  KvRows<kShapeIndex> rows_;
  int endKey_;
};

}  // namespace pagewise::cuda
