// What a driver launches.
#pragma once

#include "cuda/kernel/mma_kernel.h"
#include "cuda/kernel/wgmma_kernel.h"

namespace pagewise::cuda {

PAGEWISE_DEVICE void scatterToken(const Scatter& work) {
  const uint32_t slot = work.slots[blockIndex()] % kPageTokens;
  std::byte* page = work.pages + work.slots[blockIndex()] / kPageTokens * work.pageStride;
  const int pairBytes = work.keyBytes + work.valueBytes;
  const std::byte* rows = work.rows + size_t{1} * blockIndex() * work.kvHeads * pairBytes;
  for (int at = 4 * threadIndex(); at < work.kvHeads * pairBytes; at += 4 * threadCount()) {
    const int inPair = at % pairBytes;
    const size_t inHead =
        inPair + (inPair < work.keyBytes ? slot * work.keyBytes
                                         : (kPageTokens - 1) * work.keyBytes + slot * work.valueBytes);
    *reinterpret_cast<uint32_t*>(page + size_t{kPageTokens} * (at - inPair) + inHead) =
        *reinterpret_cast<const uint32_t*>(rows + at);
  }
}

template <template <class> class Entry, template <int, bool> class Kernel, int kShapeIndex = 0>
auto shapedEntry(const Launch& launch) {
  if constexpr (kShapeIndex + 1 < kShapeCount) {
    if (launch.shape > kShapeIndex) return shapedEntry<Entry, Kernel, kShapeIndex + 1>(launch);
  }
  return launch.bf16 ? Entry<Kernel<kShapeIndex, true>>::get() : Entry<Kernel<kShapeIndex, false>>::get();
}

// Entry<Kernel>::get(), for the kernel that a launch names. A kernel has `run(work)` and at most `kThreads`.
template <template <class> class Entry>
auto entryFor(const Launch& launch) {
  if (launch.kind == KernelKind::kMerge) return Entry<PartMerger>::get();
  return launch.kind == KernelKind::kMma ? shapedEntry<Entry, MmaKernel>(launch)
                                         : shapedEntry<Entry, WgmmaKernel>(launch);
}

}  // namespace pagewise::cuda
