// A model's operators that would take a tenth of a prefill if they were left scalar.
#pragma once

#include "cpu/kernel/delta_rule.h"
#include "cpu/kernel/softmax.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

inline void normalise(const float* values, const float* weights, int count, float epsilon, float* to) {
  Floats sums[4] = {};
  int i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    PAGEWISE_UNROLL
    for (int j = 0; j < 4; ++j) {
      const Floats vector = loadFloats(values + i + j * kLanes);
      sums[j] = mulAdd(vector, vector, sums[j]);
    }
  }
  for (; i < count; i += kLanes) sums[0] = mulAdd(loadFloats(values + i), loadFloats(values + i), sums[0]);
  const float mean = sumOf(add(add(sums[0], sums[1]), add(sums[2], sums[3]))) / static_cast<float>(count);
  const Floats scale = div(splat(1), squareRoot(splat(mean + epsilon)));
  for (i = 0; i < count; i += kLanes) {
    const Floats scaled = mul(loadFloats(values + i), scale);
    store(to + i, weights == nullptr ? scaled : mul(scaled, loadFloats(weights + i)));
  }
}

// Writes the transpose of the square whose vectors are at(row, column).
template <class At>
PAGEWISE_INLINE void storeTransposed(float* to, size_t stride, At at) {
  for (int row = 0; row < kSquare; row += kLanes) {
    for (int column = 0; column < kSquare; column += kLanes) {
      Floats vectors[kLanes];
      PAGEWISE_UNROLL
      for (int i = 0; i < kLanes; ++i) vectors[i] = at(row + i, column);
      transpose(vectors);
      PAGEWISE_UNROLL
      for (int i = 0; i < kLanes; ++i) store(to + (column + i) * stride + row, vectors[i]);
    }
  }
}

inline void transposeSquare(const float* from, size_t fromStride, float* to, size_t toStride) {
  storeTransposed(to, toStride,
                  [&](int row, int column) { return loadFloats(from + row * fromStride + column); });
}

inline void convolveSquare(const float* from, size_t fromStride, const float* taps, float* to,
                           size_t toStride) {
  storeTransposed(to, toStride, [&](int channel, int token) {
    const auto term = [&](int tap) {
      return mul(loadFloats(from + channel * fromStride + token + tap), splat(taps[channel * kTaps + tap]));
    };
    Floats sum = term(0);
    PAGEWISE_UNROLL
    for (int tap = 1; tap < kTaps; ++tap) sum = add(sum, term(tap));
    return sum;
  });
}

// The sigmoid is (1 + tanh(x / 2)) / 2.
inline void mixGated(const float* values, const float* gates, int rows, int count, float scale, float* to) {
  for (int i = 0; i < count; i += kLanes) {
    Floats sum = splat(0);
    for (int at = i; at < rows * count; at += count) {
      const Floats twice = add(splat(1), tanh2(mul(loadFloats(gates + at), splat(kLog2E))));
      sum = mulAdd(loadFloats(values + at), twice, sum);
    }
    store(to + i, mul(sum, splat(scale / 2)));
  }
}

inline void addScaled(const float* values, float scale, const float* base, int count, float* to) {
  for (int i = 0; i < count; i += kLanes)
    store(to + i, mulAdd(loadFloats(values + i), splat(scale), loadFloats(base + i)));
}

constexpr SmallOperators kSmallOperators{deltaRule,      normalise, transposeSquare,
                                         convolveSquare, mixGated,  addScaled};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
