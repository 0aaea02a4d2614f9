#define PAGEWISE_TARGET neondot
#include "cpu/simd/neondot.h"

#include "cpu/kernel/quant_keys.h"
#include "cpu/kernel/scaled_target.h"

namespace pagewise::cpu::neondot {

extern constexpr Target kTarget = [] {
  Target target = quantKeyTarget<QuadDot<ByteDot>>();
  addScaledTypes<QuadDot<ByteDot>, Element::kInt8>(target);
  return target;
}();

}  // namespace pagewise::cpu::neondot
