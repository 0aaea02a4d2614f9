#define PAGEWISE_TARGET neon
#include "cpu/simd/neon.h"

#include "cpu/kernel/base_target.h"
#include "cpu/kernel/decoded_values.h"

namespace pagewise::cpu::neon {

extern constexpr Target kTarget = withDecodedValues(baseTarget());

}  // namespace pagewise::cpu::neon
