// What the kernels are given. nvcc compiles this as C++17.
#pragma once

#include "cuda/shapes.h"
#include "segments.h"

namespace pagewise::cuda {

struct KeySpan {
  int first;
  int end;
};

// As in attention/plan.h.
struct Token {
  int index;
  KeySpan visible;
  int firstPart;
  int parts;
};

// Query rows of one KV head, against a range of keys. Their result is the output, or one part of it.
struct Tile {
  static constexpr int kOutput = -1;
  static constexpr int kLast = -1;

  int64_t table;  // the offset in `tables` of the entry for position 0, which itself may be left out
  int firstToken;
  int firstMember;  // of the token's query heads on this KV head
  int rows;
  int kvHead;
  KeySpan seen;       // by any row; it may be empty
  KeySpan seenByAll;  // blocks within these need no mask
  int part;
  int next;  // the tile that the same block of the wgmma kernel runs after this one
};

// A part is a row's weighted values, then its maximum and its sum, in whole sectors of 32 bytes.
constexpr int partFloats(int valueDim) { return valueDim + 8; }

// Five dimensions of 16-bit elements, from which the copy engine takes boxes. Each box lies densely in shared
// memory, with the 128-byte swizzle.
struct Boxes {
  const std::byte* base;
  uint32_t sizes[5];
  uint64_t strides[4];  // in bytes, of all but the first dimension
  uint32_t box[5];
};

// Boxes, as the driver encodes them.
struct alignas(64) TensorMap {
  std::byte bytes[128];
};

// Pages are token-major, as in cpu/page_layout.h.
struct Attention {
  // The layer.
  Segments segments;
  int queryHeads;
  int groupSize;
  int valueDim;
  // A key's weight is 2^(gain * (score - maximum)). A positive scale is that gain, unless there is a cap.
  // Otherwise the gain is 1, and products are scaled first.
  bool scalesFirst;
  float scale;
  float softcap;
  float gain;
  bool quantised[2];  // K and V, in q8_0, which is expanded to f16
  bool valueInKey;
  bool sparse;

  // The call.
  bool copiesBoxes = false;
  int firstMerged = 0;  // the first token that has parts
  WgmmaLayout layout = {};
  const Tile* tiles = nullptr;
  const Token* tokens = nullptr;
  // Pages by position / kPageTokens. If sparse, page * kPageTokens + slot by rank.
  const uint32_t* tables = nullptr;
  const std::byte* pages = nullptr;
  size_t pageStride = 0;
  const uint16_t* q = nullptr;
  const float* sinks = nullptr;  // in base 2, as the scale and the cap are; null for none
  float* parts = nullptr;
  float* out = nullptr;
  TensorMap maps[2] = {};  // of K and of V, if `copiesBoxes`
};

enum class KernelKind : uint8_t { kMma, kWgmma, kMerge };

struct Launch {
  KernelKind kind;
  int shape;
  bool bf16;
  int blocks;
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
