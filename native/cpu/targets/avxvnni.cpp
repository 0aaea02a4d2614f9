#define PAGEWISE_TARGET avxvnni
#include "cpu/simd/avxvnni.h"

#include "cpu/kernel/matrix_codes.h"
#include "cpu/kernel/scaled_target.h"

namespace pagewise::cpu::avxvnni {

extern constexpr Target kTarget = [] {
  Target target{};
  addScaledTypes<FusedPairDot, Element::kInt16>(target);
  addScaledTypes<QuadDot<ByteDot>, Element::kInt8>(target);
  addQuantisedWeights<ByteDot>(target);
  return target;
}();

}  // namespace pagewise::cpu::avxvnni
