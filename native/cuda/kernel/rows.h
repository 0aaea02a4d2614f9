// Where a tile's queries, keys, values and results lie.
//
// Headers in this folder are compiled after ../hopper_primitives.cuh, or after the emulator's version of it.
#pragma once

#include "cuda/work.h"

namespace pagewise::cuda {

struct alignas(8) FloatPair {
  float first;
  float second;
};

struct alignas(16) FourWords {
  uint32_t words[4];
};

PAGEWISE_DEVICE int lesser(int a, int b) { return a < b ? a : b; }
PAGEWISE_DEVICE int greater(int a, int b) { return a > b ? a : b; }
PAGEWISE_DEVICE int laneIndex() {
  return static_cast<int>(static_cast<unsigned>(threadIndex()) % kWarpThreads);
}

struct alignas(16) Row {
  static constexpr int kAbsent = -1;

  KeySpan visible;
  int query;   // the index of its vector in q
  int result;  // and in the output or the parts
};

// Rows past the tile's end repeat its last, and have no result.
PAGEWISE_DEVICE Row rowOf(const Attention& work, const Tile& tile, int index) {
  const int member = tile.firstMember + lesser(index, tile.rows - 1);
  const Token& token = work.tokens[tile.firstToken + member / work.groupSize];
  const int head = tile.kvHead * work.groupSize + member % work.groupSize;
  const int home = tile.part == Tile::kOutput ? token.index : token.firstPart + tile.part;
  return {token.visible, token.index * work.queryHeads + head,
          index < tile.rows ? home * work.queryHeads + head : Row::kAbsent};
}

// The rows of K (half 0) or of V (half 1) that a tile reads.
template <int kShapeIndex>
class KvRows {
 public:
  PAGEWISE_DEVICE KvRows(const Attention& work, const Tile& tile)
      : work_(work), table_(work.tables + tile.table), kvHead_(tile.kvHead), seen_(tile.seen) {}

  // Other keys may be stale or gone, so they must become zeros.
  PAGEWISE_DEVICE bool has(int key) const { return key >= seen_.first && key < seen_.end; }
  PAGEWISE_DEVICE bool hasAny(int first, int end) const {
    return greater(first, seen_.first) < lesser(end, seen_.end);
  }

  PAGEWISE_DEVICE int rowBytes(int half) const {
    const int panels = (half == 0 ? kKeyDim : kValueDim) / kPanelColumns;
    return panels * (work_.quantised[half] ? kCodedPanelBytes : kPanelBytes);
  }

  // Of the head's first row within a page.
  PAGEWISE_DEVICE int offset(int half) const {
    return kPageTokens *
           (kvHead_ * (rowBytes(0) + (work_.valueInKey ? 0 : rowBytes(1))) + half * rowBytes(0));
  }

  // Of a dense layer.
  PAGEWISE_DEVICE uint32_t pageOf(unsigned key) const { return table_[key / kPageTokens]; }

  PAGEWISE_DEVICE const std::byte* at(int half, unsigned key) const {
    const uint32_t entry = table_[work_.sparse ? key : key / kPageTokens];
    const uint32_t slot = (work_.sparse ? entry : key) % kPageTokens;
    return work_.pages + (work_.sparse ? entry / kPageTokens : entry) * work_.pageStride +
           (offset(half) + slot * rowBytes(half));
  }

  // For a key that it lacks, an address from which nothing is to be read.
  PAGEWISE_DEVICE const std::byte* atOrAny(int half, int key) const {
    return has(key) ? at(half, key) : work_.pages;
  }

 private:
  static constexpr int kKeyDim = shapeAt(kShapeIndex).keyDim;
  static constexpr int kValueDim = shapeAt(kShapeIndex).valueDim;

  const Attention& work_;
  const uint32_t* table_;
  int kvHead_;
  KeySpan seen_;
};

}  // namespace pagewise::cuda
