#define PAGEWISE_TARGET avx512vnni
#include "cpu/simd/avx512vnni.h"

#include "cpu/kernel/integer_values.h"

namespace pagewise::cpu::avx512vnni {

namespace {

// Weights span too many magnitudes for 8 bits, so values stay with pairs.
struct FusedPairDot : PairDot {
  static constexpr const char* kInstruction = "vpdpwssd";

  static Words add(Words sum, Words a, Words b) { return fusedDotPairs(sum, a, b); }
};

}  // namespace

extern constexpr Target kTarget = withIntegerValues<FusedPairDot>(quantKeyTarget<QuadDot<ByteDot>>());

}  // namespace pagewise::cpu::avx512vnni
