// AVX2 with FMA and F16C. portable.h documents the operations.
#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

namespace pagewise::cpu::PAGEWISE_TARGET {

using Floats = __m256;
using Words = __m256i;

constexpr int kLanes = 8;
constexpr int kAccumulators = 12;  // of 16 registers: a 6 by 16 tile leaves two for B and one for A
constexpr const char* kFloatInstruction = "vfmadd";
constexpr const char* kPairInstruction = "vpmaddwd";

inline Floats splat(float value) { return _mm256_set1_ps(value); }
inline Floats loadFloats(const void* from) { return _mm256_loadu_ps(static_cast<const float*>(from)); }
inline void store(void* to, Floats value) { _mm256_storeu_ps(static_cast<float*>(to), value); }
inline Floats loadHalves(const void* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(from)));
}
inline Floats splatHalf(const void* from) {
  return _mm256_cvtph_ps(_mm_broadcastw_epi16(_mm_loadu_si16(from)));
}
inline Words loadShorts(const void* from) {
  return _mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from)));
}
inline Words loadSignedBytes(const void* from) {
  return _mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(from)));
}
inline void storeHalves(void* to, Floats value) {
  _mm_storeu_si128(static_cast<__m128i*>(to), _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

inline Floats add(Floats a, Floats b) { return _mm256_add_ps(a, b); }
inline Floats sub(Floats a, Floats b) { return _mm256_sub_ps(a, b); }
inline Floats mul(Floats a, Floats b) { return _mm256_mul_ps(a, b); }
inline Floats div(Floats a, Floats b) { return _mm256_div_ps(a, b); }
inline Floats squareRoot(Floats value) { return _mm256_sqrt_ps(value); }
inline Floats mulAdd(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline Floats zeroWhereLess(Floats value, Floats a, Floats b) {
  return _mm256_andnot_ps(_mm256_cmp_ps(a, b, _CMP_LT_OQ), value);
}

template <int kSpan>
inline Floats swapLanes(Floats value) {
  if constexpr (kSpan == 4) return _mm256_permute2f128_ps(value, value, 1);
  return _mm256_permute_ps(value, kSpan == 1 ? 0xb1 : 0x4e);
}

template <Floats (*kCombine)(Floats, Floats)>
inline float reduce(Floats value) {
  value = kCombine(value, _mm256_permute2f128_ps(value, value, 1));
  value = kCombine(value, _mm256_permute_ps(value, 0x4e));
  return _mm256_cvtss_f32(kCombine(value, _mm256_permute_ps(value, 0xb1)));
}
inline float sumOf(Floats value) { return reduce<add>(value); }
inline float maxOf(Floats value) { return reduce<max>(value); }
inline float minOf(Floats value) { return reduce<min>(value); }
template <Floats (*kCombine)(Floats, Floats)>
inline Floats reduceFour(const Floats (&values)[4]) {
  const auto two = [](Floats a, Floats b) {
    return kCombine(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
  };
  const Floats low = two(values[0], values[1]);
  const Floats high = two(values[2], values[3]);
  const Floats four = kCombine(_mm256_shuffle_ps(low, high, 0x44), _mm256_shuffle_ps(low, high, 0xee));
  return kCombine(four, _mm256_permute2f128_ps(four, four, 1));
}

inline Words splatWord(uint32_t word) { return _mm256_set1_epi32(static_cast<int>(word)); }
inline Words loadWords(const void* from) { return _mm256_loadu_si256(static_cast<const Words*>(from)); }
inline void store(void* to, Words value) { _mm256_storeu_si256(static_cast<Words*>(to), value); }
inline Words asWords(Floats value) { return _mm256_castps_si256(value); }
inline Floats asFloats(Words value) { return _mm256_castsi256_ps(value); }
inline Floats toFloats(Words value) { return _mm256_cvtepi32_ps(value); }
inline Words addWords(Words a, Words b) { return _mm256_add_epi32(a, b); }
inline Words bitAnd(Words a, Words b) { return _mm256_and_si256(a, b); }
inline Words bitOr(Words a, Words b) { return _mm256_or_si256(a, b); }
inline Words bitXor(Words a, Words b) { return _mm256_xor_si256(a, b); }
inline Words shiftLeft(Words value, int bits) { return _mm256_slli_epi32(value, bits); }
inline Words shiftRight(Words value, int bits) { return _mm256_srli_epi32(value, bits); }
inline Words oddBytes(Words value) { return _mm256_srli_epi16(value, 8); }
inline Words signedBytes(Words value, bool odd) {
  return _mm256_srai_epi16(odd ? value : _mm256_slli_epi16(value, 8), 8);
}

inline Words dotPairs(Words sum, Words a, Words b) {
  // With the intrinsic, GCC reorders the sums until the products no longer fit in registers. It also adds
  // into the product's register and copies that back.
  asm("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16(a, b)));
  return sum;
}

// For products with quantised weights, which only the x86 sets have.
inline Words shiftRightSigned(Words value, int bits) { return _mm256_srai_epi32(value, bits); }
inline Words subWords(Words a, Words b) { return _mm256_sub_epi32(a, b); }
inline Words addShorts(Words a, Words b) { return _mm256_add_epi16(a, b); }
// With the intrinsic, GCC adds a run of these in a tree, whose branches do not fit in the registers.
inline Words addShortsInTurn(Words sum, Words more) {
  asm volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(more));
  return sum;
}
inline Words multiplyPairs(Words a, Words b) { return _mm256_madd_epi16(a, b); }
// Adds each two products of unsigned and signed bytes, and saturates at 16 bits.
inline Words multiplyBytePairs(Words codes, Words values) { return _mm256_maddubs_epi16(codes, values); }
// Each byte, which is below 16, picks from the table.
inline Words lookUp(const uint8_t (&table)[16], Words picks) {
  return _mm256_shuffle_epi8(
      _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table))), picks);
}
// Rounds 32 values from -127 to 127 to bytes, to nearest even.
inline void storeRounded(int8_t* to, const Floats (&values)[4]) {
  const auto two = [&](int i) {
    return _mm256_packs_epi32(_mm256_cvtps_epi32(values[i]), _mm256_cvtps_epi32(values[i + 1]));
  };
  store(to, _mm256_permutevar8x32_epi32(_mm256_packs_epi16(two(0), two(2)),
                                        _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}
// Byte i of each word is `value` if bit first + i of the word is set, and otherwise 0. `first` is a multiple
// of 4.
inline Words bitsAsBytes(Words words, int first, int value) {
  const Words starts = _mm256_broadcastsi128_si256(_mm_setr_epi32(0, 0x04040404, 0x08080808, 0x0c0c0c0c));
  const Words spread = _mm256_shuffle_epi8(words, addWords(starts, splatWord(first / 8 * 0x01010101)));
  const Words bits = splatWord(0x08040201U << first % 8);
  return bitAnd(_mm256_cmpeq_epi8(bitAnd(spread, bits), bits), splatWord(value * 0x01010101U));
}

// `picks` numbers the 8 bytes that are kept of every 16.
inline Words narrowBy(int64_t picks, Words first, Words second) {
  const Words order = _mm256_set1_epi64x(picks);
  const Words pairs =
      _mm256_blend_epi32(_mm256_shuffle_epi8(first, order), _mm256_shuffle_epi8(second, order), 0xcc);
  return _mm256_permute4x64_epi64(pairs, 0xd8);
}
inline Words pairLowHalves(Words first, Words second) { return narrowBy(0x0d0c050409080100, first, second); }
inline Words lowHalves(Words first, Words second) { return narrowBy(0x0d0c090805040100, first, second); }

inline Words loadByteSquares(const std::byte* from, size_t stride) {
  const auto square = [&](int i) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i * stride));
  };
  const Words order =
      _mm256_broadcastsi128_si256(_mm_setr_epi32(0x0c080400, 0x0d090501, 0x0e0a0602, 0x0f0b0703));
  return _mm256_shuffle_epi8(_mm256_setr_m128i(square(0), square(1)), order);
}

inline void transpose(Floats (&rows)[kLanes]) {
  Floats pairs[kLanes];
  Floats quads[kLanes];
  for (int i = 0; i < kLanes; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
  }
  for (int i = 0; i < kLanes; i += 2) {
    const int first = i / 4 * 4 + i % 4 / 2;
    quads[i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
    quads[i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
  }
  for (int i = 0; i < 4; ++i) {
    rows[i] = _mm256_insertf128_ps(quads[i], _mm256_castps256_ps128(quads[i + 4]), 1);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
}

// Into the second-level cache. On a Zen 4, aiming at the first makes a decode from memory 15% to 30% slower.
inline void prefetch(const void* line) {
  _mm_prefetch(static_cast<const char*>(line), _MM_HINT_T1);
  // GCC drops calls to a function that only prefetches, as having no effect.
  asm volatile("");
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
