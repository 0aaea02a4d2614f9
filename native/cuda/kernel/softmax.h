// The running softmax of one warp's 16 rows, in base 2. As mma lays them out, a thread has rows lane / 4 and
// lane / 4 + 8, and of every 8 columns the pair at 2 * (lane % 4). So value i is in row i / 2 % 2.
#pragma once

#include <cmath>

#include "cuda/kernel/tile_rows.h"

namespace pagewise::cuda {

// Finite, so that subtracting it never gives NaN.
constexpr float kNoMaximum = -0x1.fffffep127F;

template <int kKeys, int kColumns, bool kBf16>
class WarpSoftmax {
 public:
  using Scores = float[kKeys / 2];
  using Weights = uint32_t[kKeys / 4];  // four to each 16 keys, as mma's first operand

  PAGEWISE_DEVICE void clear() {
    PAGEWISE_DEVICE_UNROLL
    for (float& output : outputs) output = 0;
    maxima[0] = maxima[1] = kNoMaximum;
    sums[0] = sums[1] = 0;
  }

  // Turns the scores of the block at key `first` into weights. A block that a row cannot see leaves it as it
  // was. The outputs are not touched, since a product may still be adding to them.
  PAGEWISE_DEVICE void exponentiate(const Attention& work, int first, Scores& scores) {
    forEachScore(scores, [&](float& score, int /*row*/, int /*key*/) { score *= work.scale; });
    if (work.softcap != 0) {
      const float inverse = 1 / work.softcap;
      forEachScore(scores, [&](float& score, int /*row*/, int /*key*/) {
        score = work.softcap * tanhf(score * inverse);
      });
    }
    if (greater(visible[0].first, visible[1].first) > first ||
        lesser(visible[0].end, visible[1].end) < first + kKeys) {
      const int own = first + laneIndex() % 4 * 2;
      forEachScore(scores, [&](float& score, int row, int key) {
        if (key < visible[row].first - own || key >= visible[row].end - own) score = fromBits(0xff800000);
      });
    }
    float highest[] = {maxima[0], maxima[1]};
    forEachScore(scores,
                 [&](float score, int row, int /*key*/) { highest[row] = fmaxf(highest[row], score); });
    PAGEWISE_DEVICE_UNROLL
    for (int row = 0; row < 2; ++row) {
      highest[row] = fmaxf(highest[row], shuffleXor(highest[row], 1));
      highest[row] = fmaxf(highest[row], shuffleXor(highest[row], 2));
      shrink_[row] = powerOfTwo(maxima[row] - highest[row]);
      maxima[row] = highest[row];
      sums[row] *= shrink_[row];
    }
    forEachScore(scores, [&](float& score, int row, int /*key*/) {
      score = powerOfTwo(score - maxima[row]);
      sums[row] += score;
    });
  }

  // Brings the outputs to the maxima that `exponentiate` found.
  PAGEWISE_DEVICE void rescaleOutputs() {
    PAGEWISE_DEVICE_UNROLL
    for (int i = 0; i < kColumns / 2; ++i) outputs[i] *= shrink_[i / 2 % 2];
  }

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

  KeySpan visible[2];
  float outputs[kColumns / 2];
  float maxima[2];
  float sums[2];

 private:
  // `key` counts from the thread's first.
  template <class Visit>
  PAGEWISE_DEVICE static void forEachScore(Scores& scores, Visit visit) {
    PAGEWISE_DEVICE_UNROLL
    for (int i = 0; i < kKeys / 2; ++i) visit(scores[i], i / 2 % 2, i / 4 * 8 + i % 2);
  }

  float shrink_[2];
};

}  // namespace pagewise::cuda
