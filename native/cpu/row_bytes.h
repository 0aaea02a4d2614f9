// One row in consecutive bytes: little-endian floats, a bf16 scale and then signed codes, or ggml's blocks.
// Sparse layers and the GPU keep their rows so, and stored chunks do too, so this layout must never change.
//
// A block is its f16 scale; its f16 minimum, if the type has one; for 5 bits, a word with bit 4 of each code;
// and the codes. Those of q8_0 are 32 signed bytes. The others' are 16 bytes, and byte i has code i in its
// low half and code i + 16 in its high half.
#pragma once

#include "cpu/kv_type.h"

namespace pagewise::cpu {

static constexpr size_t blockHighBitsAt(KvType type) { return storesMinimum(type) ? 4 : 2; }
static constexpr size_t blockCodesAt(KvType type) {
  return blockHighBitsAt(type) + (elementOf(type) == Element::kNibbleAndBit ? 4 : 0);
}

void packRow(KvType type, int dim, const EncodedRow& row, std::byte* bytes);
void unpackRow(KvType type, int dim, const std::byte* bytes, EncodedRow& row);

}  // namespace pagewise::cpu
