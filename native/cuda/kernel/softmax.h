// The running softmax of one warp's 16 rows, in base 2. As mma and wgmma lay them out, a thread has rows
// lane / 4 and lane / 4 + 8, and of every 8 columns the pair at 2 * (lane % 4). So each four floats of an
// array are the upper row's pair, then the lower row's.
#pragma once

#include <cmath>

#include "cuda/kernel/rows.h"

namespace pagewise::cuda {

// Finite, so that subtracting it never gives NaN.
constexpr float kNoMaximum = -0x1.fffffep127F;

PAGEWISE_DEVICE float weightOf(const Attention& work, float score, float maximum) {
  return powerOfTwo((score - maximum) * work.gain);
}

// Of this thread's rows, 0 and 1, within the warp's 16.
PAGEWISE_DEVICE int rowInWarp(int row) { return 8 * row + laneIndex() / 4; }

// Calls visit(value, its column less 2 * (lane % 4)) for one row of an array.
template <int kCount, class Visit>
PAGEWISE_DEVICE void forEachOfRow(float (&values)[kCount], int row, Visit visit) {
  PAGEWISE_DEVICE_UNROLL
  for (int i = 0; i < kCount / 2; ++i) visit(values[i / 2 * 4 + 2 * row + i % 2], i / 2 * 8 + i % 2);
}

// A block of keys takes `scale`, `mask` if any row cannot see all of it, `exponentiate`, `rescaleOutputs`,
// and then the product of its weights with its values. A block that a row cannot see leaves it as it was.
template <int kKeys, int kColumns>
class Softmax {
 public:
  using Scores = float[kKeys / 2];
  using Weights = uint32_t[kKeys / 4];  // each four are the first operand of a product

  PAGEWISE_DEVICE void clear() {
    PAGEWISE_DEVICE_UNROLL
    for (float& output : outputs) output = 0;
    maxima[0] = maxima[1] = kNoMaximum;
    sums[0] = sums[1] = 0;
  }

  PAGEWISE_DEVICE static void scale(const Attention& work, Scores& scores) {
    if (!work.scalesFirst) return;
    PAGEWISE_DEVICE_UNROLL
    for (int i = 0; i < kKeys / 2; ++i) scores[i] *= work.scale;
    if (work.softcap == 0) return;
    const float inverse = 1 / work.softcap;
    PAGEWISE_DEVICE_UNROLL
    for (int i = 0; i < kKeys / 2; ++i) scores[i] = work.softcap * tanhf(scores[i] * inverse);
  }

  // The block starts at key `first`.
  PAGEWISE_DEVICE static void mask(int row, KeySpan visible, int first, Scores& scores) {
    const int origin = first + laneIndex() % 4 * 2;
    const KeySpan columns{visible.first - origin, visible.end - origin};
    forEachOfRow(scores, row, [&](float& score, int column) {
      if (column < columns.first || column >= columns.end) score = fromBits(0xff800000);
    });
  }

  PAGEWISE_DEVICE void exponentiate(const Attention& work, Scores& scores) {
    float highest[2];
    PAGEWISE_DEVICE_UNROLL
    for (int row = 0; row < 2; ++row) {
      float pair[] = {maxima[row], maxima[row]};
      forEachOfRow(scores, row,
                   [&](float score, int column) { pair[column % 2] = fmaxf(pair[column % 2], score); });
      highest[row] = fmaxf(pair[0], pair[1]);
      highest[row] = fmaxf(highest[row], shuffleXor(highest[row], 1));
      highest[row] = fmaxf(highest[row], shuffleXor(highest[row], 2));
    }
    PAGEWISE_DEVICE_UNROLL
    for (int row = 0; row < 2; ++row) {
      rescale_[row] = weightOf(work, maxima[row], highest[row]);
      maxima[row] = highest[row];
      sums[row] *= rescale_[row];
      forEachOfRow(scores, row, [&](float& score, int /*column*/) {
        sums[row] += score = weightOf(work, score, highest[row]);
      });
    }
  }

  PAGEWISE_DEVICE void rescaleOutputs() {
    PAGEWISE_DEVICE_UNROLL
    for (int i = 0; i < kColumns / 2; ++i) outputs[i] *= rescale_[i / 2 % 2];
  }

  template <bool kBf16>
  PAGEWISE_DEVICE static void round(const Scores& scores, Weights& weights) {
    PAGEWISE_DEVICE_UNROLL
    for (int i = 0; i < kKeys / 4; ++i) weights[i] = packPair<kBf16>(scores[2 * i], scores[2 * i + 1]);
  }

  // Until this is called, each of a row's four threads has a share of its sum.
  PAGEWISE_DEVICE void joinSums() {
    PAGEWISE_DEVICE_UNROLL
    for (float& sum : sums) {
      sum += shuffleXor(sum, 1);
      sum += shuffleXor(sum, 2);
    }
  }

  float outputs[kColumns / 2];
  float maxima[2];
  float sums[2];

 private:
  float rescale_[2];
};

}  // namespace pagewise::cuda
