#define PAGEWISE_TARGET neon
#include "cpu/simd/neon.h"

#include "cpu/kernel/complete_target.h"

namespace pagewise::cpu::neon {

extern constexpr Target kTarget = completeTarget();

}  // namespace pagewise::cpu::neon
