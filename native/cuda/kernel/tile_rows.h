// Which tiles a block of threads runs, and which token and head each of a tile's rows is.
//
// Headers in this folder are compiled after the primitives, the GPU's or the emulator's.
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
PAGEWISE_DEVICE int laneIndex() { return static_cast<unsigned>(threadIndex()) % kWarpThreads; }

// Blocks stay for the whole launch. Tiles are dealt to them back and forth, which levels their loads.
template <class Visit>
PAGEWISE_DEVICE void forEachTileOfBlock(const Attention& work, Visit visit) {
  for (int round = 0;; ++round) {
    const int index =
        round * blockCount() + (round % 2 == 0 ? blockIndex() : blockCount() - 1 - blockIndex());
    if (index >= work.tileCount) return;
    visit(work.tiles[index]);
  }
}

// Past the tile's end, rows repeat its last.
class TileRow {
 public:
  PAGEWISE_DEVICE TileRow(const Attention& work, const Tile& tile, int row) : work_(work) {
    const unsigned member = tile.firstMember + lesser(row, tile.rows - 1);
    token_ = work.tokens + tile.firstToken + member / work.groupSize;
    head_ = tile.kvHead * work.groupSize + member % work.groupSize;
  }

  PAGEWISE_DEVICE const Token& token() const { return *token_; }
  PAGEWISE_DEVICE int head() const { return head_; }
  // Its index in q and in the output.
  PAGEWISE_DEVICE size_t vector() const { return size_t{1} * token_->index * work_.queryHeads + head_; }

  PAGEWISE_DEVICE float* part(int index, int valueDim) const {
    const size_t part = token_->firstPart + index;
    return work_.parts + (part * work_.queryHeads + head_) * partFloats(valueDim);
  }

 private:
  const Attention& work_;
  const Token* token_;
  int head_;
};

}  // namespace pagewise::cuda
