// Reads one tile of quantised values. ../page_layout.h has the layout.
#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// In a register tile of up to this many rows, codes are unpacked in the registers that are left.
constexpr int kQuantTileRows = kVectorIsLine ? rowsFor(1) : lesser(4, kGroupRows);
// More rows than this share one conversion.
constexpr int kQuantDirectRows = kVectorIsLine ? 3 * kGroupRows : kQuantTileRows;

template <KvType kType>
struct QuantTile {
  static constexpr int kMiddle = middleCode(kType);
  static constexpr size_t kBytes = tileBytes(kType);

  // Word row 4 * half + row, with one unsigned code in each byte.
  static PAGEWISE_INLINE Words codes(const std::byte* tile, int half, int row, int vector) {
    const std::byte* lanes = tile + vector * kVectorBytes;
    if constexpr (elementOf(kType) == Element::kByte) {
      return loadWords(lanes + half * 4 * kLineBytes + row * kLineBytes);
    } else {
      const Words nibbles = loadWords(lanes + half * 2 * kLineBytes + row / 2 * kLineBytes);
      const Words low = bitAnd(shiftRight(nibbles, row % 2 * 4), splatWord(0x0f0f0f0f));
      if constexpr (elementOf(kType) == Element::kNibble) return low;
      const Words bits = shiftRight(loadWords(lanes + kTileHighBitsAt), 4 * half);
      return bitOr(low, bitAnd(shiftLeft(bits, 4 - row), splatWord(0x10101010)));
    }
  }

  static PAGEWISE_INLINE Floats scales(const std::byte* tile, int vector) {
    return loadHalves(tile + tileScalesAt(kType) + vector * kVectorBytes / 2);
  }

  static PAGEWISE_INLINE Floats minima(const std::byte* tile, int vector) {
    if constexpr (storesMinimum(kType)) {
      return loadHalves(tile + tileMinimaAt(kType) + vector * kVectorBytes / 2);
    } else {
      return mul(scales(tile, vector), splat(-kMiddle));
    }
  }

  // Spreads the prefetch of a tile over its word rows.
  static PAGEWISE_INLINE void prefetchRow(const std::byte* tile, int half, int row) {
    const std::byte* from = tile + half * kBytes / 2;
    if (row * kLineBytes < kBytes / 2) prefetch(from + row * kLineBytes);
    if (row == 3 && 4 * kLineBytes < kBytes / 2) prefetch(from + 4 * kLineBytes);
  }
};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
