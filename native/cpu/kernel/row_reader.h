// Decodes the rows of ../row_bytes.h.
#pragma once

#include "cpu/kernel/register_tile.h"
#include "cpu/row_bytes.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

constexpr uint32_t kLaneBits[kMaxLanes] = {0x1,   0x2,   0x4,   0x8,   0x10,   0x20,   0x40,   0x80,
                                           0x100, 0x200, 0x400, 0x800, 0x1000, 0x2000, 0x4000, 0x8000};

// What turns codes into values.
struct BlockScales {
  Floats scale;
  Floats minimum;
};

// Where a column lies in a row. With ggml's types it is the first of a block.
constexpr size_t columnAt(KvType type, int column) { return rowBytes(type, column); }

template <KvType kType>
PAGEWISE_INLINE BlockScales readScales(const std::byte* row, size_t at) {
  if constexpr (!isQuantised(kType)) {
    return {splat(1), splat(0)};
  } else if constexpr (hasRowScale(kType)) {
    uint16_t scale = 0;
    std::memcpy(&scale, row, sizeof scale);
    // 16-bit codes are read into the top of a word, which gives them their sign.
    return {splat(floatOf(uint32_t{scale} << 16) * (elementOf(kType) == Element::kInt16 ? 0x1p-16F : 1)),
            splat(0)};
  } else {
    const std::byte* block = row + at;
    const Floats scale = splatHalf(block);
    return {scale, storesMinimum(kType) ? splatHalf(block + 2) : mul(scale, splat(-middleCode(kType)))};
  }
}

// A vector from up to 32 columns that start at `block`. The products are exact, so these are the stored
// values on every instruction set.
template <KvType kType>
PAGEWISE_INLINE Floats readColumns(const std::byte* block, int column, const BlockScales& scales) {
  if constexpr (elementOf(kType) == Element::kF32) {
    return loadFloats(block + column * sizeof(float));
  } else if constexpr (elementOf(kType) == Element::kF16) {
    return loadHalves(block + column * sizeof(uint16_t));
  } else if constexpr (elementOf(kType) == Element::kBf16) {
    return asFloats(shiftLeft(loadShorts(block + column * sizeof(uint16_t)), 16));
  } else if constexpr (elementOf(kType) == Element::kInt16) {
    return mul(toFloats(shiftLeft(loadShorts(block + column * sizeof(int16_t)), 16)), scales.scale);
  } else if constexpr (elementOf(kType) == Element::kInt8) {
    return mul(toFloats(loadSignedBytes(block + column)), scales.scale);
  } else if constexpr (elementOf(kType) == Element::kByte) {
    return mul(toFloats(loadSignedBytes(block + blockCodesAt(kType) + column)), scales.scale);
  } else {
    const Words pairs = loadSignedBytes(block + blockCodesAt(kType) + column % kPanelLanes);
    Floats code = toFloats(bitAnd(shiftRight(pairs, column / kPanelLanes * 4), splatWord(0x0f)));
    if constexpr (elementOf(kType) == Element::kNibbleAndBit) {
      uint32_t highBits = 0;
      std::memcpy(&highBits, block + blockHighBitsAt(kType), sizeof highBits);
      const Words bit = bitAnd(splatWord(highBits >> column), loadWords(kLaneBits));
      code = mulAdd(min(toFloats(bit), splat(1)), splat(16), code);
    }
    return mulAdd(code, scales.scale, scales.minimum);
  }
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
