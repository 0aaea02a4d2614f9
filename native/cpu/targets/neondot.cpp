#define PAGEWISE_TARGET neondot
#include "cpu/simd/neondot.h"

#include "cpu/kernel/quant_keys.h"

namespace pagewise::cpu::neondot {

extern constexpr Target kTarget = quantKeyTarget<QuadDot<ByteDot>>();

}  // namespace pagewise::cpu::neondot
