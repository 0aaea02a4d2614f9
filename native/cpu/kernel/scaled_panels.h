// Panels and scales of i16 and i8, read straight from a page. ../page_layout.h has the layouts.
#pragma once

#include "cpu/kernel/integer_dots.h"
#include "cpu/kernel/quant_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// An instruction on pairs takes i8 too: first a word's even bytes, widened, and then its odd ones.
template <class Dot, KvType kType>
constexpr bool kWidensBytes = elementOf(kType) == Element::kInt8 && Dot::kDepth == 2;

template <class IntegerDot, KvType kType, Role kRole>
struct ScaledPanel {
  using Dot = IntegerDot;
  static constexpr bool kWidens = kWidensBytes<Dot, kType>;
  static constexpr bool kCentres = kRole == Role::kKey && Dot::kSignedCodes;
  static constexpr int kStepsPerLine = kWidens ? 2 : 1;
  static constexpr int kDirectRows = kWidens ? kQuantDirectRows : kStreamingRows;
  static constexpr int kMaxRows = kWidens ? kQuantTileRows : kGroupRows;

  const std::byte* data;
  const std::byte* ahead;

  void prefetchLine(int line) const { prefetch(ahead + line * kLineBytes); }

  PAGEWISE_INLINE Words load(int line, [[maybe_unused]] int step, int vector) const {
    const Words codes = loadWords(data + line * kLineBytes + vector * kVectorBytes);
    if constexpr (kWidens) {
      return kRole == Role::kKey ? Dot::operand(codes, step) : signedBytes(codes, step == 1);
    } else if constexpr (kCentres) {
      return Dot::centre(codes);
    } else {
      return codes;
    }
  }
};

// Converts the scales of a block's keys, which lie `at` bytes into each page. Those of pages that the block
// lacks become zero.
PAGEWISE_INLINE void loadScales(const Block& block, size_t at, float (&scales)[kBlockKeys]) {
  PAGEWISE_UNROLL
  for (int key = 0; key < kBlockKeys; key += kLanes) {
    const int page = key / kPageTokens;
    const bool held = page >= block.firstPage && page < block.endPage;
    const size_t place = at + key % kPageTokens * sizeof(uint16_t);
    store(scales + key, held ? shiftLeft(loadShorts(block.pages[page] + place), 16) : splatWord(0));
  }
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
