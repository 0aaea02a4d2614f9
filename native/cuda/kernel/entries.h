// What a driver launches.
#pragma once

#include "cuda/kernel/mma_kernel.h"
#include "cuda/kernel/wgmma_kernel.h"

namespace pagewise::cuda {

PAGEWISE_DEVICE void copyRowsOfBlock(const RowCopy* copies) {
  const RowCopy copy = copies[blockIndex()];
  const int words = copy.bytes / 4;
  for (int i = threadIndex(); i < copy.rows * words; i += threadCount()) {
    reinterpret_cast<uint32_t*>(copy.to + i / words * copy.toPitch)[i % words] =
        reinterpret_cast<const uint32_t*>(copy.from + i / words * copy.fromPitch)[i % words];
  }
}

template <template <class> class Entry, template <int, bool> class Kernel, int kShapeIndex = 0>
auto entryOfShape(const Launch& launch) {
  if constexpr (kShapeIndex + 1 < kShapeCount) {
    if (launch.shape > kShapeIndex) return entryOfShape<Entry, Kernel, kShapeIndex + 1>(launch);
  }
  return launch.bf16 ? Entry<Kernel<kShapeIndex, true>>::get() : Entry<Kernel<kShapeIndex, false>>::get();
}

// Entry<Kernel>::get(), for the kernel that a launch names.
template <template <class> class Entry>
auto entryFor(const Launch& launch) {
  if (launch.kind == KernelKind::kMerge) return Entry<MergeKernel>::get();
  return launch.kind == KernelKind::kWgmma ? entryOfShape<Entry, WgmmaKernel>(launch)
                                           : entryOfShape<Entry, MmaKernel>(launch);
}

}  // namespace pagewise::cuda
