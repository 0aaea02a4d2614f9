// AVX-512 F, BW, DQ and VL. portable.h documents the operations.
#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

namespace pagewise::cpu::PAGEWISE_TARGET {

using Floats = __m512;
using Words = __m512i;

constexpr int kLanes = 16;
constexpr int kAccumulators = 24;  // of 32 registers: a 6 by 64 tile, which covers VDPBF16PS's latency of 6
constexpr const char* kFloatInstruction = "vfmadd";
constexpr const char* kPairInstruction = "vpmaddwd";

inline Floats splat(float value) { return _mm512_set1_ps(value); }
inline Floats loadFloats(const void* from) { return _mm512_loadu_ps(from); }
inline void store(void* to, Floats value) { _mm512_storeu_ps(to, value); }
inline Floats loadHalves(const void* from) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(static_cast<const __m256i*>(from)));
}
inline Floats splatHalf(const void* from) {
  return _mm512_cvtph_ps(_mm256_broadcastw_epi16(_mm_loadu_si16(from)));
}
inline Words loadShorts(const void* from) {
  return _mm512_cvtepu16_epi32(_mm256_loadu_si256(static_cast<const __m256i*>(from)));
}
inline Words loadSignedBytes(const void* from) {
  return _mm512_cvtepi8_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from)));
}
inline void storeHalves(void* to, Floats value) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

inline Floats add(Floats a, Floats b) { return _mm512_add_ps(a, b); }
inline Floats sub(Floats a, Floats b) { return _mm512_sub_ps(a, b); }
inline Floats mul(Floats a, Floats b) { return _mm512_mul_ps(a, b); }
inline Floats div(Floats a, Floats b) { return _mm512_div_ps(a, b); }
inline Floats squareRoot(Floats value) { return _mm512_sqrt_ps(value); }
inline Floats mulAdd(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
inline Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
inline Floats zeroWhereLess(Floats value, Floats a, Floats b) {
  return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(a, b, _CMP_NLT_UQ), value);
}

// Only AVX-512 has these: x - round(x) and x - floor(x), which are 0 for an infinity, and value * 2^floor(x).
#define PAGEWISE_SCALES_BY_POWERS
inline Floats pastNearestInteger(Floats x) {
  return _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
inline Floats fractionOf(Floats x) { return _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
inline Floats timesPowerOfTwo(Floats value, Floats x) { return _mm512_scalef_ps(value, x); }

template <int kSpan>
inline Floats swapLanes(Floats value) {
  if constexpr (kSpan >= 4) return _mm512_shuffle_f32x4(value, value, kSpan == 4 ? 0xb1 : 0x4e);
  return _mm512_permute_ps(value, kSpan == 1 ? 0xb1 : 0x4e);
}

inline float sumOf(Floats value) { return _mm512_reduce_add_ps(value); }
inline float maxOf(Floats value) { return _mm512_reduce_max_ps(value); }
inline float minOf(Floats value) { return _mm512_reduce_min_ps(value); }
template <Floats (*kCombine)(Floats, Floats)>
inline Floats reduceFour(const Floats (&values)[4]) {
  const auto two = [](Floats a, Floats b) {
    return kCombine(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
  };
  const Floats low = two(values[0], values[1]);
  const Floats high = two(values[2], values[3]);
  Floats four = kCombine(_mm512_shuffle_ps(low, high, 0x44), _mm512_shuffle_ps(low, high, 0xee));
  four = kCombine(four, _mm512_shuffle_f32x4(four, four, 0x4e));
  return kCombine(four, _mm512_shuffle_f32x4(four, four, 0xb1));
}

inline Words splatWord(uint32_t word) { return _mm512_set1_epi32(static_cast<int>(word)); }
inline Words loadWords(const void* from) { return _mm512_loadu_si512(from); }
inline void store(void* to, Words value) { _mm512_storeu_si512(to, value); }
inline Words asWords(Floats value) { return _mm512_castps_si512(value); }
inline Floats asFloats(Words value) { return _mm512_castsi512_ps(value); }
inline Floats toFloats(Words value) { return _mm512_cvtepi32_ps(value); }
inline Words addWords(Words a, Words b) { return _mm512_add_epi32(a, b); }
inline Words bitAnd(Words a, Words b) { return _mm512_and_si512(a, b); }
inline Words bitOr(Words a, Words b) { return _mm512_or_si512(a, b); }
inline Words bitXor(Words a, Words b) { return _mm512_xor_si512(a, b); }
inline Words shiftLeft(Words value, int bits) { return _mm512_slli_epi32(value, bits); }
inline Words shiftRight(Words value, int bits) { return _mm512_srli_epi32(value, bits); }
inline Words oddBytes(Words value) { return _mm512_srli_epi16(value, 8); }
inline Words signedBytes(Words value, bool odd) {
  return _mm512_srai_epi16(odd ? value : _mm512_slli_epi16(value, 8), 8);
}

inline Words dotPairs(Words sum, Words a, Words b) {
  sum = _mm512_add_epi32(sum, _mm512_madd_epi16(a, b));
  asm("" : "+v"(sum));  // or GCC reorders the sums until the products no longer fit in registers
  return sum;
}

// avx2.h documents these.
inline Words shiftRightSigned(Words value, int bits) { return _mm512_srai_epi32(value, bits); }
inline Words subWords(Words a, Words b) { return _mm512_sub_epi32(a, b); }
inline Words addShorts(Words a, Words b) { return _mm512_add_epi16(a, b); }
inline Words addShortsInTurn(Words sum, Words more) {
  asm volatile("vpaddw %1, %0, %0" : "+v"(sum) : "v"(more));
  return sum;
}
inline Words multiplyPairs(Words a, Words b) { return _mm512_madd_epi16(a, b); }
inline Words multiplyBytePairs(Words codes, Words values) { return _mm512_maddubs_epi16(codes, values); }
inline Words lookUp(const uint8_t (&table)[16], Words picks) {
  return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table))),
                             picks);
}
inline void storeRounded(int8_t* to, const Floats (&values)[2]) {
  const auto bytes = [&](int i) { return _mm512_cvtsepi32_epi8(_mm512_cvtps_epi32(values[i])); };
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm256_setr_m128i(bytes(0), bytes(1)));
}
inline Words bitsAsBytes(Words words, int first, int value) {
  const Words starts = _mm512_broadcast_i32x4(_mm_setr_epi32(0, 0x04040404, 0x08080808, 0x0c0c0c0c));
  const Words spread = _mm512_shuffle_epi8(words, addWords(starts, splatWord(first / 8 * 0x01010101)));
  return _mm512_maskz_mov_epi8(_mm512_test_epi8_mask(spread, splatWord(0x08040201U << first % 8)),
                               splatWord(value * 0x01010101U));
}

// `picks` numbers the 16-bit halves through both vectors. The other sets need no such operation.
#define PAGEWISE_PICKS_HALVES
inline Words pickHalves(Words first, Words second, Words picks) {
  return _mm512_permutex2var_epi16(first, picks, second);
}

inline Words pairLowHalves(Words first, Words second) {
  const Words order =
      _mm512_setr_epi32(0x040000, 0x060002, 0x0c0008, 0x0e000a, 0x140010, 0x160012, 0x1c0018, 0x1e001a,
                        0x240020, 0x260022, 0x2c0028, 0x2e002a, 0x340030, 0x360032, 0x3c0038, 0x3e003a);
  return pickHalves(first, second, order);
}

inline Words lowHalves(Words first, Words second) {
  const Words order =
      _mm512_setr_epi32(0x020000, 0x060004, 0x0a0008, 0x0e000c, 0x120010, 0x160014, 0x1a0018, 0x1e001c,
                        0x220020, 0x260024, 0x2a0028, 0x2e002c, 0x320030, 0x360034, 0x3a0038, 0x3e003c);
  return pickHalves(first, second, order);
}

inline Words loadByteSquares(const std::byte* from, size_t stride) {
  const auto square = [&](int i) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i * stride));
  };
  const Words order = _mm512_broadcast_i32x4(_mm_setr_epi32(0x0c080400, 0x0d090501, 0x0e0a0602, 0x0f0b0703));
  const Words low = _mm512_castsi256_si512(_mm256_setr_m128i(square(0), square(1)));
  return _mm512_shuffle_epi8(_mm512_inserti64x4(low, _mm256_setr_m128i(square(2), square(3)), 1), order);
}

// Interleaving row i with row i + 8 rotates the bits of every (row, lane) index by one. Four rounds swap the
// two halves of the index.
inline void transpose(Floats (&rows)[kLanes]) {
  const Words low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const Words high = addWords(low, splatWord(8));
  for (int round = 0; round < 4; ++round) {
    Floats mixed[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      mixed[i] = _mm512_permutex2var_ps(rows[i / 2], i % 2 == 0 ? low : high, rows[i / 2 + 8]);
    }
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}

inline void prefetch(const void* line) {
  _mm_prefetch(static_cast<const char*>(line), _MM_HINT_T1);
  asm volatile("");  // as in avx2.h
}

// For a line that is read once, and should displace nothing from the last cache.
#define PAGEWISE_PREFETCHES_ONCE
inline void prefetchOnce(const void* line) {
  _mm_prefetch(static_cast<const char*>(line), _MM_HINT_NTA);
  asm volatile("");
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
