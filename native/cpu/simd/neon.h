// AArch64 NEON. portable.h documents the operations.
#pragma once

#include <arm_neon.h>

#include <cstddef>
#include <cstdint>

namespace pagewise::cpu::PAGEWISE_TARGET {

using Floats = float32x4_t;
using Words = uint32x4_t;

constexpr int kLanes = 4;
constexpr int kAccumulators = 20;  // of 32 registers: a 5 by 16 tile leaves four for B and five for A
constexpr const char* kFloatInstruction = "fmla";
constexpr const char* kPairInstruction = "smull";

inline Floats splat(float value) { return vdupq_n_f32(value); }
inline Floats loadFloats(const void* from) { return vld1q_f32(static_cast<const float*>(from)); }
inline void store(void* to, Floats value) { vst1q_f32(static_cast<float*>(to), value); }
inline Floats loadHalves(const void* from) {
  return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(static_cast<const uint8_t*>(from))));
}
inline Floats splatHalf(const void* from) {
  uint16_t half = 0;
  __builtin_memcpy(&half, from, sizeof half);
  return vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(half)));
}
inline Words loadShorts(const void* from) {
  return vmovl_u16(vreinterpret_u16_u8(vld1_u8(static_cast<const uint8_t*>(from))));
}
inline Words loadSignedBytes(const void* from) {
  uint32_t bytes = 0;
  __builtin_memcpy(&bytes, from, sizeof bytes);
  return vreinterpretq_u32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(bytes))))));
}
inline void storeHalves(void* to, Floats value) {
  vst1_u8(static_cast<uint8_t*>(to), vreinterpret_u8_f16(vcvt_f16_f32(value)));
}

inline Floats add(Floats a, Floats b) { return vaddq_f32(a, b); }
inline Floats sub(Floats a, Floats b) { return vsubq_f32(a, b); }
inline Floats mul(Floats a, Floats b) { return vmulq_f32(a, b); }
inline Floats div(Floats a, Floats b) { return vdivq_f32(a, b); }
inline Floats squareRoot(Floats value) { return vsqrtq_f32(value); }
inline Floats mulAdd(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
inline Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
inline Floats zeroWhereLess(Floats value, Floats a, Floats b) {
  return vreinterpretq_f32_u32(vbicq_u32(vreinterpretq_u32_f32(value), vcltq_f32(a, b)));
}

template <int kSpan>
inline Floats swapLanes(Floats value) {
  return kSpan == 1 ? vrev64q_f32(value) : vextq_f32(value, value, 2);
}

inline float sumOf(Floats value) { return vaddvq_f32(value); }
inline float maxOf(Floats value) { return vmaxvq_f32(value); }
inline float minOf(Floats value) { return vminvq_f32(value); }
template <Floats (*kCombine)(Floats, Floats)>
inline Floats reduceFour(const Floats (&values)[4]) {
  const auto two = [](Floats a, Floats b) { return kCombine(vuzp1q_f32(a, b), vuzp2q_f32(a, b)); };
  return two(two(values[0], values[1]), two(values[2], values[3]));
}

inline Words splatWord(uint32_t word) { return vdupq_n_u32(word); }
inline Words loadWords(const void* from) {
  return vreinterpretq_u32_u8(vld1q_u8(static_cast<const uint8_t*>(from)));
}
inline void store(void* to, Words value) { vst1q_u8(static_cast<uint8_t*>(to), vreinterpretq_u8_u32(value)); }
inline Words asWords(Floats value) { return vreinterpretq_u32_f32(value); }
inline Floats asFloats(Words value) { return vreinterpretq_f32_u32(value); }
inline Floats toFloats(Words value) { return vcvtq_f32_s32(vreinterpretq_s32_u32(value)); }
inline Words addWords(Words a, Words b) { return vaddq_u32(a, b); }
inline Words bitAnd(Words a, Words b) { return vandq_u32(a, b); }
inline Words bitOr(Words a, Words b) { return vorrq_u32(a, b); }
inline Words bitXor(Words a, Words b) { return veorq_u32(a, b); }
inline Words shiftLeft(Words value, int bits) { return vshlq_u32(value, vdupq_n_s32(bits)); }
inline Words shiftRight(Words value, int bits) { return vshlq_u32(value, vdupq_n_s32(-bits)); }
inline Words oddBytes(Words value) {
  return vreinterpretq_u32_u16(vshrq_n_u16(vreinterpretq_u16_u32(value), 8));
}
inline Words signedBytes(Words value, bool odd) {
  const int16x8_t halves = vreinterpretq_s16_u32(value);
  return vreinterpretq_u32_s16(vshrq_n_s16(odd ? halves : vshlq_n_s16(halves, 8), 8));
}

inline Words dotPairs(Words sum, Words a, Words b) {
  const int16x8_t x = vreinterpretq_s16_u32(a);
  const int16x8_t y = vreinterpretq_s16_u32(b);
  const int32x4_t pairs = vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
  return vaddq_u32(sum, vreinterpretq_u32_s32(pairs));
}

inline Words pairLowHalves(Words first, Words second) {
  const uint8x16x2_t bytes = {{vreinterpretq_u8_u32(first), vreinterpretq_u8_u32(second)}};
  const uint32x4_t order = {0x09080100, 0x0d0c0504, 0x19181110, 0x1d1c1514};
  return vreinterpretq_u32_u8(vqtbl2q_u8(bytes, vreinterpretq_u8_u32(order)));
}

inline Words lowHalves(Words first, Words second) {
  return vreinterpretq_u32_u16(vuzp1q_u16(vreinterpretq_u16_u32(first), vreinterpretq_u16_u32(second)));
}

inline Words loadByteSquares(const std::byte* from, size_t /*stride*/) {
  const uint32x4_t order = {0x0c080400, 0x0d090501, 0x0e0a0602, 0x0f0b0703};
  return vreinterpretq_u32_u8(vqtbl1q_u8(vreinterpretq_u8_u32(loadWords(from)), vreinterpretq_u8_u32(order)));
}

inline void transpose(Floats (&rows)[kLanes]) {
  const float32x4x2_t even = vzipq_f32(rows[0], rows[2]);
  const float32x4x2_t odd = vzipq_f32(rows[1], rows[3]);
  rows[0] = vzip1q_f32(even.val[0], odd.val[0]);
  rows[1] = vzip2q_f32(even.val[0], odd.val[0]);
  rows[2] = vzip1q_f32(even.val[1], odd.val[1]);
  rows[3] = vzip2q_f32(even.val[1], odd.val[1]);
}

inline void prefetch(const void* line) {
  __builtin_prefetch(line, 0, 2);
  asm volatile("");  // as in avx2.h
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
