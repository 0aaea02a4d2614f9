// The operations that only the wgmma kernel uses. They need the sm_90a target.
#pragma once

#include "cuda/primitives.cuh"

namespace pagewise::cuda {

// A warpgroup gives up registers, or waits for those that another has given up.
template <int kRegisters>
PAGEWISE_DEVICE void shrinkRegistersTo() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
PAGEWISE_DEVICE void growRegistersTo() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

PAGEWISE_DEVICE void syncWarp() { __syncwarp(); }

// Tells the compiler that all lanes have this value, so that it can use the warp's uniform registers.
PAGEWISE_DEVICE int sameInWarp(int value) { return __shfl_sync(~0U, value, 0); }

// True in one lane of the warp, all of which must call it.
PAGEWISE_DEVICE bool isElected() {
  int elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.b32 %0, 1, 0, one; }" : "=r"(elected));
  return elected != 0;
}

// Ends a batch of this thread's copies, and waits for all but the latest batches.
PAGEWISE_DEVICE void commitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kLatest>
PAGEWISE_DEVICE void waitForBatches() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLatest) : "memory");
}

// A barrier for some of a block's warps. `barrier` has number 0.
PAGEWISE_DEVICE void namedBarrier(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
PAGEWISE_DEVICE void passNamedBarrier(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

// An mbarrier is 8 bytes of shared memory. A phase of it ends after so many arrivals, and the next begins.
PAGEWISE_DEVICE void initMbarrier(std::byte* mbarrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(sharedAddress(mbarrier)), "r"(arrivals) : "memory");
}

PAGEWISE_DEVICE void arrive(std::byte* mbarrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(sharedAddress(mbarrier)) : "memory");
}

// Arrives, and keeps the phase from ending until boxes of so many bytes have come.
PAGEWISE_DEVICE void arriveExpecting(std::byte* mbarrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(sharedAddress(mbarrier)), "r"(bytes)
               : "memory");
}

// The copy engine (TMA) brings the box that starts at [0, 0, x2, x3, x4], and counts its bytes at the
// mbarrier.
PAGEWISE_DEVICE void copyBoxLater(std::byte* to, const void* map, int x2, int x3, int x4,
                                  std::byte* mbarrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %2, %3, %4, %5}], [%6];" ::"r"(sharedAddress(to)),
      "l"(map), "r"(0), "r"(x2), "r"(x3), "r"(x4), "r"(sharedAddress(mbarrier))
      : "memory");
}

// Returns once the current phase's number is not of this parity.
PAGEWISE_DEVICE void waitForPhase(std::byte* mbarrier, int parity) {
  asm volatile(
      "{ .reg .pred ended;\n"
      "again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;\n"
      "@!ended bra again; }" ::"r"(sharedAddress(mbarrier)),
      "r"(parity)
      : "memory");
}

// wgmma and the copy engine reach shared memory by a path of their own. This shows them the writes that this
// thread sees.
PAGEWISE_DEVICE void showWritesToEngines() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Products run in the background, in batches. Their registers and shared memory are in use until a wait.
PAGEWISE_DEVICE void beginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
PAGEWISE_DEVICE void commitProducts() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Keeps the compiler from moving arithmetic on these registers across this point.
template <int kCount>
PAGEWISE_DEVICE void pinRegisters(float (&values)[kCount]) {
  PAGEWISE_DEVICE_UNROLL
  for (float& value : values) asm volatile("" : "+f"(value)::"memory");
}
template <int kCount>
PAGEWISE_DEVICE void pinRegisters(uint32_t (&values)[kCount]) {
  PAGEWISE_DEVICE_UNROLL
  for (uint32_t& value : values) asm volatile("" : "+r"(value)::"memory");
}

// For all but the latest batches. `sums` are the results that are then read.
template <int kLatest, int kCount>
PAGEWISE_DEVICE void waitForProducts(float (&sums)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLatest) : "memory");
  pinRegisters(sums);
}

// Inline assembly has no arrays, so these spell out 16, 32 and 64 sums.
#define PAGEWISE_SUMS_4(as, at) as(sums[at]), as(sums[at + 1]), as(sums[at + 2]), as(sums[at + 3])
#define PAGEWISE_SUMS_16(as, at)                                                     \
  PAGEWISE_SUMS_4(as, at), PAGEWISE_SUMS_4(as, at + 4), PAGEWISE_SUMS_4(as, at + 8), \
      PAGEWISE_SUMS_4(as, at + 12)
#define PAGEWISE_SUMS_32(as, at) PAGEWISE_SUMS_16(as, at), PAGEWISE_SUMS_16(as, at + 16)
#define PAGEWISE_SUMS_64(as, at) PAGEWISE_SUMS_32(as, at), PAGEWISE_SUMS_32(as, at + 32)
#define PAGEWISE_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define PAGEWISE_NAMES_32 \
  PAGEWISE_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define PAGEWISE_NAMES_64                                                             \
  PAGEWISE_NAMES_32                                                                   \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47," \
  " %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define PAGEWISE_TYPED_WGMMA(types, columns, count, as, operands, ...)                                   \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." types " {" PAGEWISE_NAMES_##count \
               "}, " operands ";"                                                                        \
               : PAGEWISE_SUMS_##count(as, 0)                                                            \
               : __VA_ARGS__)
#define PAGEWISE_WGMMA(columns, ...)                         \
  if constexpr (kColumns == columns && kBf16) {              \
    PAGEWISE_TYPED_WGMMA("bf16.bf16", columns, __VA_ARGS__); \
  } else if constexpr (kColumns == columns) {                \
    PAGEWISE_TYPED_WGMMA("f16.f16", columns, __VA_ARGS__);   \
  }

// sums (64 by kColumns) = or += a (64 by 16) * the transpose of b (kColumns by 16). Both are descriptors of
// matrices in shared memory. Each warp has 16 rows of the sums, as kColumns / 8 of mma's fragments.
template <int kColumns, bool kBf16, bool kAdds>
PAGEWISE_DEVICE void multiplyFromShared(float* sums, uint64_t a, uint64_t b) {
  static_assert(kColumns == 32 || kColumns == 64);
  if constexpr (kAdds) {
    PAGEWISE_WGMMA(32, 16, "+f", "%16, %17, 1, 1, 1, 0, 0", "l"(a), "l"(b))
    PAGEWISE_WGMMA(64, 32, "+f", "%32, %33, 1, 1, 1, 0, 0", "l"(a), "l"(b))
  } else {
    PAGEWISE_WGMMA(32, 16, "=f", "%16, %17, 0, 1, 1, 0, 0", "l"(a), "l"(b))
    PAGEWISE_WGMMA(64, 32, "=f", "%32, %33, 0, 1, 1, 0, 0", "l"(a), "l"(b))
  }
}

// The same with `a` as mma's fragment. Unless transposed, b is 16 by kColumns.
template <int kColumns, bool kBf16, bool kAdds, bool kTransposed>
PAGEWISE_DEVICE void multiplyFromRegisters(float* sums, const uint32_t* a, uint64_t b) {
  static_assert(kColumns == 64 || kColumns == 128);
#define PAGEWISE_OPERANDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kTransposed ? 0 : 1)
  if constexpr (kAdds) {
    PAGEWISE_WGMMA(64, 32, "+f", "{%32, %33, %34, %35}, %36, 1, 1, 1, %37", PAGEWISE_OPERANDS)
    PAGEWISE_WGMMA(128, 64, "+f", "{%64, %65, %66, %67}, %68, 1, 1, 1, %69", PAGEWISE_OPERANDS)
  } else {
    PAGEWISE_WGMMA(64, 32, "=f", "{%32, %33, %34, %35}, %36, 0, 1, 1, %37", PAGEWISE_OPERANDS)
    PAGEWISE_WGMMA(128, 64, "=f", "{%64, %65, %66, %67}, %68, 0, 1, 1, %69", PAGEWISE_OPERANDS)
  }
}

}  // namespace pagewise::cuda
