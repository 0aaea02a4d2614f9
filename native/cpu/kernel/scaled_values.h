// P·V for i16 and i8, on the weights of scaled_weights.h. A block adds one exact integer to each output. Any
// bytes times a weight of zero are zero, so stale slots need no clearing.
#pragma once

#include "cpu/kernel/scaled_panels.h"
#include "cpu/kernel/values.h"
#ifdef PAGEWISE_PICKS_HALVES
#include "cpu/kernel/halves_in_keys.h"
#endif

namespace pagewise::cpu::PAGEWISE_TARGET {

// In P·V the unsigned bytes are the weights, and not the codes.
template <class Bytes>
struct WeightDot : Bytes {
  static Words add(Words sum, Words weights, Words codes) { return Bytes::add(sum, codes, weights); }
};

// An instruction on signed bytes gets the weights less 128, so its sums start at 128 times that of the codes.
template <class Panel>
struct OffsetPanel : Panel {
  Words start[kPanelVectors];

  PAGEWISE_INLINE void findStart() {
    constexpr int kLines = linesFor<Panel>(kPageTokens);
    PAGEWISE_UNROLL
    for (int vector = 0; vector < kPanelVectors; ++vector) {
      Words sum = splatWord(0);
      PAGEWISE_UNROLL
      for (int line = 0; line < kLines; ++line)
        sum = Panel::Dot::add(sum, splatWord(0x01010101), this->load(line, 0, vector));
      start[vector] = shiftLeft(sum, 7);
    }
  }
};

template <class Panel, class Open>
PAGEWISE_INLINE void addScaledStrips(const Block& block, Open open) {
  if constexpr (Panel::Dot::kSignedCodes) {
    addValues<OffsetPanel<Panel>, kGroupRows>(block,
                                              [&](auto& panel, int page, int strip, std::byte* scratch) {
                                                open(panel, page, strip, scratch);
                                                panel.findStart();
                                              });
  } else {
    addStrips<Panel>(block, open);
  }
}

template <KvType kType>
constexpr size_t kScaledStripBytes = kPageTokens * codeBytes(kType, kPanelLanes);

PAGEWISE_INLINE bool isNarrow(const Block& block, int strip) {
  return block.valueDim < (strip + 1) * kPanelLanes;
}

// Copies a strip of 8 lanes into one of 16.
PAGEWISE_NOINLINE inline void widenStrip(const std::byte* from, size_t bytes, std::byte* to) {
  std::memset(to, 0, bytes);
  for (size_t at = 0; at < bytes; at += kLineBytes) std::memcpy(to + at, from + at / 2, kLineBytes / 2);
}

template <class Dot, KvType kType>
void accumulateScaled(const Block& block) {
  using Panel = ScaledPanel<Dot, kType, Role::kValue>;
  const size_t codesAt = block.valuesAt + kPageScaleBytes;
  // The tiles prefetch as many lines as they read. Scales make V half a line longer, at either end of that.
  for (int page = block.firstPage; page < block.endPage; ++page) {
    prefetch(block.ahead[page] + block.valuesAt);
    prefetch(block.ahead[page] + codesAt + kPageTokens * codeBytes(kType, block.valueDim) - 1);
  }
  addScaledStrips<Panel>(block, [&](Panel& panel, int page, int strip, std::byte* scratch) {
    const size_t at = codesAt + strip * kScaledStripBytes<kType>;
    panel = {block.pages[page] + at, block.ahead[page] + at};
    if (!isNarrow(block, strip)) return;
    widenStrip(panel.data, kScaledStripBytes<kType>, scratch);
    panel.data = scratch;
  });
}

// Transposes 16 columns of a page's K into a strip of V. Four keys of a line are a square of 4 by 4 bytes,
// whose transpose is four columns of V's line.
PAGEWISE_INLINE void transposeBytes(const std::byte* from, std::byte* to) {
  Words lines[4][kPanelVectors];
  forEachVector(lines, [&](Words& codes, int line, int lane) {
    codes =
        bitXor(loadByteSquares(from + lane / 4 * kLineBytes + line * 16, kLineBytes), splatWord(0x80808080));
  });
  forEachVector(lines, [&](Words codes, int line, int lane) {
    store(to + line * kLineBytes + lane * sizeof(float), codes);
  });
}

PAGEWISE_INLINE void transposeShorts(const std::byte* from, std::byte* to) {
#ifdef PAGEWISE_PICKS_HALVES
  transposeHalves<KvType::kI16>(from, false, to);
#else
  // Pairing the keys first halves the words that are transposed.
  for (int keys = 0; keys < kPageTokens; keys += 2 * kLanes) {
    for (int first = 0; first < kPanelLanes; first += kLanes) {
      Floats square[kLanes];
      PAGEWISE_UNROLL
      for (int i = 0; i < kLanes; i += 2) {
        const std::byte* pairs = from + (first + i) / 2 * kLineBytes + keys * sizeof(float);
        const Words low = loadWords(pairs);
        const Words high = loadWords(pairs + kVectorBytes);
        square[i] = asFloats(lowHalves(low, high));
        square[i + 1] = asFloats(lowHalves(shiftRight(low, 16), shiftRight(high, 16)));
      }
      transpose(square);
      PAGEWISE_UNROLL
      for (int i = 0; i < kLanes; ++i)
        store(to + (keys / 2 + i) * kLineBytes + first * sizeof(float), square[i]);
    }
  }
#endif
}

template <KvType kType>
PAGEWISE_NOINLINE void transposeScaledStrip(const Block& block, int page, int strip, std::byte* to) {
  constexpr size_t kBytes = kScaledStripBytes<kType>;
  const std::byte* from = block.pages[page] + strip * kBytes;
  std::byte padded[kBytes];
  if (isNarrow(block, strip)) {
    std::memcpy(padded, from, kBytes / 2);
    std::memset(padded + kBytes / 2, 0, kBytes / 2);
    from = padded;
  }
  elementOf(kType) == Element::kInt8 ? transposeBytes(from, to) : transposeShorts(from, to);
}

template <class Dot, KvType kType>
void accumulateScaledInKeys(const Block& block) {
  using Panel = ScaledPanel<Dot, kType, Role::kValue>;
  addScaledStrips<Panel>(block, [&](Panel& panel, int page, int strip, std::byte* scratch) {
    transposeScaledStrip<kType>(block, page, strip, scratch);
    panel = {scratch, scratch};
  });
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
