// The device's own operations. The kernels use no others, so that test/cuda/emulator can run them on a CPU.
// Fragments are laid out as the PTX manual says for each instruction.
#pragma once

#include <cstddef>
#include <cstdint>

#define PAGEWISE_DEVICE __device__ __forceinline__
#define PAGEWISE_DEVICE_UNROLL _Pragma("unroll")

namespace pagewise::cuda {

PAGEWISE_DEVICE int blockIndex() { return blockIdx.x; }
PAGEWISE_DEVICE int threadIndex() { return threadIdx.x; }
PAGEWISE_DEVICE int threadCount() { return blockDim.x; }

PAGEWISE_DEVICE std::byte* sharedMemory() {
  extern __shared__ uint4 shared[];
  return reinterpret_cast<std::byte*>(shared);
}

PAGEWISE_DEVICE uint32_t sharedAddress(const std::byte* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

PAGEWISE_DEVICE void barrier() { __syncthreads(); }
PAGEWISE_DEVICE float shuffleXor(float value, int lanes) { return __shfl_xor_sync(~0U, value, lanes); }

// From global to shared memory, some time before `waitForCopies` returns. Unless `wanted`, it writes zeros.
template <int kBytes>
PAGEWISE_DEVICE void copyLater(std::byte* to, const std::byte* from, bool wanted) {
  const int read = wanted ? kBytes : 0;
  const size_t source = __cvta_generic_to_global(from);
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(sharedAddress(to)), "l"(source),
                 "r"(read)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(sharedAddress(to)), "l"(source),
                 "r"(read), "n"(kBytes)
                 : "memory");
  }
}

// For this thread's copies.
PAGEWISE_DEVICE void waitForCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four matrices of 8 by 8 halves. Lanes 8m to 8m + 7 give the rows of matrix m.
template <bool kTransposed>
PAGEWISE_DEVICE void loadMatrices(uint32_t (&words)[4], const std::byte* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(sharedAddress(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(sharedAddress(row))
                 : "memory");
  }
}

// sums (16 by 8) += a (16 by 16) * b (16 by 8)
template <bool kBf16>
PAGEWISE_DEVICE void multiplyMatrices(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (kBf16) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

template <bool kBf16>
PAGEWISE_DEVICE uint32_t packPair(float low, float high) {
  uint32_t pair;
  if constexpr (kBf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

PAGEWISE_DEVICE float fromHalf(uint16_t half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

PAGEWISE_DEVICE float fromBits(uint32_t bits) { return __uint_as_float(bits); }

// Exactly 1 at 0, and 0 below -126.
PAGEWISE_DEVICE float powerOfTwo(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

}  // namespace pagewise::cuda
