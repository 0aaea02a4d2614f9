#define PAGEWISE_TARGET avx512vnni
#include "cpu/simd/avx512vnni.h"

#include "cpu/kernel/integer_values.h"
#include "cpu/kernel/matrix_codes.h"
#include "cpu/kernel/scaled_target.h"

namespace pagewise::cpu::avx512vnni {

extern constexpr Target kTarget = [] {
  // Weights of 8 bits would cost ggml's types their accuracy, so their values stay with pairs.
  Target target = withIntegerValues<FusedPairDot>(quantKeyTarget<QuadDot<ByteDot>>());
  addScaledTypes<FusedPairDot, Element::kInt16>(target);
  addScaledTypes<QuadDot<ByteDot>, Element::kInt8>(target);
  addQuantisedWeights<ByteDot>(target);
  return target;
}();

}  // namespace pagewise::cpu::avx512vnni
