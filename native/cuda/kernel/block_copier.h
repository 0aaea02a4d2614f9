// Brings a block of K or V from its pages into shared memory, by the 128 threads of one warpgroup.
#pragma once

#include "cuda/kernel/tile_rows.h"

namespace pagewise::cuda {

// The offset of 8 halves in a matrix of kRows. A row's 16-byte pieces are permuted by its number (wgmma's
// 128-byte swizzle), which puts the same piece of 8 rows in different banks.
template <int kRows>
PAGEWISE_DEVICE int swizzledOffset(unsigned row, unsigned eight) {
  return static_cast<int>((eight / 8 * kRows + row) * kPanelRowBytes + ((eight ^ row) % 8) * 16);
}

PAGEWISE_DEVICE unsigned threadInGroup() { return static_cast<unsigned>(threadIndex()) % kGroupThreads; }

// Eight threads copy a row, so a warpgroup takes 16 rows at a time.
constexpr int kRowThreads = 8;
constexpr int kRowsAtOnce = kGroupThreads / kRowThreads;

// The thread's share of row `firstRow + threadInGroup() / kRowThreads`. Unless `wanted`, it writes zeros.
template <int kRows, int kDim>
PAGEWISE_DEVICE void requestRow(std::byte* matrix, int firstRow, const std::byte* from, bool wanted) {
  const unsigned piece = threadInGroup() % kRowThreads;
  std::byte* to =
      matrix + swizzledOffset<kRows>(threadInGroup() / kRowThreads, piece) + firstRow * kPanelRowBytes;
  PAGEWISE_DEVICE_UNROLL
  for (int panel = 0; panel < kDim / kPanelColumns; ++panel)
    copyLater<16>(to + panel * kRows * kPanelRowBytes, from + 16 * piece + panel * kPanelRowBytes, wanted);
}

// Blocks start at key `first`. Keys that the tile does not see may be stale or gone, so they become zeros.
template <int kShapeIndex, int kKeys, bool kValues>
class BlockCopier {
 public:
  PAGEWISE_DEVICE BlockCopier(const Attention& work, const Tile& tile)
      : work_(work), table_(work.tables + tile.table), seen_(tile.seen) {
    const int keyBytes = bytesOf(kKeyDim, work.quantisedKeys);
    const int valueBytes = work.valueInKey ? 0 : bytesOf(kValueDim, work.quantisedValues);
    head_ = work.pages +
            kPageTokens * (size_t{1} * tile.kvHead * (keyBytes + valueBytes) + (kValues ? keyBytes : 0));
  }

  PAGEWISE_DEVICE bool quantised() const { return kValues ? work_.quantisedValues : work_.quantisedKeys; }

  PAGEWISE_DEVICE void requestHalves(int first, std::byte* block) const {
    const int own = first + threadInGroup() / kRowThreads;
    // All lookups go out before the first is needed.
    uint32_t entries[kKeys / kRowsAtOnce];
    PAGEWISE_DEVICE_UNROLL
    for (int i = 0; i < kKeys / kRowsAtOnce; ++i) entries[i] = entryOf(own + i * kRowsAtOnce);
    PAGEWISE_DEVICE_UNROLL
    for (int i = 0; i < kKeys / kRowsAtOnce; ++i) {
      requestRow<kKeys, kDim>(block, i * kRowsAtOnce,
                              rowAt(entries[i], threadInGroup() / kRowThreads, 2 * kDim),
                              isSeen(own + i * kRowsAtOnce));
    }
  }

  // q8_0 rows as they are stored, on end.
  PAGEWISE_DEVICE void requestCodes(int first, std::byte* codes) const {
    if (work_.sparse) {
      // Blocks of 34 bytes leave a single row aligned to 4.
      for (int row = threadInGroup() / kRowThreads; row < kKeys; row += kRowsAtOnce) {
        const std::byte* from = rowAt(entryOf(first + row), 0, kCodeBytes);
        for (int at = threadInGroup() % kRowThreads * 4; at < kCodeBytes; at += 4 * kRowThreads)
          copyLater<4>(codes + row * kCodeBytes + at, from + at, true);
      }
      return;
    }
    constexpr int kPageThreads = kGroupThreads * kPageTokens / kKeys;
    const int row = threadInGroup() / kPageThreads * kPageTokens;
    const int own = threadInGroup() % kPageThreads * 16;
    const std::byte* from = rowAt(entryOf(first + row), 0, kCodeBytes) + own;
    PAGEWISE_DEVICE_UNROLL
    for (int at = 0; at < kPageTokens * kCodeBytes; at += 16 * kPageThreads) {
      if (own + at < kPageTokens * kCodeBytes)
        copyLater<16>(codes + row * kCodeBytes + own + at, from + at, true);
    }
  }

  // A thread takes a panel's row: two blocks of q8_0, which are 17 words. Neighbours take the next rows, so
  // that their writes fall in different banks.
  PAGEWISE_DEVICE void expand(int first, const std::byte* codes, std::byte* block) const {
    constexpr unsigned kPanels = kDim / kPanelColumns;
    constexpr int kWords = 17;
    for (unsigned i = threadInGroup(); i < kKeys * kPanels; i += kGroupThreads) {
      const unsigned row = i / (8 * kPanels) * 8 + i % 8;
      const unsigned panel = i / 8 % kPanels;
      uint32_t words[kWords];
      PAGEWISE_DEVICE_UNROLL
      for (int word = 0; word < kWords; ++word)
        words[word] = reinterpret_cast<const uint32_t*>(codes)[(row * kPanels + panel) * kWords + word];
      const uint32_t kept = isSeen(first + static_cast<int>(row)) ? ~0U : 0;
      const uint32_t scales[] = {permuteBytes(words[0] & kept, 0, 0x1010),
                                 permuteBytes(words[8] & kept, 0, 0x3232)};
      PAGEWISE_DEVICE_UNROLL
      for (int eight = 0; eight < 8; ++eight) {
        FourWords halves;
        PAGEWISE_DEVICE_UNROLL
        for (int pair = 0; pair < 4; ++pair) {
          const int at = 1 + eight / 4 + 4 * eight + pair;  // in units of two bytes
          // The f16 with bits 0x6400 + n is 1024 + n. The conversion instruction is slower.
          const uint32_t biased =
              permuteBytes(words[at / 2] ^ 0x80808080, 0x64, at % 2 == 0 ? 0x4140 : 0x4342);
          halves.words[pair] = subtractAndScaleHalves(biased, 0x64806480, scales[eight / 4]);
        }
        *reinterpret_cast<FourWords*>(block + swizzledOffset<kKeys>(row, 8 * panel + eight)) = halves;
      }
    }
  }

 private:
  static constexpr int kKeyDim = shapeAt(kShapeIndex).keyDim;
  static constexpr int kValueDim = shapeAt(kShapeIndex).valueDim;
  static constexpr int kDim = kValues ? kValueDim : kKeyDim;
  static constexpr int kCodeBytes = kDim / kQuantBlock * (2 + kQuantBlock);

  PAGEWISE_DEVICE static int bytesOf(int dim, bool quantised) {
    return quantised ? dim / kQuantBlock * (2 + kQuantBlock) : 2 * dim;
  }

  PAGEWISE_DEVICE bool isSeen(int key) const { return key >= seen_.first && key < seen_.end; }

  // That of the nearest key that is seen.
  PAGEWISE_DEVICE uint32_t entryOf(int key) const {
    const unsigned seen = lesser(greater(key, seen_.first), seen_.end - 1);
    return table_[work_.sparse ? seen : seen / kPageTokens];
  }

  // A sparse layer's entry has its own slot.
  PAGEWISE_DEVICE const std::byte* rowAt(uint32_t entry, unsigned slot, unsigned rowBytes) const {
    return head_ + (work_.sparse ? entry / kPageTokens : entry) * work_.pageStride +
           (work_.sparse ? entry % kPageTokens : slot) * rowBytes;
  }

  const Attention& work_;
  const uint32_t* table_;
  const std::byte* head_;  // its K or V in page 0
  KeySpan seen_;
};

}  // namespace pagewise::cuda
