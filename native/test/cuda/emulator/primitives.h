// cuda/primitives.cuh on the CPU. Each thread of a block is a fiber.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/half.h"

#define PAGEWISE_DEVICE inline
#define PAGEWISE_DEVICE_UNROLL

namespace pagewise::cuda {

int blockIndex();
int threadIndex();
int threadCount();
std::byte* sharedMemory();
void barrier();
void waitForCopies();
float shuffleXor(float value, int lanes);
float fromHalf(uint16_t half);
float powerOfTwo(float x);
inline float fromBits(uint32_t bits) { return cpu::floatOf(bits); }

namespace emulator {

void copyLater(std::byte* to, const std::byte* from, int bytes, bool wanted);
void loadMatrices(uint32_t (&words)[4], const std::byte* row, bool transposed);
void multiplyMatrices(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, bool bf16);
uint32_t narrow(float value, bool bf16);

}  // namespace emulator

template <int kBytes>
void copyLater(std::byte* to, const std::byte* from, bool wanted) {
  emulator::copyLater(to, from, kBytes, wanted);
}

template <bool kTransposed>
void loadMatrices(uint32_t (&words)[4], const std::byte* row) {
  emulator::loadMatrices(words, row, kTransposed);
}

template <bool kBf16>
void multiplyMatrices(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::multiplyMatrices(sums, a, b0, b1, kBf16);
}

template <bool kBf16>
uint32_t packPair(float low, float high) {
  return emulator::narrow(low, kBf16) | emulator::narrow(high, kBf16) << 16;
}

}  // namespace pagewise::cuda
