// The storage types and the sizes that follow from them.
//
// Kernels built with different instruction sets include this file, so its functions are `static`: the
// linker must never hand an AVX-512 copy of one to code that runs everywhere.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pagewise {

enum class KvType : uint8_t { kF32, kF16, kBf16, kQ8_0, kQ5_1, kQ5_0, kQ4_1, kQ4_0, kI16, kI8 };

constexpr int kKvTypeCount = 10;
constexpr int kPageTokens = 16;
constexpr int kMaxHeadDim = 1024;
constexpr int kQuantBlock = 32;

enum class Scaling : uint8_t {
  kNone,
  // ggml's types. A value is `scale * code + minimum`, with an unsigned code, and 32 values share a scale.
  // Types that store no minimum use `-scale * 2^(bits - 1)`.
  kBlock,
  // A value is `scale * code`, with a signed code, and a row has one scale, in bf16.
  kRow,
};

struct KvTypeInfo {
  const char* name;
  int bits;
  Scaling scaling;
  float largest;  // the largest magnitude that can be stored
  bool storesMinimum = false;
  bool alwaysRotated = false;
};

constexpr float kHalfMax = 65504.0F;
// kernel/scaled_weights.h adds up squares of scales.
constexpr float kLargestScaled = 0x1p60F;
constexpr KvTypeInfo kKvTypes[kKvTypeCount] = {
    {"f32", 32, Scaling::kNone, 0x1.fffffep127F},
    {"f16", 16, Scaling::kNone, 0x1.ffdffep15F},
    {"bf16", 16, Scaling::kNone, 0x1.fefffep127F},
    {"q8_0", 8, Scaling::kBlock, kHalfMax * 127},
    {"q5_1", 5, Scaling::kBlock, kHalfMax, /*storesMinimum=*/true},
    {"q5_0", 5, Scaling::kBlock, kHalfMax * 16},
    {"q4_1", 4, Scaling::kBlock, kHalfMax, /*storesMinimum=*/true},
    {"q4_0", 4, Scaling::kBlock, kHalfMax * 8},
    {"i16", 16, Scaling::kRow, kLargestScaled},
    {"i8", 8, Scaling::kRow, kLargestScaled, false, /*alwaysRotated=*/true},
};

static constexpr KvTypeInfo infoOf(KvType type) { return kKvTypes[static_cast<int>(type)]; }
static constexpr bool isQuantised(KvType type) { return infoOf(type).scaling != Scaling::kNone; }
static constexpr bool hasBlocks(KvType type) { return infoOf(type).scaling == Scaling::kBlock; }
static constexpr bool hasRowScale(KvType type) { return infoOf(type).scaling == Scaling::kRow; }

// Bytes of so many values, without their scales.
static constexpr size_t codeBytes(KvType type, int count) {
  return static_cast<size_t>(count) * infoOf(type).bits / 8;
}

// Bytes of one token's `dim` values.
static constexpr size_t rowBytes(KvType type, int dim) {
  const size_t scales = hasBlocks(type) ? dim / kQuantBlock : hasRowScale(type) ? 1 : 0;
  return codeBytes(type, dim) + scales * (infoOf(type).storesMinimum ? 4 : 2);
}

// 32 quantised values on their way into or out of a page. Scale and minimum are f16.
struct QuantBlock {
  uint8_t codes[kQuantBlock];
  uint16_t scale;
  uint16_t minimum;
};

template <class Code>
struct ScaledRow {
  uint16_t scale;
  Code codes[kMaxHeadDim];
};

// One token's K or V for one head as it is stored, in column order and free of any page layout.
union EncodedRow {
  float floats[kMaxHeadDim];
  uint16_t halves[kMaxHeadDim];
  QuantBlock blocks[kMaxHeadDim / kQuantBlock];
  ScaledRow<int16_t> shorts;
  ScaledRow<int8_t> bytes;
};

}  // namespace pagewise
