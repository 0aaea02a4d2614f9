// Loops that nothing but the multipliers or the memory can slow down.
#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// The chains are independent, and as many as a product keeps. Each sum is also a factor, or the compiler
// would multiply once, ahead of the loop.
template <class Dot>
float repeatInstruction(size_t rounds, float word) {
  const volatile float unknown = word;  // or equal chains would be merged
  const auto factors = Dot::broadcast(&word);
  // In two rows, since a loop too long to be unrolled would keep the sums in memory.
  typename Dot::Sum sums[2][kAccumulators / 2];
  forEachVector(sums, [&](auto& sum, int, int) {
    const float start = unknown;
    sum = Dot::broadcast(&start);
  });
  for (size_t round = 0; round < rounds; ++round) {
    forEachVector(sums, [&](auto& sum, int, int) { sum = Dot::add(sum, sum, factors); });
  }
  Floats total = splat(0);
  forEachVector(sums, [&](auto sum, int, int) {
    if constexpr (requires { Dot::kIsInteger; }) {
      total = add(total, toFloats(sum));
    } else {
      total = add(total, sum);
    }
  });
  return sumOf(total);
}

template <class Dot>
constexpr Instruction instructionOf() {
  return {Dot::kInstruction, repeatInstruction<Dot>, 2 * Dot::kDepth * kAccumulators * kLanes};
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

}  // namespace pagewise::cpu::PAGEWISE_TARGET
