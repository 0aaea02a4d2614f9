// The KV types. Each states its format here, as an element and a scaling, and all other code asks for those.
//
// Kernels built with different instruction sets include this file, so its functions are `static`: the
// linker must never hand an AVX-512 copy of one to code that runs everywhere.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pagewise {

constexpr int kPageTokens = 16;
constexpr int kMaxHeadDim = 1024;
constexpr int kQuantBlock = 32;

// How one value is held. page_layout.h and row_bytes.h say where its bits lie.
enum class Element : uint8_t {
  kF32,
  kF16,
  kBf16,
  // Signed codes, for Scaling::kRow.
  kInt16,
  kInt8,
  // Unsigned codes, for the block scalings.
  kByte,
  kNibbleAndBit,
  kNibble,
};

// How a code becomes a value. In the block scalings, which are ggml's, 32 values share an f16 scale.
enum class Scaling : uint8_t {
  kNone,
  // `scale * code`. A row has one scale, in bf16.
  kRow,
  // `scale * (code - middleCode)`. The block's largest magnitude gets the highest code.
  kBlockAbsMax,
  // The same, but the value of largest magnitude gets code 0, so the scale may be negative.
  kBlockSignedMax,
  // `scale * code + minimum`. The block stores its minimum too, in f16.
  kBlockMinMax,
};

struct KvTypeInfo {
  const char* name;
  Element element;
  Scaling scaling;
  float largest;               // the largest magnitude that can be stored
  bool alwaysRotated = false;  // by a Hadamard matrix, whether or not the layer asks for it
};

constexpr float kHalfMax = 65504.0F;
// kernel/scaled_weights.h adds up squares of scales.
constexpr float kLargestScaled = 0x1p60F;

// A type is its index in the table.
enum class KvType : uint8_t { kF32, kF16, kBf16, kQ8_0, kQ5_1, kQ5_0, kQ4_1, kQ4_0, kI16, kI8 };
constexpr KvTypeInfo kKvTypes[] = {
    {"f32", Element::kF32, Scaling::kNone, 0x1.fffffep127F},
    {"f16", Element::kF16, Scaling::kNone, 0x1.ffdffep15F},
    {"bf16", Element::kBf16, Scaling::kNone, 0x1.fefffep127F},
    {"q8_0", Element::kByte, Scaling::kBlockAbsMax, kHalfMax * 127},
    {"q5_1", Element::kNibbleAndBit, Scaling::kBlockMinMax, kHalfMax},
    {"q5_0", Element::kNibbleAndBit, Scaling::kBlockSignedMax, kHalfMax * 16},
    {"q4_1", Element::kNibble, Scaling::kBlockMinMax, kHalfMax},
    {"q4_0", Element::kNibble, Scaling::kBlockSignedMax, kHalfMax * 8},
    {"i16", Element::kInt16, Scaling::kRow, kLargestScaled},
    {"i8", Element::kInt8, Scaling::kRow, kLargestScaled, /*alwaysRotated=*/true},
};
constexpr int kKvTypeCount = sizeof kKvTypes / sizeof kKvTypes[0];

static constexpr KvTypeInfo infoOf(KvType type) { return kKvTypes[static_cast<int>(type)]; }
static constexpr Element elementOf(KvType type) { return infoOf(type).element; }
static constexpr bool isQuantised(KvType type) { return infoOf(type).scaling != Scaling::kNone; }
static constexpr bool hasRowScale(KvType type) { return infoOf(type).scaling == Scaling::kRow; }
static constexpr bool hasBlocks(KvType type) { return isQuantised(type) && !hasRowScale(type); }
static constexpr bool storesMinimum(KvType type) { return infoOf(type).scaling == Scaling::kBlockMinMax; }

static constexpr int bitsIn(Element element) {
  switch (element) {
    case Element::kF32:
      return 32;
    case Element::kF16:
    case Element::kBf16:
    case Element::kInt16:
      return 16;
    case Element::kInt8:
    case Element::kByte:
      return 8;
    case Element::kNibbleAndBit:
      return 5;
    case Element::kNibble:
      return 4;
  }
  return 0;
}

// Whether the kernels can compute with this pair of an element and a scaling.
static constexpr bool hasKernels(KvType type) {
  switch (elementOf(type)) {
    case Element::kF32:
    case Element::kF16:
    case Element::kBf16:
      return !isQuantised(type);
    case Element::kInt16:
    case Element::kInt8:
      return hasRowScale(type);
    case Element::kByte:
      // SDOT and row_bytes.h take bytes as signed, and no kernel moves a minimum to match.
      return hasBlocks(type) && !storesMinimum(type);
    case Element::kNibbleAndBit:
    case Element::kNibble:
      return hasBlocks(type);
  }
  return false;
}

// The code for zero in a block that stores no minimum. There are twice as many codes.
static constexpr int middleCode(KvType type) { return 1 << (bitsIn(elementOf(type)) - 1); }

// Bytes of so many values, without their scales.
static constexpr size_t codeBytes(KvType type, int count) {
  return static_cast<size_t>(count) * bitsIn(elementOf(type)) / 8;
}

// Bytes of one token's `dim` values.
static constexpr size_t rowBytes(KvType type, int dim) {
  const size_t scales = hasBlocks(type) ? dim / kQuantBlock : hasRowScale(type) ? 1 : 0;
  return codeBytes(type, dim) + scales * (storesMinimum(type) ? 4 : 2);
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
