#define PAGEWISE_TARGET avx2
#include "cpu/simd/avx2.h"

#include "cpu/kernel/complete_target.h"

namespace pagewise::cpu::avx2 {

extern constexpr Target kTarget = completeTarget();

}  // namespace pagewise::cpu::avx2
