// The running softmax of one warp's 16 rows, in base 2. As mma lays them out, a thread has rows lane / 4 and
// lane / 4 + 8, and of every 8 columns the pair at 2 * (lane % 4).
#pragma once

#include <cmath>

#include "cuda/kernel/block_loader.h"

namespace pagewise::cuda {

// Finite, so that subtracting it never gives NaN.
constexpr float kNoMaximum = -0x1.fffffep127F;

struct alignas(8) FloatPair {
  float first;
  float second;
};

struct KeySpan {
  int first;
  int end;
};

template <int kShapeIndex, bool kBf16>
class WarpSoftmax {
 public:
  static constexpr int kKeyDim = shapeAt(kShapeIndex).keyDim;
  static constexpr int kKeys = shapeAt(kShapeIndex).blockKeys();
  static constexpr int kWarpsPerRow = shapeAt(kShapeIndex).warpsPerRow();
  static constexpr int kColumns = shapeAt(kShapeIndex).valueDim / kWarpsPerRow;

  PAGEWISE_DEVICE static int lane() { return threadIndex() % kWarpThreads; }
  PAGEWISE_DEVICE static int rowWarp() { return threadIndex() / kWarpThreads / kWarpsPerRow; }
  PAGEWISE_DEVICE static int firstColumn() { return threadIndex() / kWarpThreads % kWarpsPerRow * kColumns; }

  // Warps that share rows share their queries too, so a barrier must come before the first block.
  PAGEWISE_DEVICE void loadQueries(const Attention& work, const float* upper, const float* lower) {
    if (firstColumn() != 0) return;
    PAGEWISE_DEVICE_UNROLL
    for (int step = 0; step < kKeyDim / 16; ++step) {
      FourWords fragment;
      PAGEWISE_DEVICE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const FloatPair pair =
            reinterpret_cast<const FloatPair*>(i % 2 == 0 ? upper : lower)[8 * step + i / 2 * 4 + lane() % 4];
        fragment.words[i] = packPair<kBf16>(pair.first, pair.second);
      }
      query(work, step) = fragment;
    }
  }

  PAGEWISE_DEVICE void clear() {
    PAGEWISE_DEVICE_UNROLL
    for (int i = 0; i < 4 * kColumns / 8; ++i) outputs[i / 4][i % 4] = 0;
    maxima[0] = maxima[1] = kNoMaximum;
    sums[0] = sums[1] = 0;
  }

  // `visible` counts from the block's first key. A block that a row cannot see leaves it as it was.
  PAGEWISE_DEVICE void addBlock(const Attention& work, const std::byte* keys, const std::byte* values,
                                const KeySpan (&visible)[2]) {
    float scores[kKeys / 8][4] = {};
    score(work, keys, scores);
    PAGEWISE_DEVICE_UNROLL
    for (int row = 0; row < 2; ++row) softmaxBlock(work, row, visible[row], scores);
    accumulate(values, scores);
  }

  // Until this is called, each of a row's four threads has a share of its sum.
  PAGEWISE_DEVICE void joinSums() {
    PAGEWISE_DEVICE_UNROLL
    for (float& sum : sums) {
      sum += shuffleXor(sum, 1);
      sum += shuffleXor(sum, 2);
    }
  }

  float outputs[kColumns / 8][4];  // the upper row's pair, then the lower row's
  float maxima[2];
  float sums[2];

 private:
  static constexpr int kPitch = shapeAt(kShapeIndex).rowPitch();
  static constexpr bool kInRegisters = shapeAt(kShapeIndex).queriesInRegisters();

  PAGEWISE_DEVICE FourWords& query(const Attention& work, int step) {
    if constexpr (kInRegisters) {
      return queries_[step];
    } else {
      constexpr Shape kShape = shapeAt(kShapeIndex);
      auto* shared = reinterpret_cast<FourWords*>(sharedMemory() + kShape.queriesAt(work.valueInKey));
      return shared[(rowWarp() * (kKeyDim / 16) + step) * kWarpThreads + lane()];
    }
  }

  PAGEWISE_DEVICE void score(const Attention& work, const std::byte* keys, float (&scores)[kKeys / 8][4]) {
    keys += (lane() / 16 * 8 + lane() % 8) * kPitch + lane() / 8 % 2 * 16;
    PAGEWISE_DEVICE_UNROLL
    for (int step = 0; step < kKeyDim / 16; ++step) {
      const FourWords a = query(work, step);
      PAGEWISE_DEVICE_UNROLL
      for (int eight = 0; eight < kKeys / 8; eight += 2) {
        uint32_t b[4];
        loadMatrices<false>(b, keys + 8 * eight * kPitch + 32 * step);
        multiplyMatrices<kBf16>(scores[eight], a.words, b[0], b[1]);
        multiplyMatrices<kBf16>(scores[eight + 1], a.words, b[2], b[3]);
      }
    }
  }

  PAGEWISE_DEVICE void softmaxBlock(const Attention& work, int row, KeySpan visible,
                                    float (&scores)[kKeys / 8][4]) {
    const auto forEachScore = [&](auto visit) {
      PAGEWISE_DEVICE_UNROLL
      for (int i = 0; i < kKeys / 4; ++i)
        visit(scores[i / 2][2 * row + i % 2], i / 2 * 8 + lane() % 4 * 2 + i % 2);
    };
    forEachScore([&](float& score, int /*key*/) { score *= work.scale; });
    if (work.softcap != 0) {
      const float inverse = 1 / work.softcap;
      forEachScore([&](float& score, int /*key*/) { score = work.softcap * tanhf(score * inverse); });
    }
    if (visible.first > 0 || visible.end < kKeys) {
      forEachScore([&](float& score, int key) {
        if (key < visible.first || key >= visible.end) score = fromBits(0xff800000);
      });
    }
    float maximum = maxima[row];
    forEachScore([&](float score, int /*key*/) { maximum = fmaxf(maximum, score); });
    maximum = fmaxf(maximum, shuffleXor(maximum, 1));
    maximum = fmaxf(maximum, shuffleXor(maximum, 2));
    const float rescale = powerOfTwo(maxima[row] - maximum);
    maxima[row] = maximum;
    sums[row] *= rescale;
    forEachScore([&](float& score, int /*key*/) { sums[row] += score = powerOfTwo(score - maximum); });
    PAGEWISE_DEVICE_UNROLL
    for (int i = 0; i < kColumns / 4; ++i) outputs[i / 2][2 * row + i % 2] *= rescale;
  }

  PAGEWISE_DEVICE void accumulate(const std::byte* values, const float (&weights)[kKeys / 8][4]) {
    values += lane() % 16 * kPitch + lane() / 16 * 16 + 2 * firstColumn();
    PAGEWISE_DEVICE_UNROLL
    for (int step = 0; step < kKeys / 16; ++step) {
      uint32_t a[4];
      PAGEWISE_DEVICE_UNROLL
      for (int i = 0; i < 4; ++i)
        a[i] =
            packPair<kBf16>(weights[2 * step + i / 2][i % 2 * 2], weights[2 * step + i / 2][i % 2 * 2 + 1]);
      PAGEWISE_DEVICE_UNROLL
      for (int eight = 0; eight < kColumns / 8; eight += 2) {
        uint32_t b[4];
        loadMatrices<true>(b, values + 16 * step * kPitch + 16 * eight);
        multiplyMatrices<kBf16>(outputs[eight], a, b[0], b[1]);
        multiplyMatrices<kBf16>(outputs[eight + 1], a, b[2], b[3]);
      }
    }
  }

  FourWords queries_[kInRegisters ? kKeyDim / 16 : 1];
};

}  // namespace pagewise::cuda
