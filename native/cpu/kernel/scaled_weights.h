// The softmax of a block whose values are i16 or i8. Each weight is multiplied by its key's scale in V, and a
// row's 64 products are rounded to integers in one unit. A hidden key has weight zero, so it affects neither
// the unit nor a sum.
#pragma once

#include "cpu/kernel/row_scale.h"
#include "cpu/kernel/scaled_panels.h"
#include "cpu/kernel/values.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// As powerOfTwo, but within 1.1e-4 relative, which is about what rounding to 16 bits costs.
PAGEWISE_INLINE Floats roughPowerOfTwo(Floats x) {
#ifdef PAGEWISE_SCALES_BY_POWERS
  return zeroWhereLess(timesPowerOfTwo(polynomial(fractionOf(x), kRoughPowerOfFraction), x), x, splat(-100));
#else
  static constexpr float kRoughPower[] = {1, 0.693282961F, 0.242211462F, 0.0550091304F};
  return powerOfTwo<kRoughPower>(x);
#endif
}

// 16-bit weights are scaled to one L2 norm. That bounds each of them and their sum at once, and its steps are
// up to 8 times as fine as those of a bound on the largest alone.
struct ShortWeights {
  static constexpr float kSize = 32700;
  static_assert(kBlockKeys <= 8 * 8 && 1.001 * kSize <= INT16_MAX);
  static_assert(fitsWord(kSize + 4, 8 * kLargestValueCode));

  static Floats measure(Floats size, Floats weights) { return mulAdd(weights, weights, size); }
  static Floats combine(Floats a, Floats b) { return add(a, b); }
  static Floats sizeOf(Floats measured) { return squareRoot(measured); }
};

// The largest 8-bit weight is 255.
struct ByteWeights {
  static constexpr float kSize = UINT8_MAX;
  static_assert(fitsWord(8 * (kSize + 128), 8 * 128));

  static Floats measure(Floats size, Floats weights) { return max(size, weights); }
  static Floats combine(Floats a, Floats b) { return max(a, b); }
  static Floats sizeOf(Floats measured) { return measured; }
};

// In place.
template <class Dot, KvType kType>
PAGEWISE_INLINE void roundWeights(float* weights, Floats toCode) {
  const auto at = [&](int key) { return loadFloats(weights + key); };
  PAGEWISE_UNROLL
  for (int key = 0; key < kBlockKeys; key += Dot::kDepth * kLanes) {
    if constexpr (Dot::kDepth == 4) {
      const auto vector = [&](int i) { return at(key + i * kLanes); };
      store(weights + key / 4, Dot::packWeights({vector(0), vector(1), vector(2), vector(3)}, toCode));
    } else {
      const Words first = codesOf(at(key), toCode);
      const Words second = codesOf(at(key + kLanes), toCode);
      store(weights + key / 2,
            kWidensBytes<Dot, kType> ? pairLowHalves(first, second) : lowHalves(first, second));
    }
  }
}

// With few rows the softmax is one long chain of dependent steps, during which memory would idle. Asking for
// a part of the next keys at each step makes a decode 5% quicker on AVX2.
PAGEWISE_INLINE void prefetchNextKeys(const Block& block, int part) {
  constexpr int kLinesPerPart = 4;
  if (kPanelVectors != 2 || block.rows > kStreamingRows || block.ranges.starts == nullptr) return;
  for (int line = part * kLinesPerPart; line < (part + 1) * kLinesPerPart; ++line) {
    for (int page = 0; page < block.endPage - block.firstPage; ++page)
      prefetch(block.ranges.starts[page] + line * kLineBytes);
  }
}

template <class Dot, KvType kType, class Weights>
PAGEWISE_NOINLINE void softmaxScaledAt(const Block& block, size_t scalesAt) {
  alignas(kLineBytes) float scales[kBlockKeys];
  loadScales(block, scalesAt, scales);
  for (int key = block.writtenKeys; key < kBlockKeys; ++key) scales[key] = 0;
  prefetchNextKeys(block, 0);
  raiseMaxima(block);
  prefetchNextKeys(block, 1);

  // The rows' sizes come first, so that no rounding waits for a reduction.
  const int rows = block.rows;
  const float* const maxima = block.maxima;
  const float* const rescales = block.rescales;
  float* const scores = block.scores;
  float* const sums = block.sums;
  float units[kTileRows + kMaxLanes];
  float toCodes[kTileRows + kMaxLanes];
  reduceRows<Weights::combine>(
      rows,
      [&](int row) __attribute__((always_inline)) {
        float* own = scores + row * kBlockKeys;
        const Floats maximum = splat(maxima[row]);
        Floats sum = mul(loadFloats(sums + row * kMaxLanes), splat(rescales[row]));
        // The floor keeps the reciprocal finite, and sums of squares from turning subnormal.
        Floats size = splat(0x1p-116F);
        PAGEWISE_UNROLL
        for (int key = 0; key < kBlockKeys; key += kLanes) {
          const Floats weights = roughPowerOfTwo(sub(loadFloats(own + key), maximum));
          const Floats scaled = mul(weights, loadFloats(scales + key));
          store(own + key, scaled);
          sum = add(sum, weights);
          size = Weights::measure(size, scaled);
        }
        store(sums + row * kMaxLanes, sum);
        return size;
      },
      [&](int row, Floats sizes) { store(units + row, sizes); });
  prefetchNextKeys(block, 2);
  store(units + rows, splat(1));
  for (int row = 0; row < rows; row += kLanes) {
    const Floats sizes = Weights::sizeOf(loadFloats(units + row));
    store(units + row, mul(sizes, splat(1 / Weights::kSize)));
    store(toCodes + row, div(splat(Weights::kSize), sizes));
  }
  for (int row = 0; row < rows; ++row) {
    roundWeights<Dot, kType>(scores + row * kBlockKeys, splat(toCodes[row]));
    scores[row * kBlockKeys + kWeightUnitAt] = units[row];
  }
}

template <class Dot, KvType kType, bool kValueInKey>
void softmaxScaled(const Block& block) {
  const size_t scalesAt = kValueInKey ? kPageTokens * codeBytes(kType, block.keyDim) : block.valuesAt;
  if constexpr (Dot::kDepth == 4) {
    softmaxScaledAt<Dot, kType, ByteWeights>(block, scalesAt);
  } else {
    softmaxScaledAt<Dot, kType, ShortWeights>(block, scalesAt);
  }
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
