#define PAGEWISE_TARGET avx512vnni
#include "cpu/simd/avx512vnni.h"

#include "cpu/kernel/quant_values.h"

namespace pagewise::cpu::avx512vnni {

namespace {

// Weights span too many magnitudes for 8 bits, so values stay with pairs.
struct FusedPairDot : PairDot {
  static constexpr const char* kInstruction = "vpdpwssd";

  static Words add(Words sum, Words a, Words b) { return fusedDotPairs(sum, a, b); }
};

template <int kIndex = 0>
constexpr Target withQuantValues(Target target) {
  constexpr auto kType = static_cast<KvType>(kIndex);
  if constexpr (infoOf(kType).quantised) {
    target.values[kIndex] = {FusedPairDot::kInstruction, accumulateCodes<FusedPairDot, kType>};
  }
  if constexpr (kIndex + 1 < kKvTypeCount) return withQuantValues<kIndex + 1>(target);
  return target;
}

}  // namespace

extern constexpr Target kTarget = withQuantValues(quantKeyTarget<QuadDot<ByteDot>>());

}  // namespace pagewise::cpu::avx512vnni
