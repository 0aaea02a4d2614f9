// Passes over a vocabulary, a block of tokens at a time. They use the compiler's own vectors at the baseline
// instruction set, and neither fused multiply-adds nor the C library's exp, so every CPU gives the same bits.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>

namespace pagewise::sampling {

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));

constexpr size_t kLanes = 4;
constexpr size_t kWordTokens = 32;
constexpr size_t kBlockTokens = 2 * kWordTokens;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

constexpr size_t blocksFor(size_t tokens) { return (tokens + kBlockTokens - 1) / kBlockTokens; }

inline Floats splat(float value) { return Floats{value, value, value, value}; }
inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }
inline Floats keepIf(Ints isKept, Floats values) { return Floats(isKept & Ints(values)); }

inline Floats load(const float* from) {
  Floats values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

inline void store(float* to, Floats values) { std::memcpy(to, &values, sizeof values); }

// Combines `valuesAt(at)` for every vector of `kTokens` tokens, pairwise, so that no step waits long for
// another.
template <size_t kTokens, class ValuesAt, class Combine>
[[gnu::always_inline]] inline auto fold(ValuesAt valuesAt, Combine combine, size_t at = 0) {
  if constexpr (kTokens == kLanes) {
    return valuesAt(at);
  } else {
    const auto first = fold<kTokens / 2>(valuesAt, combine, at);
    return combine(first, fold<kTokens / 2>(valuesAt, combine, at + kTokens / 2));
  }
}

// The same for a vector's lanes. Comparing them one by one would take branches that cannot be predicted.
template <class Vector, class Combine>
[[gnu::always_inline]] inline auto foldLanes(Vector lanes, Combine combine) {
  lanes = combine(lanes, __builtin_shufflevector(lanes, lanes, 2, 3, 0, 1));
  return combine(lanes, __builtin_shufflevector(lanes, lanes, 1, 0, 3, 2))[0];
}

template <size_t kTokens, class ValuesAt, class Combine>
[[gnu::always_inline]] inline auto reduce(ValuesAt valuesAt, Combine combine) {
  return foldLanes(fold<kTokens>(valuesAt, combine), combine);
}

// The sum of a block's weights whose logits pass `test`, which takes a vector.
template <class Test>
[[gnu::always_inline]] inline float weightInBlock(const float* logits, const float* weights, Test test) {
  return reduce<kBlockTokens>([&](size_t at) { return keepIf(test(load(logits + at)), load(weights + at)); },
                              std::plus());
}

// The bits that stand for a vector's tokens in their word of a set.
inline Ints bitsAt(size_t at) { return Ints(Words{1, 2, 4, 8} << static_cast<uint32_t>(at % kWordTokens)); }

// A bit for each of a block's logits, set if it passes `test`.
template <class Test>
[[gnu::always_inline]] inline uint64_t whereInBlock(const float* logits, Test test) {
  const auto bitsOf = [&](size_t at) { return test(load(logits + at)) & bitsAt(at); };
  const auto wordAt = [&](size_t first) __attribute__((always_inline)) {
    return static_cast<uint32_t>(foldLanes(fold<kWordTokens>(bitsOf, std::bit_or(), first), std::bit_or()));
  };
  return wordAt(0) | uint64_t{wordAt(kWordTokens)} << kWordTokens;
}

}  // namespace pagewise::sampling
