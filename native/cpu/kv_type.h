// The storage types and the sizes that follow from them.
//
// Kernels built with different instruction sets include this file, so its functions are `static`: the
// linker must never hand an AVX-512 copy of one to code that runs everywhere.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pagewise {

enum class KvType : uint8_t { kF32, kF16, kBf16, kQ8_0, kQ5_1, kQ5_0, kQ4_1, kQ4_0 };

constexpr int kKvTypeCount = 8;
constexpr int kPageTokens = 16;
constexpr int kMaxHeadDim = 1024;
constexpr int kQuantBlock = 32;

// A quantised value is `scale * code + minimum`, with an unsigned code. Types that store no minimum use
// `-scale * 2^(bits - 1)`.
struct KvTypeInfo {
  const char* name;
  int bits;
  bool quantised;
  bool storesMinimum;
  float largest;  // the largest magnitude that stays finite when stored
};

constexpr float kHalfMax = 65504.0F;
constexpr KvTypeInfo kKvTypes[kKvTypeCount] = {
    {"f32", 32, false, false, 0x1.fffffep127F},  {"f16", 16, false, false, 0x1.ffdffep15F},
    {"bf16", 16, false, false, 0x1.fefffep127F}, {"q8_0", 8, true, false, kHalfMax * 127},
    {"q5_1", 5, true, true, kHalfMax},           {"q5_0", 5, true, false, kHalfMax * 16},
    {"q4_1", 4, true, true, kHalfMax},           {"q4_0", 4, true, false, kHalfMax * 8},
};

static constexpr KvTypeInfo infoOf(KvType type) { return kKvTypes[static_cast<int>(type)]; }

// Bytes of one token's `dim` values.
static constexpr size_t rowBytes(KvType type, int dim) {
  const KvTypeInfo info = infoOf(type);
  const size_t values = static_cast<size_t>(dim) * info.bits / 8;
  if (!info.quantised) return values;
  return values + static_cast<size_t>(dim / kQuantBlock) * (info.storesMinimum ? 4 : 2);
}

// 32 quantised values on their way into or out of a page. Scale and minimum are f16.
struct QuantBlock {
  uint8_t codes[kQuantBlock];
  uint16_t scale;
  uint16_t minimum;
};

// One token's K or V for one head as it is stored, in column order and free of any page layout.
union EncodedRow {
  float floats[kMaxHeadDim];
  uint16_t halves[kMaxHeadDim];
  QuantBlock blocks[kMaxHeadDim / kQuantBlock];
};

}  // namespace pagewise
