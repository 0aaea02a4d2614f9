// What the kernels are given. nvcc compiles this as C++17.
#pragma once

#include "cpu/kv_type.h"
#include "segments.h"
#include "tile_kind.h"

namespace pagewise::cuda {

constexpr int kWarpThreads = 32;
constexpr int kWarpRows = 16;       // of both mma and wgmma
constexpr int kGroupThreads = 128;  // a warpgroup: four warps that issue a wgmma, or copy a block, together
constexpr int kGroupRows = 64;
constexpr int kMostWarps = 8;  // that multiply

// In shared memory, a matrix is cut into panels of 64 columns, each with its rows on end.
constexpr int kPanelColumns = 64;
constexpr int kPanelRowBytes = 2 * kPanelColumns;

// A pair of head sizes that has kernels.
struct Shape {
  int keyDim;
  int valueDim;

  // Outputs take a register for every two columns, so two warps share the widest, and both compute the
  // scores.
  constexpr int warpsPerRow() const { return valueDim > 256 ? 2 : 1; }
  constexpr int warpColumns() const { return valueDim / warpsPerRow(); }
  constexpr int mostRows() const { return kMostWarps / warpsPerRow() * kWarpRows; }
};

// How the mma kernel uses shared memory: two blocks of K, two of V unless it is in K, then the queries.
struct MmaLayout {
  Shape shape;

  // Keys in a block of the softmax. All must fit in the 99 KiB that every GPU allows.
  constexpr int blockKeys() const { return shape.keyDim <= 128 ? 64 : shape.keyDim <= 256 ? 32 : 16; }
  constexpr int blockBytes() const { return blockKeys() * 2 * shape.keyDim; }
  constexpr bool queriesInRegisters() const { return shape.keyDim <= 192; }
  constexpr int queriesAt(bool valueInKey) const { return (valueInKey ? 2 : 4) * blockBytes(); }
  constexpr int sharedBytes(bool valueInKey, int rows) const {
    const int warps = (rows + kWarpRows - 1) / kWarpRows;
    return queriesAt(valueInKey) + (queriesInRegisters() ? 0 : warps * kWarpRows * 2 * shape.keyDim);
  }
};

// How the wgmma kernel uses Hopper's 227 KiB: a ring of tiles' queries, a ring of blocks of K and V, q8_0
// blocks that wait to be expanded, and the rings' barriers.
struct WgmmaLayout {
  static constexpr int kSharedBytes = 227 << 10;
  static constexpr int kBarriersAt = kSharedBytes - 256;
  static constexpr int kMostSlots = 8;
  static constexpr int kStagedBlocks = 3;
  static constexpr int kThreads = kGroupThreads + kMostWarps * kWarpThreads;

  Shape shape;
  bool quantised = false;

  constexpr int blockKeys() const { return shape.keyDim <= 128 ? 128 : shape.keyDim <= 320 ? 64 : 32; }
  constexpr int blockBytes() const { return blockKeys() * 2 * shape.keyDim; }
  constexpr int queryBytes() const { return shape.mostRows() * 2 * shape.keyDim; }
  constexpr int stagedBytes() const { return blockKeys() * shape.keyDim / kQuantBlock * (2 + kQuantBlock); }

  constexpr int querySlots() const { return shape.keyDim <= 128 && !quantised ? 2 : 1; }
  constexpr int blocksAt() const { return querySlots() * queryBytes(); }
  constexpr int stagedAt() const { return kBarriersAt - (quantised ? kStagedBlocks * stagedBytes() : 0); }
  constexpr int blockSlots() const {
    const int fit = (stagedAt() - blocksAt()) / blockBytes();
    return fit < kMostSlots ? fit : kMostSlots;
  }
};

constexpr int kShapeCount = 7;

constexpr Shape shapeAt(int index) {
  constexpr Shape kShapes[kShapeCount] = {{64, 64},   {128, 128}, {192, 128}, {256, 256},
                                          {320, 256}, {512, 512}, {576, 512}};
  return kShapes[index];
}

struct KeySpan {
  int first;
  int end;

  constexpr bool empty() const { return first >= end; }
};

// These two are attention/plan.h's, with offsets in place of pointers.
struct Token {
  int index;
  KeySpan visible;
  int firstPart;
  int parts;
};

struct Tile {
  int64_t table;  // the offset in `tables` of the entry for position 0, which itself may be left out
  int firstToken;
  int firstMember;  // of the token's query heads on this KV head
  int rows;
  int kvHead;
  KeySpan keys;
  KeySpan seen;  // those of `keys` that some row sees
  int part;
  TileKind kind;
};

// A part is a row's weighted values, then its maximum and its sum.
constexpr int partFloats(int valueDim) { return valueDim + 2; }

// Pages are token-major, as in cpu/page_layout.h.
struct Attention {
  const Tile* tiles;  // the longest first
  int tileCount;
  const Token* tokens;
  const uint32_t* tables;  // pages by position / kPageTokens; if sparse, page * kPageTokens + slot by rank
  const std::byte* pages;
  size_t pageStride;
  const uint16_t* q;   // bf16 with that type, otherwise f16
  const float* sinks;  // in base 2, as the scale and the cap are; null for none
  float* parts;
  float* totals;  // room for twice a tile's outputs, for each block of threads
  float* out;
  Segments segments;
  int queryHeads;
  int groupSize;
  float scale;
  float softcap;
  bool quantisedKeys;  // q8_0, which is expanded to f16
  bool quantisedValues;
  bool valueInKey;
  bool sparse;
};

enum class KernelKind : uint8_t {
  kMma,
  kWgmma,
  kMerge,  // joins the parts of each of a tile's rows
};

struct Launch {
  KernelKind kind;
  int shape;
  bool bf16;
  int blocks;
  int threads;
  int sharedBytes;
};

// New tokens on their way into pages, one for each block of threads. Sizes are multiples of 4.
struct Scatter {
  static constexpr int kThreads = 256;

  const std::byte* rows;  // for each token and head, K and then V
  const uint32_t* slots;  // for each token, page * kPageTokens + slot
  std::byte* pages;
  size_t pageStride;
  int kvHeads;
  int keyBytes;  // of a row
  int valueBytes;
};

}  // namespace pagewise::cuda
