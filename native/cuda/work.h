// What the kernels are given. nvcc compiles this as C++17.
#pragma once

#include "cpu/kv_type.h"
#include "segments.h"
#include "tile_kind.h"

namespace pagewise::cuda {

constexpr int kWarpThreads = 32;
constexpr int kWarpRows = 16;   // of mma.m16n8k16
constexpr int kLeastWarps = 4;  // those without rows still help to load
constexpr int kMostWarps = 8;

// A pair of head sizes that has a kernel, and how that kernel uses registers and shared memory.
struct Shape {
  int keyDim;
  int valueDim;

  // Keys in a block of the softmax. Two blocks of K and V must fit in the 99 KiB that every GPU allows.
  constexpr int blockKeys() const { return keyDim <= 128 ? 64 : keyDim <= 256 ? 32 : 16; }
  // Outputs take a register for every two columns, so two warps share the widest, and both compute the
  // scores.
  constexpr int warpsPerRow() const { return valueDim > 256 ? 2 : 1; }
  constexpr bool queriesInRegisters() const { return keyDim <= 192; }

  // Of K and of V in shared memory. The padding puts the 8 rows of a matrix in different banks.
  constexpr int rowPitch() const { return 2 * keyDim + 16; }
  constexpr int blockBytes() const { return blockKeys() * rowPitch(); }
  constexpr int queriesAt(bool valueInKey) const { return (valueInKey ? 2 : 4) * blockBytes(); }
  constexpr int sharedBytes(bool valueInKey, int rowWarps) const {
    return queriesAt(valueInKey) + (queriesInRegisters() ? 0 : rowWarps * kWarpRows * 2 * keyDim);
  }
};

constexpr int kShapeCount = 7;

constexpr Shape shapeAt(int index) {
  constexpr Shape kShapes[kShapeCount] = {{64, 64},   {128, 128}, {192, 128}, {256, 256},
                                          {320, 256}, {512, 512}, {576, 512}};
  return kShapes[index];
}

// These two are attention/plan.h's, with offsets in place of pointers.
struct Token {
  int index;
  int firstKey;
  int endKey;
  int firstPart;
  int parts;
};

struct Tile {
  int64_t table;  // the offset in `tables` of the entry for position 0, which itself may be left out
  int firstToken;
  int firstMember;  // of the token's query heads on this KV head
  int rows;
  int kvHead;
  int firstKey;
  int endKey;
  int part;
  TileKind kind;
};

// A part is a row's weighted values, then its maximum and its sum.
constexpr int partFloats(int valueDim) { return valueDim + 2; }

// One block of threads for each tile. Pages are token-major, as in cpu/page_layout.h.
struct Attention {
  const Tile* tiles;
  const Token* tokens;
  const uint32_t* tables;  // pages by position / kPageTokens; if sparse, page * kPageTokens + slot by rank
  const std::byte* pages;
  size_t pageStride;
  const float* q;
  const float* sinks;  // in base 2, as the scale and the cap are; null for none
  float* parts;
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

struct Launch {
  int shape;
  bool bf16;
  int tiles;
  int threads;
  int sharedBytes;
};

// `rows` ranges of `bytes` each. Addresses and sizes are multiples of 4.
struct RowCopy {
  std::byte* to;
  const std::byte* from;
  size_t toPitch;
  size_t fromPitch;
  int bytes;
  int rows;
};

constexpr int kCopyThreads = 256;

}  // namespace pagewise::cuda
