#define PAGEWISE_TARGET portable
#define PAGEWISE_PLAIN_LOOPS
#include "cpu/simd/portable.h"

#include "cpu/kernel/base_target.h"
#include "cpu/kernel/decoded_values.h"

namespace pagewise::cpu::portable {

extern constexpr Target kTarget = withDecodedValues(baseTarget());

}  // namespace pagewise::cpu::portable
