#define PAGEWISE_TARGET avx2
#include "cpu/simd/avx2.h"

#include "cpu/kernel/base_target.h"
#include "cpu/kernel/integer_values.h"

namespace pagewise::cpu::avx2 {

extern constexpr Target kTarget = withIntegerValues<PairDot>(baseTarget());

}  // namespace pagewise::cpu::avx2
