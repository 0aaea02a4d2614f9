// How one head's K and V lie in a page. The layout is the same on every instruction set.
//
// Both are panels: 16 lanes wide, and deep along the axis that the product sums over. K is one panel whose
// lanes are the 16 keys and whose depth is the head's columns. V is one panel per strip of 16 columns, 16
// keys deep. A product then broadcasts one q or p, and never sums across lanes.
//
//   f32, f16   [depth][lane]
//   bf16       [depth / 2][lane][2], the operand of VDPBF16PS
//   i16, i8    [depth / 2][lane][2] and [depth / 4][lane][4], the operands of VPDPWSSD and VPDPBUSD.
//              The latter wants one side unsigned, so 128 is added to K's bytes. The keys' 16 scales come
//              after K's codes and before V's, so that the two share a line and all codes are aligned.
//   ggml's     tiles of 32 columns by 16 keys. A tile has 8 word rows, [lane][4 codes along the depth], then
//              the keys' 16 scales, then their 16 minima if the type has them. In K the word rows follow the
//              columns; in V rows 0 to 3 are the first strip and rows 4 to 7 the second. 4-bit rows share a
//              line in pairs, and a fifth line holds bit 4 of word row w at bit w of each byte.
//
// When the columns are an odd multiple of 8, V's last strip is 8 lanes wide.
//
// Sparse layers read single keys, so their K and V are token-major instead: 16 rows as in row_bytes.h. So are
// those on the GPU.
#pragma once

#include "cpu/kv_type.h"

namespace pagewise::cpu {

constexpr int kPanelLanes = 16;
constexpr size_t kLineBytes = 64;
constexpr int kTileWordRows = 8;

static constexpr size_t tileBytes(KvType type) { return kPageTokens * rowBytes(type, kQuantBlock); }
static constexpr size_t tileScalesAt(KvType type) { return kPageTokens * codeBytes(type, kQuantBlock); }
static constexpr size_t tileMinimaAt(KvType type) {
  return tileScalesAt(type) + kPageTokens * sizeof(uint16_t);
}
constexpr size_t kTileHighBitsAt = 4 * kLineBytes;

constexpr size_t kPageScaleBytes = kPageTokens * sizeof(uint16_t);

enum class Role : uint8_t { kKey, kValue };

struct RowFormat {
  Role role;
  KvType type;
  int dim;
  bool tokenMajor = false;
  bool valueInKey = false;
};

// `panels` is the head's K or V in one page, and `slot` the token's place in that page.
void insertRow(const RowFormat& format, const EncodedRow& row, std::byte* panels, int slot);
void extractRow(const RowFormat& format, const std::byte* panels, int slot, EncodedRow& row);

void decodeRow(const RowFormat& format, const EncodedRow& row, float* values);

}  // namespace pagewise::cpu
