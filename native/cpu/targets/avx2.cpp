#define PAGEWISE_TARGET avx2
#include "cpu/simd/avx2.h"

#include "cpu/kernel/base_target.h"
#include "cpu/kernel/integer_values.h"
#include "cpu/kernel/matrix_codes.h"
#include "cpu/kernel/matrix_floats.h"
#include "cpu/kernel/small_operators.h"

namespace pagewise::cpu::avx2 {

extern constexpr Target kTarget = [] {
  Target target = withIntegerValues<PairDot>(baseTarget());
  addFloatWeights(target);
  addQuantisedWeights(target);
  target.operators = kSmallOperators;
  return target;
}();

}  // namespace pagewise::cpu::avx2
