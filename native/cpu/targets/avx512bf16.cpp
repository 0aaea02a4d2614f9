// bf16 keys, values and matrices on VDPBF16PS. What multiplies them is rounded to bf16 for it.
#define PAGEWISE_TARGET avx512bf16
#include "cpu/simd/avx512bf16.h"

#include "cpu/kernel/float_keys.h"
#include "cpu/kernel/halves_in_keys.h"
#include "cpu/kernel/matrix_floats.h"

namespace pagewise::cpu::avx512bf16 {
namespace {

struct Bf16Dot {
  using Sum = Floats;
  using Operand = Floats;
  static constexpr const char* kInstruction = "vdpbf16ps";
  static constexpr int kDepth = 2;

  static Floats broadcast(const float* word) { return splat(*word); }
  static Floats add(Floats sum, Floats a, Floats b) { return dotBf16(sum, a, b); }

  static void pack(const float* values, int count, float* words) {
    int i = 0;
    for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
      store(words + i / 2, packBf16(loadFloats(values + i), loadFloats(values + i + kLanes)));
    }
    if (i == count) return;
    float rest[2 * kLanes] = {};
    std::memcpy(rest, values + i, (count - i) * sizeof(float));
    store(rest, packBf16(loadFloats(rest), loadFloats(rest + kLanes)));
    std::memcpy(words + i / 2, rest, (count - i) * sizeof(uint16_t));
  }
};

// The page holds the instruction's operands as they are, so nothing is ever converted.
struct PairPanel {
  using Dot = Bf16Dot;
  static constexpr KvType kType = KvType::kBf16;
  static constexpr int kStepsPerLine = 1;
  static constexpr int kDirectRows = kStreamingRows;
  static constexpr int kMaxRows = kGroupRows;

  const std::byte* data;
  const std::byte* ahead;

  void prefetchLine(int line) const { prefetch(ahead + line * kLineBytes); }
  Floats load(int line, int /*step*/, int /*vector*/) const { return loadFloats(data + line * kLineBytes); }
};

// The weights leave as pairs of bf16, and the sum is theirs, so that their rounding largely cancels.
void weighPairs(const Block& block) {
  exponentiateRows(block, [](float* scores, Floats maximum, Floats sum) {
    const auto weight = [&](int key) {
      // The rough polynomial costs a fortieth of what the rounding may.
      const Floats x = sub(loadFloats(scores + key), maximum);
      return timesPowerOfTwo(polynomial(fractionOf(x), kRoughPowerOfFraction), x);
    };
    PAGEWISE_UNROLL
    for (int key = 0; key < kBlockKeys; key += 2 * kLanes) {
      const Floats pairs = packBf16(weight(key), weight(key + kLanes));
      store(scores + key / 2, pairs);
      sum = dotBf16(sum, pairs, asFloats(splatWord(0x3f803f80)));
    }
    return sum;
  });
}

struct PairWeights : Bf16Weights {
  PAGEWISE_INLINE Floats operand(int i) const { return asFloats(word(i)); }
};

constexpr Target bf16Target() {
  constexpr int kIndex = static_cast<int>(KvType::kBf16);
  Target target{};
  target.keys[kIndex] = floatKeyKernel<PairPanel>();
  target.values[kIndex] = {instructionOf<Bf16Dot>(), weighPairs, accumulateValues<PairPanel>};
  target.valuesInKeys[kIndex] = {instructionOf<Bf16Dot>(), weighPairs, accumulateHalvesInKeys<PairPanel>};
  addFloatWeights<PairWeights, Bf16Dot>(target);
  return target;
}

}  // namespace

extern constexpr Target kTarget = bf16Target();

}  // namespace pagewise::cpu::avx512bf16
