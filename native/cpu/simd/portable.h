// The vector operations in plain C++, for any CPU. Every other header in this folder gives the same ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "cpu/half.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

constexpr int kLanes = 4;
constexpr int kAccumulators = 8;  // vectors that a product may keep in registers
constexpr const char* kFloatInstruction = "mul";
constexpr const char* kPairInstruction = "int16 mul";

template <class Lane>
struct Vector {
  Lane lanes[kLanes];
};
using Floats = Vector<float>;
using Words = Vector<uint32_t>;

template <class LaneAt>
inline auto build(LaneAt laneAt) {
  Vector<decltype(laneAt(0))> result;
  for (int i = 0; i < kLanes; ++i) result.lanes[i] = laneAt(i);
  return result;
}

template <class Result>
inline Result loadAs(const void* from) {
  Result result;
  std::memcpy(&result, from, sizeof result);
  return result;
}

// Loads and stores need no alignment.
template <class Lane>
inline void store(void* to, Vector<Lane> value) {
  std::memcpy(to, &value, sizeof value);
}
inline Floats splat(float value) {
  return build([=](int) { return value; });
}
inline Floats loadFloats(const void* from) { return loadAs<Floats>(from); }
inline Floats loadHalves(const void* from) {
  const auto halves = loadAs<Vector<uint16_t>>(from);
  return build([&](int i) { return halfToFloat(halves.lanes[i]); });
}
inline Floats splatHalf(const void* from) { return splat(halfToFloat(loadAs<uint16_t>(from))); }
inline Words loadShorts(const void* from) {
  const auto shorts = loadAs<Vector<uint16_t>>(from);
  return build([&](int i) { return uint32_t{shorts.lanes[i]}; });
}
inline Words loadSignedBytes(const void* from) {
  const auto bytes = loadAs<Vector<int8_t>>(from);
  return build([&](int i) { return static_cast<uint32_t>(bytes.lanes[i]); });
}
inline void storeHalves(void* to, Floats value) {
  store(to, build([&](int i) { return floatToHalf(value.lanes[i]); }));
}

inline Floats add(Floats a, Floats b) {
  return build([&](int i) { return a.lanes[i] + b.lanes[i]; });
}
inline Floats sub(Floats a, Floats b) {
  return build([&](int i) { return a.lanes[i] - b.lanes[i]; });
}
inline Floats mul(Floats a, Floats b) {
  return build([&](int i) { return a.lanes[i] * b.lanes[i]; });
}
inline Floats div(Floats a, Floats b) {
  return build([&](int i) { return a.lanes[i] / b.lanes[i]; });
}
inline Floats squareRoot(Floats value) {
  return build([&](int i) { return __builtin_sqrtf(value.lanes[i]); });
}
// Rounds twice here, and once wherever the CPU is known to fuse the two.
inline Floats mulAdd(Floats a, Floats b, Floats c) { return add(mul(a, b), c); }
inline Floats max(Floats a, Floats b) {
  return build([&](int i) { return a.lanes[i] > b.lanes[i] ? a.lanes[i] : b.lanes[i]; });
}
inline Floats min(Floats a, Floats b) {
  return build([&](int i) { return a.lanes[i] < b.lanes[i] ? a.lanes[i] : b.lanes[i]; });
}
// `value`, but +0 where a < b.
inline Floats zeroWhereLess(Floats value, Floats a, Floats b) {
  return build([&](int i) { return a.lanes[i] < b.lanes[i] ? 0.0F : value.lanes[i]; });
}

// Lane i takes lane i ^ kSpan. `kSpan` is a power of two below kLanes.
template <int kSpan>
inline Floats swapLanes(Floats value) {
  return build([&](int i) { return value.lanes[i ^ kSpan]; });
}

template <Floats (*kCombine)(Floats, Floats)>
inline float reduce(Floats value) {
  value = kCombine(value, build([&](int i) { return value.lanes[i ^ 2]; }));
  return kCombine(value, splat(value.lanes[1])).lanes[0];
}
inline float sumOf(Floats value) { return reduce<add>(value); }
inline float maxOf(Floats value) { return reduce<max>(value); }
inline float minOf(Floats value) { return reduce<min>(value); }
// Lane i has the result for values[i % 4], combined in an order that does not depend on i.
template <Floats (*kCombine)(Floats, Floats)>
inline Floats reduceFour(const Floats (&values)[4]) {
  return build([&](int i) { return reduce<kCombine>(values[i]); });
}

inline Words splatWord(uint32_t word) {
  return build([=](int) { return word; });
}
inline Words loadWords(const void* from) { return loadAs<Words>(from); }
// `as` keeps the bits; `to` converts a signed integer's value.
inline Words asWords(Floats value) { return loadAs<Words>(&value); }
inline Floats asFloats(Words value) { return loadAs<Floats>(&value); }
inline Floats toFloats(Words value) {
  return build([&](int i) { return static_cast<float>(static_cast<int32_t>(value.lanes[i])); });
}
inline Words addWords(Words a, Words b) {
  return build([&](int i) { return a.lanes[i] + b.lanes[i]; });
}
inline Words bitAnd(Words a, Words b) {
  return build([&](int i) { return a.lanes[i] & b.lanes[i]; });
}
inline Words bitOr(Words a, Words b) {
  return build([&](int i) { return a.lanes[i] | b.lanes[i]; });
}
inline Words bitXor(Words a, Words b) {
  return build([&](int i) { return a.lanes[i] ^ b.lanes[i]; });
}
inline Words shiftLeft(Words value, int bits) {
  return build([&](int i) { return value.lanes[i] << bits; });
}
inline Words shiftRight(Words value, int bits) {
  return build([&](int i) { return value.lanes[i] >> bits; });
}
// Bytes 1 and 3 of each word, widened to 16 bits.
inline Words oddBytes(Words value) { return bitAnd(shiftRight(value, 8), splatWord(0x00ff00ff)); }
// Bytes 0 and 2 of each word, or if `odd` bytes 1 and 3, widened to 16 bits with their signs.
inline Words signedBytes(Words value, bool odd) {
  const auto widen = [&](uint32_t half) -> uint32_t {
    return static_cast<uint16_t>(static_cast<int8_t>(odd ? half >> 8 : half));
  };
  return build([&](int i) { return widen(value.lanes[i]) | widen(value.lanes[i] >> 16) << 16; });
}

// Adds both products of each lane's pairs of signed 16-bit integers.
inline Words dotPairs(Words sum, Words a, Words b) {
  const auto product = [](uint32_t x, uint32_t y) {
    return static_cast<uint32_t>(static_cast<int16_t>(x) * static_cast<int16_t>(y));
  };
  return build([&](int i) {
    return sum.lanes[i] + product(a.lanes[i], b.lanes[i]) + product(a.lanes[i] >> 16, b.lanes[i] >> 16);
  });
}

// Keeps 16 bits of each lane. Each four, a b c d, become the pairs (a, c) and (b, d), to meet the even and
// the odd bytes of a word of codes.
inline Words pairLowHalves(Words first, Words second) {
  const Words fours[] = {first, second};
  return build(
      [&](int i) { return (fours[i / 2].lanes[i % 2] & 0xffff) | fours[i / 2].lanes[i % 2 + 2] << 16; });
}

// Keeps 16 bits of each lane, in order.
inline Words lowHalves(Words first, Words second) {
  const Words fours[] = {first, second};
  return build([&](int i) {
    return (fours[i / 2].lanes[i % 2 * 2] & 0xffff) | fours[i / 2].lanes[i % 2 * 2 + 1] << 16;
  });
}

// Loads a square of 4 by 4 bytes for every four lanes, `stride` apart, and transposes each.
inline Words loadByteSquares(const std::byte* from, size_t /*stride*/) {
  std::byte transposed[4 * kLanes];
  for (int i = 0; i < 4 * kLanes; ++i) transposed[i] = from[i % 4 * 4 + i / 4];
  return loadWords(transposed);
}

inline void transpose(Floats (&rows)[kLanes]) {
  Floats columns[kLanes];
  for (int j = 0; j < kLanes; ++j) columns[j] = build([&](int i) { return rows[i].lanes[j]; });
  std::memcpy(rows, columns, sizeof columns);
}

inline void prefetch(const void* /*line*/) {}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
