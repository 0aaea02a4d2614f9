#define PAGEWISE_TARGET avx512
#include "cpu/simd/avx512.h"

#include "cpu/kernel/base_target.h"
#include "cpu/kernel/integer_values.h"

namespace pagewise::cpu::avx512 {

extern constexpr Target kTarget = withIntegerValues<PairDot>(baseTarget());

}  // namespace pagewise::cpu::avx512
