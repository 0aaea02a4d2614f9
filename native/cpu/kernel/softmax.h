// The running softmax, in base 2, and the merge of partial results.
#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

constexpr float kLog2E = 1.44269504F;

// x = whole + fraction, with the fraction in [-1/2, 1/2]. `exponent` is the whole part in a float's exponent
// field.
struct Reduced {
  Floats fraction;
  Words exponent;
};

PAGEWISE_INLINE Reduced reduceRange(Floats x) {
  const Floats rounder = splat(kRounder);
  const Floats shifted = add(x, rounder);
  return {sub(x, sub(shifted, rounder)), shiftLeft(asWords(shifted), 23)};
}

template <int kCount>
PAGEWISE_INLINE Floats polynomial(Floats x, const float (&coefficients)[kCount]) {
  Floats result = splat(coefficients[kCount - 1]);
  PAGEWISE_UNROLL
  for (int i = kCount - 2; i >= 0; --i) result = mulAdd(result, x, splat(coefficients[i]));
  return result;
}

// 2^x over [-1/2, 1/2], within 2e-7 relative.
constexpr float kPrecisePower[] = {
    1, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151299F, 0.00132647273F};

// 2^x over [0, 1], within 9e-5 relative.
constexpr float kRoughPowerOfFraction[] = {1, 0.695116818F, 0.227644816F, 0.0770671964F};

// 2^x for x <= 0. It is exactly 1 at 0, and exactly 0 below -100, where a weight is lost in any sum and its
// products would turn subnormal and slow.
template <const auto& kMinimax = kPrecisePower>
PAGEWISE_INLINE Floats powerOfTwo(Floats x) {
#ifdef PAGEWISE_SCALES_BY_POWERS
  // The same bits in three instructions fewer.
  const Floats fraction = pastNearestInteger(x);
  const Floats power = timesPowerOfTwo(polynomial(fraction, kMinimax), sub(x, fraction));
#else
  const Reduced reduced = reduceRange(x);
  const Floats power = asFloats(addWords(asWords(polynomial(reduced.fraction, kMinimax)), reduced.exponent));
#endif
  return zeroWhereLess(power, x, splat(-100));
}

inline float powerOfTwo(float x) {
  float lanes[kLanes];
  store(lanes, powerOfTwo(splat(x)));
  return lanes[0];
}

// (2^x - 1) / (2^x + 1), which is tanh(x * ln 2 / 2), within 3e-7 relative. The numerator is computed
// without the subtraction, which would cancel for the small logits that are the common case.
PAGEWISE_INLINE Floats tanh2(Floats x) {
  constexpr float kMinimax[] = {0.693147182F,   0.240226492F,   0.0555035733F,
                                0.00961823761F, 0.00133907353F, 0.000154035122F};
  const Reduced reduced = reduceRange(min(splat(40), max(splat(-40), x)));
  const Floats power = asFloats(addWords(asWords(splat(1)), reduced.exponent));
  const Floats rise = mul(reduced.fraction, polynomial(reduced.fraction, kMinimax));
  const Floats numerator = mulAdd(power, rise, sub(power, splat(1)));
  return div(numerator, add(numerator, splat(2)));
}

inline void capScores(float* scores, KeyRange keys, float cap) {
  const Floats toArgument = splat(2 * kLog2E / cap);
  for (int key = keys.begin / kLanes * kLanes; key < keys.end; key += kLanes) {
    store(scores + key, mul(tanh2(mul(loadFloats(scores + key), toArgument)), splat(cap)));
  }
}

// Hides the keys outside `visible`, whose scores may be stale or NaN.
inline void maskScores(float* scores, KeyRange visible) {
  const float hidden = floatOf(0xff800000);
  for (int key = 0; key < visible.begin; ++key) scores[key] = hidden;
  for (int key = visible.end; key < kBlockKeys; ++key) scores[key] = hidden;
}

// Raises the rows' running maxima to cover the block, and sets `rescales`.
PAGEWISE_INLINE void raiseMaxima(const Block& block) {
  const int rows = block.rows;
  float* const scores = block.scores;
  float* const maxima = block.maxima;
  float* const rescales = block.rescales;
  const bool isWhole = block.visible[rows - 1].begin == 0 && block.visible[0].end == kBlockKeys;
  if (block.softcap != 0) {
    for (int row = 0; row < rows; ++row)
      capScores(scores + row * kBlockKeys, block.visible[row], block.softcap);
  }
  if (!isWhole) {
    for (int row = 0; row < rows; ++row) maskScores(scores + row * kBlockKeys, block.visible[row]);
  }
  float peaks[kTileRows + kMaxLanes];
  reduceRows<max>(
      rows,
      [&](int row) {
        const float* own = scores + row * kBlockKeys;
        Floats largest = loadFloats(own);
        PAGEWISE_UNROLL
        for (int key = kLanes; key < kBlockKeys; key += kLanes) largest = max(largest, loadFloats(own + key));
        return largest;
      },
      [&](int row, Floats largest) { store(peaks + row, largest); });
  // What follows the last row's maximum belongs to another head, and must stay as it is.
  store(peaks + rows, splat(kNoMaximum));
  for (int row = 0; row < rows; row += kLanes) {
    const Floats before = loadFloats(maxima + row);
    const Floats after = max(loadFloats(peaks + row), before);
    store(rescales + row, powerOfTwo(sub(before, after)));
    store(maxima + row, after);
  }
}

// exponentiate(scores, maximum, sum) turns a row's scores into weights, and returns `sum` with them added.
// The rows' maxima come first, so that no exponential waits for a reduction.
template <class Exponentiate>
PAGEWISE_INLINE void exponentiateRows(const Block& block, Exponentiate exponentiate) {
  raiseMaxima(block);
  const float* const maxima = block.maxima;
  const float* const rescales = block.rescales;
  float* scores = block.scores;
  float* sums = block.sums;
  for (int row = 0, rows = block.rows; row < rows; ++row, scores += kBlockKeys, sums += kMaxLanes)
    store(sums, exponentiate(scores, splat(maxima[row]), mul(loadFloats(sums), splat(rescales[row]))));
}

inline void softmaxBlock(const Block& block) {
  exponentiateRows(block, [](float* scores, Floats maximum, Floats sum) {
    PAGEWISE_UNROLL
    for (int key = 0; key < kBlockKeys; key += kLanes) {
      const Floats weights = powerOfTwo(sub(loadFloats(scores + key), maximum));
      store(scores + key, weights);
      sum = add(sum, weights);
    }
    return sum;
  });
}

inline float total(const float* sums) { return sumOf(loadFloats(sums)); }

// Merging into an empty partial copies, so a fold can be stored and resumed anywhere with the same bits.
inline void merge(Partial& into, const Partial& next, int width) {
  if (next.sum == 0) return;
  if (into.sum == 0) {
    std::memcpy(&into, &next, sizeof(Partial) + width * sizeof(float));
    return;
  }
  // One of these is exactly 1. A branch on which would be mispredicted half of the time.
  const float maximum = next.maximum > into.maximum ? next.maximum : into.maximum;
  const float keep = powerOfTwo(into.maximum - maximum);
  const float take = powerOfTwo(next.maximum - maximum);
  auto* values = reinterpret_cast<float*>(&into + 1);
  const auto* added = reinterpret_cast<const float*>(&next + 1);
  for (int i = 0; i < width; i += kLanes) {
    store(values + i, mulAdd(loadFloats(added + i), splat(take), mul(loadFloats(values + i), splat(keep))));
  }
  into.sum = into.sum * keep + next.sum * take;
  into.maximum = maximum;
}

inline bool allWithin(const float* values, size_t count, float largest) {
  // Magnitudes order as their bits do, with infinity and NaN above all others.
  const auto limit = static_cast<int32_t>(bitsOf(largest));
  int32_t outside = 0;
  for (size_t i = 0; i < count; ++i) outside |= limit - static_cast<int32_t>(bitsOf(values[i]) & 0x7fffffff);
  return outside >= 0;
}

inline bool finish(const Partial& partial, float sink, int dim, float* out) {
  float factor = 1 / partial.sum;
  if (sink > partial.maximum) {
    const float shrink = powerOfTwo(partial.maximum - sink);
    factor = shrink / (partial.sum * shrink + 1);
  } else if (sink != kNoMaximum) {
    factor = 1 / (partial.sum + powerOfTwo(sink - partial.maximum));
  }
  const auto* values = reinterpret_cast<const float*>(&partial + 1);
  // Hidden keys can turn a sum of -0 into +0, so every zero leaves as +0.
  for (int i = 0; i < dim; ++i) out[i] = values[i] * factor + 0.0F;
  return partial.maximum <= -kNoMaximum && allWithin(out, dim, -kNoMaximum);
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
