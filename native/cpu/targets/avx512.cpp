#define PAGEWISE_TARGET avx512
#include "cpu/simd/avx512.h"

#include "cpu/kernel/complete_target.h"

namespace pagewise::cpu::avx512 {

extern constexpr Target kTarget = completeTarget();

}  // namespace pagewise::cpu::avx512
