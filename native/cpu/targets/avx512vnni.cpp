#define PAGEWISE_TARGET avx512vnni
#include "cpu/simd/avx512vnni.h"

#include "cpu/kernel/quant_keys.h"

namespace pagewise::cpu::avx512vnni {

extern constexpr Target kTarget = quantKeyTarget<QuadDot<ByteDot>>();

}  // namespace pagewise::cpu::avx512vnni
