// Rounds f32 to the storage types, and widens 16-bit inputs. Every instruction set gives the same bits, and
// ggml's types give ggml's: each product and sum below is rounded on its own, as in its reference
// quantisers.
#pragma once

#include "cpu/kernel/row_scale.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// The value of largest magnitude; the first, if both signs reach it.
inline float extremeOf(const float* values, float lowest, float highest) {
  if (highest != -lowest) return highest > -lowest ? highest : lowest;
  while (*values != highest && *values != lowest) ++values;
  return highest == 0 ? 0 : *values;
}

template <KvType kType>
PAGEWISE_INLINE void quantiseBlock(const float* values, QuantBlock& block) {
  constexpr Scaling kScaling = infoOf(kType).scaling;
  constexpr int kLevels = 2 * middleCode(kType);
  constexpr float kMiddle = 0.5F * kLevels;
  Floats low = loadFloats(values);
  Floats high = low;
  for (int i = kLanes; i < kQuantBlock; i += kLanes) {
    low = min(low, loadFloats(values + i));
    high = max(high, loadFloats(values + i));
  }
  // Adding zero drops the sign of a zero, which min and max choose differently from one CPU to another.
  const float lowest = minOf(low) + 0.0F;
  const float highest = maxOf(high) + 0.0F;

  float scale = 0;
  if constexpr (kScaling == Scaling::kBlockMinMax) {
    scale = (highest - lowest) / (kLevels - 1);
  } else if constexpr (kScaling == Scaling::kBlockAbsMax) {
    scale = (highest >= -lowest ? highest : -lowest) / (kMiddle - 1);
  } else {
    scale = extremeOf(values, lowest, highest) / -kMiddle;
  }
  // A scale so small that its reciprocal overflows is zero in f16 anyway.
  const float inverse = scale > 0x1p-126F || scale < -0x1p-126F ? 1 / scale : 0;

  int32_t codes[kQuantBlock];
  for (int i = 0; i < kQuantBlock; ++i) {
    if constexpr (kScaling == Scaling::kBlockMinMax) {
      // NOLINTNEXTLINE(bugprone-incorrect-roundings): this is how ggml rounds
      codes[i] = static_cast<int32_t>((values[i] - lowest) * inverse + 0.5F);
    } else if constexpr (kScaling == Scaling::kBlockAbsMax) {
      // Halves round away from zero.
      const float scaled = values[i] * inverse;
      const auto whole = static_cast<int32_t>(scaled);
      codes[i] = whole + static_cast<int32_t>(2 * (scaled - static_cast<float>(whole))) + kLevels / 2;
    } else {
      codes[i] = static_cast<int32_t>(values[i] * inverse + (kMiddle + 0.5F));
    }
  }
  for (int i = 0; i < kQuantBlock; ++i) block.codes[i] = static_cast<uint8_t>(lesser(codes[i], kLevels - 1));
  block.scale = floatToHalf(scale);
  block.minimum = storesMinimum(kType) ? floatToHalf(lowest) : 0;
}

template <class Code>
PAGEWISE_INLINE void quantiseRow(const float* values, int dim, CodeLimits limits, ScaledRow<Code>& row) {
  const PaddedRow padded(values, dim);
  // Rounding the scale up keeps the codes within their limits.
  row.scale = static_cast<uint16_t>((bitsOf(leastScale(padded, limits)) + 0xffff) >> 16);
  const float inverse = row.scale == 0 ? 0 : 1 / floatOf(uint32_t{row.scale} << 16);
  for (int i = 0; i < dim; ++i) row.codes[i] = static_cast<Code>(bitsOf(values[i] * inverse + kRounder));
}

template <KvType kType>
void encode(const float* values, const RowFormat& format, EncodedRow& row) {
  const int dim = format.dim;
  if constexpr (elementOf(kType) == Element::kF32) {
    std::memcpy(row.floats, values, dim * sizeof(float));
  } else if constexpr (elementOf(kType) == Element::kF16) {
    int i = 0;
    for (; i + kLanes <= dim; i += kLanes) storeHalves(row.halves + i, loadFloats(values + i));
    for (; i < dim; ++i) row.halves[i] = floatToHalf(values[i]);
  } else if constexpr (elementOf(kType) == Element::kBf16) {
    for (int i = 0; i < dim; ++i) {
      const uint32_t bits = bitsOf(values[i]);
      row.halves[i] = static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
  } else if constexpr (elementOf(kType) == Element::kInt16) {
    const bool isKey = format.role == Role::kKey;
    quantiseRow(values, dim, {isKey && !format.valueInKey ? kLargestKeyCode : kLargestValueCode, isKey},
                row.shorts);
  } else if constexpr (elementOf(kType) == Element::kInt8) {
    quantiseRow(values, dim, {INT8_MAX, false}, row.bytes);
  } else {
    for (int i = 0; i < dim; i += kQuantBlock) quantiseBlock<kType>(values + i, row.blocks[i / kQuantBlock]);
  }
}

template <KvType kType>
void widen(const std::byte* from, int dim, float* values) {
  int i = 0;
  for (; i + kLanes <= dim; i += kLanes) {
    const std::byte* at = from + i * sizeof(uint16_t);
    store(values + i,
          elementOf(kType) == Element::kF16 ? loadHalves(at) : asFloats(shiftLeft(loadShorts(at), 16)));
  }
  for (; i < dim; ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, from + i * sizeof bits, sizeof bits);
    values[i] = elementOf(kType) == Element::kF16 ? halfToFloat(bits) : floatOf(uint32_t{bits} << 16);
  }
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
