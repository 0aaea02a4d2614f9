// One row in consecutive bytes: little-endian floats, or ggml's blocks. Sparse layers keep their rows so,
// and stored chunks do too, so this layout must never change.
//
//   block   f16 scale; f16 minimum, if the type has one; for 5 bits, a word with bit 4 of each code; the
//   codes codes   q8_0: 32 signed bytes. Otherwise 16 bytes, with code i in the low half of byte i and code i
//   + 16
//           in the high half.
#pragma once

#include "cpu/kv_type.h"

namespace pagewise::cpu {

static constexpr size_t blockHighBitsAt(KvType type) { return infoOf(type).storesMinimum ? 4 : 2; }
static constexpr size_t blockCodesAt(KvType type) {
  return blockHighBitsAt(type) + (infoOf(type).bits == 5 ? 4 : 0);
}

void packRow(KvType type, int dim, const EncodedRow& row, std::byte* bytes);
void unpackRow(KvType type, int dim, const std::byte* bytes, EncodedRow& row);

}  // namespace pagewise::cpu
