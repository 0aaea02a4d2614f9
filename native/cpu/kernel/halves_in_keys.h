// P·V when V is the first columns of an f16 or bf16 K, where a vector is a line. Transposing a strip before
// it is converted takes 24 shuffles, against the 64 of values_in_keys.h.
#pragma once

#include "cpu/kernel/values.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

constexpr int kShuffledLines = 8;
constexpr int kShuffleRounds = 3;
constexpr int kLineHalves = kLineBytes / sizeof(uint16_t);

// A strip is 8 by 8 squares of two keys and two columns. A round interleaves the squares of line i and line
// i + 4, and three rounds transpose them. The first also reads K's order, and the last writes V's.
template <KvType kType>
struct ShuffleOrders {
  uint16_t picks[kShuffleRounds][2][kLineHalves] = {};

  constexpr ShuffleOrders() {
    constexpr bool kPairs = elementOf(kType) != Element::kF16;
    for (int round = 0; round < kShuffleRounds; ++round) {
      for (int at = 0; at < kLineHalves; ++at) {
        const int column = kPairs ? at / 2 : at % kPanelLanes;
        const int key = kPairs ? at % 2 : at / kPanelLanes;
        const int to = round < kShuffleRounds - 1 ? at : column / 2 * 4 + key * 2 + column % 2;
        for (int half = 0; half < 2; ++half) {
          const int from = (to / 8 + 4 * half) * 4 + to % 4;
          const int stored = round > 0 || kPairs ? from : from % 2 * kPanelLanes + from / 2;
          picks[round][half][at] = static_cast<uint16_t>(to / 4 % 2 * kLineHalves + stored);
        }
      }
    }
  }
};

// A narrow strip has half as many lines.
template <KvType kType>
PAGEWISE_INLINE void transposeHalves(const std::byte* from, bool isNarrow, std::byte* to) {
  static constexpr ShuffleOrders<kType> kOrders;
  Words lines[kShuffledLines];
  PAGEWISE_UNROLL
  for (int i = 0; i < kShuffledLines; ++i)
    lines[i] = i >= kShuffledLines / 2 && isNarrow ? splatWord(0) : loadWords(from + i * kLineBytes);
  PAGEWISE_UNROLL
  for (const auto& picks : kOrders.picks) {
    Words mixed[kShuffledLines];
    PAGEWISE_UNROLL
    for (int i = 0; i < kShuffledLines; ++i)
      mixed[i] = pickHalves(lines[i / 2], lines[i / 2 + kShuffledLines / 2], loadWords(picks[i % 2]));
    PAGEWISE_UNROLL
    for (int i = 0; i < kShuffledLines; ++i) lines[i] = mixed[i];
  }
  PAGEWISE_UNROLL
  for (int i = 0; i < kShuffledLines; ++i) store(to + i * kLineBytes, lines[i]);
}

template <class Panel>
PAGEWISE_INLINE void openKeyStrip(Panel& panel, const Block& block, int page, int strip, std::byte* scratch) {
  const int written = writtenIn(block, page);
  std::byte* transposed = written < kPageTokens ? scratch + kStripBytes / 2 : scratch;
  transposeHalves<Panel::kType>(block.pages[page] + strip * kShuffledLines * kLineBytes,
                                block.valueDim < (strip + 1) * kPanelLanes, transposed);
  if (written < kPageTokens) patchStrip<Panel::kType>(transposed, kPanelLanes, written, scratch);
  panel = {scratch, scratch};
}

template <class Panel>
void accumulateHalvesInKeys(const Block& block) {
  addStrips<Panel>(block, [&](Panel& panel, int page, int strip, std::byte* scratch) {
    openKeyStrip(panel, block, page, strip, scratch);
  });
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
