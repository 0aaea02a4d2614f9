#define PAGEWISE_TARGET avx512
#include "cpu/simd/avx512.h"

#include "cpu/kernel/base_target.h"
#include "cpu/kernel/halves_in_keys.h"
#include "cpu/kernel/integer_values.h"
#include "cpu/kernel/matrix_codes.h"
#include "cpu/kernel/matrix_floats.h"
#include "cpu/kernel/small_operators.h"

namespace pagewise::cpu::avx512 {

extern constexpr Target kTarget = [] {
  Target target = withIntegerValues<PairDot>(baseTarget());
  target.valuesInKeys[static_cast<int>(KvType::kF16)].accumulate =
      accumulateHalvesInKeys<FloatPanel<KvType::kF16>>;
  target.valuesInKeys[static_cast<int>(KvType::kBf16)].accumulate =
      accumulateHalvesInKeys<FloatPanel<KvType::kBf16>>;
  addFloatWeights(target);
  addQuantisedWeights(target);
  target.operators = kSmallOperators;
  return target;
}();

}  // namespace pagewise::cpu::avx512
