// The Hadamard rotation. Each sum and difference is rounded on its own, so the order of the stages fixes the
// bits.
#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// One stage within a vector: of two lanes kSpan apart, the first gets their sum and the second their
// difference.
template <int kSpan>
PAGEWISE_INLINE Floats butterflies(Floats values) {
  if constexpr (kSpan >= kLanes) {
    return values;
  } else {
    float signs[kLanes];
    PAGEWISE_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) signs[lane] = (lane & kSpan) == 0 ? 1 : -1;
    return mulAdd(values, loadFloats(signs), swapLanes<kSpan>(values));
  }
}

// The same stages as below, on values that stay in registers.
template <int kSize>
PAGEWISE_INLINE void rotateInRegisters(float* values, int dim) {
  constexpr int kVectors = kSize / kLanes;
  const Floats norm = splat(1 / __builtin_sqrtf(kSize));
  for (float* const end = values + dim; values < end; values += kSize) {
    Floats held[1][kVectors];
    forEachVector(held, [&](Floats& vector, int, int lane) {
      vector = butterflies<8>(
          butterflies<4>(mul(butterflies<2>(butterflies<1>(loadFloats(values + lane))), norm)));
    });
    PAGEWISE_UNROLL
    for (int span = 1; span < kVectors; span *= 2) {
      forEachVector(held, [&](Floats& low, int, int lane) {
        if ((lane / kLanes & span) != 0) return;
        Floats& high = held[0][lane / kLanes | span];
        const Floats sum = add(low, high);
        high = sub(low, high);
        low = sum;
      });
    }
    forEachVector(held, [&](Floats vector, int, int lane) { store(values + lane, vector); });
  }
}

inline void rotate(float* values, int dim, int size) {
  if (size == 4 * kLanes) return rotateInRegisters<4 * kLanes>(values, dim);
  if (size == 8 * kLanes) return rotateInRegisters<8 * kLanes>(values, dim);
  const Floats norm = div(splat(1), squareRoot(splat(static_cast<float>(size))));
  const auto rotateVector = [&](float* at) {
    const Floats eights = butterflies<4>(mul(butterflies<2>(butterflies<1>(loadFloats(at))), norm));
    store(at, size > 8 ? butterflies<8>(eights) : eights);
  };
  int first = 0;
  for (; first + kLanes <= dim; first += kLanes) rotateVector(values + first);
  if (kLanes > 8 && first < dim) {
    float rest[kMaxLanes] = {};
    std::memcpy(rest, values + first, sizeof rest / 2);
    rotateVector(rest);
    std::memcpy(values + first, rest, sizeof rest / 2);
  }
  for (int span = kLanes; span < size; span *= 2) {
    for (float* low = values; low < values + dim; low += span) {
      for (float* const end = low + span; low < end; low += kLanes) {
        const Floats a = loadFloats(low);
        const Floats b = loadFloats(low + span);
        store(low, add(a, b));
        store(low + span, sub(a, b));
      }
    }
  }
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
