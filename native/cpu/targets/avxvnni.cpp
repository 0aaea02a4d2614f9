#define PAGEWISE_TARGET avxvnni
#include "cpu/simd/avxvnni.h"

#include "cpu/kernel/scaled_target.h"

namespace pagewise::cpu::avxvnni {

extern constexpr Target kTarget = [] {
  Target target{};
  addScaledType<FusedPairDot, KvType::kI16>(target);
  addScaledType<QuadDot<ByteDot>, KvType::kI8>(target);
  return target;
}();

}  // namespace pagewise::cpu::avxvnni
