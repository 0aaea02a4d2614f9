// q8_0 to f16.
#pragma once

#include "cuda/kernel/rows.h"

namespace pagewise::cuda {

// Expands one panel of a row, and calls store(i, halves) with each 8 columns. Each value is its code times
// its block's scale, rounded once. Unless `wanted`, all are zero, whatever the bytes hold.
template <class Store>
PAGEWISE_DEVICE void expandPanel(const std::byte* coded, bool wanted, Store store) {
  constexpr int kBlockPairs = 1 + kQuantBlock / 2;  // the scale, then the codes
  const auto* words = reinterpret_cast<const uint32_t*>(coded);
  PAGEWISE_DEVICE_UNROLL
  for (int block = 0; block < 2; ++block) {
    uint32_t own[kBlockPairs / 2 + 1];
    PAGEWISE_DEVICE_UNROLL
    for (int i = 0; i <= kBlockPairs / 2; ++i) own[i] = words[block * (kBlockPairs / 2) + i];
    const uint32_t scales = wanted ? permuteBytes(own[0], 0, block == 0 ? 0x1010 : 0x3232) : 0;
    PAGEWISE_DEVICE_UNROLL
    for (int eight = 0; eight < kQuantBlock / 8; ++eight) {
      FourWords halves;
      PAGEWISE_DEVICE_UNROLL
      for (int i = 0; i < 4; ++i) {
        // Through the bits of 1152 + code, since the conversion instruction is slow.
        const int pair = block + 1 + 4 * eight + i;
        const uint32_t biased =
            permuteBytes(own[pair / 2] ^ 0x80808080, 0x64, pair % 2 == 0 ? 0x4140 : 0x4342);
        halves.words[i] = subtractAndScaleHalves(biased, 0x64806480, scales);
      }
      store(block * kQuantBlock / 8 + eight, halves);
    }
  }
}

}  // namespace pagewise::cuda
