// What a driver launches.
#pragma once

#include "cuda/kernel/attend_tile.h"

namespace pagewise::cuda {

PAGEWISE_DEVICE void copyRowsOfBlock(const RowCopy* copies) {
  const RowCopy copy = copies[blockIndex()];
  const int words = copy.bytes / 4;
  for (int i = threadIndex(); i < copy.rows * words; i += threadCount()) {
    reinterpret_cast<uint32_t*>(copy.to + i / words * copy.toPitch)[i % words] =
        reinterpret_cast<const uint32_t*>(copy.from + i / words * copy.fromPitch)[i % words];
  }
}

// Entry<Runner>::get(), for the TileRunner that a launch names.
template <template <class> class Entry, int kShapeIndex = 0>
auto entryFor(const Launch& launch) {
  if constexpr (kShapeIndex + 1 < kShapeCount) {
    if (launch.shape > kShapeIndex) return entryFor<Entry, kShapeIndex + 1>(launch);
  }
  return launch.bf16 ? Entry<TileRunner<kShapeIndex, true>>::get()
                     : Entry<TileRunner<kShapeIndex, false>>::get();
}

}  // namespace pagewise::cuda
