// Loops that nothing but the multipliers or the memory can slow down.
#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// The chains are independent, and as many as a product keeps. Each tends to factor / (1 - factor).
inline float multiplyAddRounds(size_t rounds, float factor) {
  const Floats factors = splat(factor);
  // In two rows, since a loop too long to be unrolled would keep the sums in memory.
  Floats sums[2][kAccumulators / 2];
  forEachVector(sums, [](Floats& sum, int row, int lane) { sum = splat(static_cast<float>(row + lane)); });
  for (size_t round = 0; round < rounds; ++round) {
    forEachVector(sums, [&](Floats& sum, int, int) { sum = mulAdd(sum, factors, factors); });
  }
  Floats total = splat(0);
  forEachVector(sums, [&](Floats sum, int, int) { total = add(total, sum); });
  return sumOf(total);
}

// Several streams keep more misses in flight than one.
inline float readBytes(const std::byte* data, size_t bytes) {
  constexpr int kStreams = 4;
  const size_t length = bytes / kStreams;
  Words seen[kStreams][kPanelVectors];
  forEachVector(seen, [](Words& bits, int, int) { bits = splatWord(0); });
  for (size_t at = 0; at < length; at += kLineBytes) {
    forEachVector(seen, [&](Words& bits, int stream, int lane) {
      bits = bitOr(bits, loadWords(data + stream * length + at + lane * sizeof(float)));
    });
  }
  Words all = splatWord(0);
  forEachVector(seen, [&](Words bits, int, int) { all = bitOr(all, bits); });
  return sumOf(toFloats(all));
}

constexpr Probes kProbes{multiplyAddRounds, 2 * kAccumulators* kLanes, readBytes};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
