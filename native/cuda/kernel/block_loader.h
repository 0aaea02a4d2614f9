// Brings blocks of K and V into shared memory, one while the one before it is used.
//
// Headers in this folder are compiled after ../primitives.cuh, or after the emulator's version of it.
#pragma once

#include "cuda/work.h"

namespace pagewise::cuda {

struct alignas(16) FourWords {
  uint32_t words[4];
};

// K and V each have two buffers. 16-bit rows arrive in them alternately. q8_0 always arrives in the second,
// and is expanded into the first.
template <int kShapeIndex>
class BlockLoader {
 public:
  // Keys outside [firstKey, endKey) may be stale or gone, so they become zeros.
  PAGEWISE_DEVICE BlockLoader(const Attention& work, const Tile& tile, int firstKey, int endKey)
      : work_(work), table_(tile.table), kvHead_(tile.kvHead), firstKey_(firstKey), endKey_(endKey) {
    if (firstKey < endKey) request(firstKey / kKeys * kKeys);
  }

  // Every thread calls this for each block of the keys in order. The block before it can no longer be read.
  PAGEWISE_DEVICE void advanceTo(int first) {
    waitForCopies();
    barrier();
    if (work_.quantisedKeys) expand<kKeyDim>(buffer(0, 0));
    if (expandsValues()) expand<kValueDim>(buffer(1, 0));
    if (work_.quantisedKeys || expandsValues()) barrier();
    if (first + kKeys < endKey_) request(first + kKeys);
  }

  PAGEWISE_DEVICE const std::byte* keys(int first) const {
    return buffer(0, work_.quantisedKeys ? 0 : turnOf(first));
  }
  PAGEWISE_DEVICE const std::byte* values(int first) const {
    return work_.valueInKey ? keys(first) : buffer(1, work_.quantisedValues ? 0 : turnOf(first));
  }

 private:
  static constexpr int kKeyDim = shapeAt(kShapeIndex).keyDim;
  static constexpr int kValueDim = shapeAt(kShapeIndex).valueDim;
  static constexpr int kKeys = shapeAt(kShapeIndex).blockKeys();
  static constexpr int kPitch = shapeAt(kShapeIndex).rowPitch();
  static constexpr int kRowThreads = 8;  // which read 128 consecutive bytes
  static constexpr int kQuantBytes = 2 + kQuantBlock;

  PAGEWISE_DEVICE bool expandsValues() const { return work_.quantisedValues && !work_.valueInKey; }
  PAGEWISE_DEVICE static int turnOf(int first) { return first / kKeys % 2; }
  PAGEWISE_DEVICE static std::byte* buffer(int half, int turn) {
    return sharedMemory() + (2 * half + turn) * kKeys * kPitch;
  }
  PAGEWISE_DEVICE static int bytesOf(int dim, bool quantised) {
    return quantised ? dim / kQuantBlock * kQuantBytes : 2 * dim;
  }

  PAGEWISE_DEVICE void request(int first) const {
    const int keyBytes = bytesOf(kKeyDim, work_.quantisedKeys);
    const int valueBytes = work_.valueInKey ? 0 : bytesOf(kValueDim, work_.quantisedValues);
    const std::byte* heads = work_.pages + size_t{kPageTokens} * kvHead_ * (keyBytes + valueBytes);
    for (int row = threadIndex() / kRowThreads; row < kKeys; row += threadCount() / kRowThreads) {
      const bool wanted = first + row >= firstKey_ && first + row < endKey_;
      const uint32_t key = wanted ? first + row : firstKey_;
      const uint32_t entry = work_.tables[table_ + (work_.sparse ? key : key / kPageTokens)];
      const uint32_t slot = (work_.sparse ? entry : key) % kPageTokens;
      const std::byte* head = heads + (work_.sparse ? entry / kPageTokens : entry) * work_.pageStride;
      requestRow<kKeyDim>(0, work_.quantisedKeys, first, row, head + slot * keyBytes, wanted);
      if (!work_.valueInKey) {
        requestRow<kValueDim>(1, work_.quantisedValues, first, row,
                              head + kPageTokens * keyBytes + slot * valueBytes, wanted);
      }
    }
  }

  template <int kDim>
  PAGEWISE_DEVICE static void requestRow(int half, bool quantised, int first, int row, const std::byte* from,
                                         bool wanted) {
    std::byte* to = buffer(half, quantised ? 1 : turnOf(first)) + row * kPitch;
    const int thread = threadIndex() % kRowThreads;
    if (quantised) {
      // Blocks of 34 bytes leave a row aligned to 4.
      for (int at = 4 * thread; at < bytesOf(kDim, true); at += 4 * kRowThreads)
        copyLater<4>(to + at, from + at, wanted);
    } else {
      PAGEWISE_DEVICE_UNROLL
      for (int at = 0; at < 2 * kDim; at += 16 * kRowThreads)
        copyLater<16>(to + at + 16 * thread, from + at + 16 * thread, wanted);
    }
  }

  template <int kDim>
  PAGEWISE_DEVICE static void expand(std::byte* halves) {
    constexpr int kEights = kDim / 8;
    for (int i = threadIndex(); i < kKeys * kEights; i += threadCount()) {
      const int eight = i % kEights;
      std::byte* row = halves + i / kEights * kPitch;
      const auto* block = reinterpret_cast<const uint16_t*>(row + kKeys * kPitch + eight / 4 * kQuantBytes);
      const float scale = fromHalf(block[0]);
      FourWords expanded;
      PAGEWISE_DEVICE_UNROLL
      for (int pair = 0; pair < 4; ++pair) {
        const uint32_t codes = block[1 + eight % 4 * 4 + pair];
        expanded.words[pair] =
            packPair<false>(fromSigned(codes & 0xff) * scale, fromSigned(codes >> 8) * scale);
      }
      reinterpret_cast<FourWords*>(row)[eight] = expanded;
    }
  }

  // Through the bits of 2^23 + 128 + code, since the conversion instruction is slow.
  PAGEWISE_DEVICE static float fromSigned(uint32_t code) { return fromBits(code ^ 0x4b000080) - 8388736.0F; }

  const Attention& work_;
  int64_t table_;
  int kvHead_;
  int firstKey_;
  int endKey_;
};

}  // namespace pagewise::cuda
