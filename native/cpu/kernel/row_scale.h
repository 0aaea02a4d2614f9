// Chooses the one scale of an i16 or i8 row, or of a query that meets one, so that no 32-bit sum can
// overflow.
//
// By the Cauchy-Schwarz inequality, any part of a dot product is at most the product of the two L2 norms.
// Rounding adds at most half a unit to each code, and so at most 16 to the norm of 1024 of them. The
// assertions below and in scaled_weights.h cover every pair that is multiplied. Each leaves a thousandth for
// f32's own roundings.
#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

constexpr float kLargestNorm = 46000;  // of the codes of an i16 key, or of a 16-bit query
constexpr float kLargestKeyCode = INT16_MAX;
constexpr float kLargestValueCode = 8191;  // in i16

constexpr bool fitsWord(double norm, double otherNorm) { return 1.001 * norm * otherNorm <= INT32_MAX; }

static_assert(kMaxHeadDim <= 32 * 32);
static_assert(fitsWord(kLargestNorm + 16, kLargestNorm + 16));
// An i8 key's bytes are up to 255 in the page. The sum starts at -128 times that of the query's codes.
static_assert(fitsWord(kLargestNorm + 16, 32 * (UINT8_MAX + 128)));

struct CodeLimits {
  float largest;
  bool limitsNorm;
};

// A row, and zeros up to a multiple of 32 columns.
class PaddedRow {
 public:
  PaddedRow(const float* values, int dim)
      : data_(dim % kQuantBlock == 0 ? values : copy_),
        size_((dim + kQuantBlock - 1) / kQuantBlock * kQuantBlock) {
    if (size_ == dim) return;
    std::memcpy(copy_, values, dim * sizeof(float));
    std::memset(copy_ + dim, 0, (size_ - dim) * sizeof(float));
  }
  PaddedRow(const PaddedRow&) = delete;

  const float* data() const { return data_; }
  int size() const { return size_; }

 private:
  float copy_[kMaxHeadDim];
  const float* data_;
  int size_;
};

// The least scale that keeps the codes within their limits, or 0 for a row that is too small to have one.
// Every instruction set gives the same bits.
PAGEWISE_INLINE float leastScale(const PaddedRow& row, CodeLimits limits) {
  Floats magnitudes = splat(0);
  for (int i = 0; i < row.size(); i += kLanes)
    magnitudes = max(magnitudes, magnitude(loadFloats(row.data() + i)));
  const float largest = maxOf(magnitudes);
  if (largest < 0x1p-100F) return 0;
  if (!limits.limitsNorm) return largest / limits.largest;

  // In units of the largest value, so that no square overflows; and in 16 chains, however wide a vector is.
  const Floats inverse = splat(1 / largest);
  Floats squares[1][kPanelVectors];
  forEachVector(squares, [](Floats& sum, int, int) { sum = splat(0); });
  for (int i = 0; i < row.size(); i += kPanelLanes) {
    forEachVector(squares, [&](Floats& sum, int, int lane) {
      const Floats value = mul(loadFloats(row.data() + i + lane), inverse);
      sum = add(sum, mul(value, value));
    });
  }
  float chains[kPanelLanes];
  forEachVector(squares, [&](Floats sum, int, int lane) { store(chains + lane, sum); });
  PAGEWISE_UNROLL
  for (int half = kPanelLanes / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) chains[i] += chains[i + half];
  }
  store(chains, squareRoot(splat(chains[0])));
  return largest / lesser(limits.largest, kLargestNorm / chains[0]);
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
