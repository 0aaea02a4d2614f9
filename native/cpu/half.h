// Scalar f16 conversions for finite values. `static` for the reason given in kv_type.h.
#pragma once

#include <cstdint>
#include <cstring>

namespace pagewise::cpu {

static inline uint32_t bitsOf(float value) {
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float floatOf(uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// The product moves the exponent's bias from 15 to 127, and normalises subnormals on the way.
static inline float halfToFloat(uint16_t half) {
  const uint32_t bits = half;
  return floatOf((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112F;
}

// Rounds to nearest, ties to even.
static inline uint16_t floatToHalf(float value) {
  const uint32_t sign = bitsOf(value) >> 16 & 0x8000;
  const uint32_t magnitude = bitsOf(value) & 0x7fffffff;
  // Floats just above 0.5 are 2^-24 apart, like f16's subnormals, so the addition does the rounding.
  const uint32_t subnormal = bitsOf(floatOf(magnitude) + 0.5F) - bitsOf(0.5F);
  const uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  return static_cast<uint16_t>(sign | (magnitude < bitsOf(0x1p-14F) ? subnormal : normal));
}

}  // namespace pagewise::cpu
