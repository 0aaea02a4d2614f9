#define PAGEWISE_TARGET portable
#define PAGEWISE_PLAIN_LOOPS
#include "cpu/simd/portable.h"

#include "cpu/kernel/complete_target.h"

namespace pagewise::cpu::portable {

extern constexpr Target kTarget = completeTarget();

}  // namespace pagewise::cpu::portable
