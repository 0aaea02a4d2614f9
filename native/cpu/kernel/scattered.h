// Q·K and P·V straight on a sparse layer's rows, for so few query rows that gathering them into a panel would
// cost more than it saves.
#pragma once

#include "cpu/kernel/prefetcher.h"
#include "cpu/kernel/row_reader.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

template <int kRows>
constexpr int kSumsPerRow = kAccumulators >= 2 * kRows ? 2 : 1;

template <KvType kType>
constexpr size_t kBlockBytes = columnAt(kType, kQuantBlock) - columnAt(kType, 0);

// The columns lie across the lanes, so each score ends with a sum across them.
template <KvType kType, int kRows>
void scoreScattered(const Block& block, const std::byte* const* keys) {
  constexpr int kKeys = kSumsPerRow<kRows>;
  const int count = block.writtenKeys;
  const size_t stride = block.queryStride;
  Prefetcher prefetcher(block.ranges, count);
  for (int first = 0; first < count; first += kKeys) {
    prefetcher.advance(kKeys);
    Floats sums[kRows][kKeys];
    forEachVector(sums, [](Floats& sum, int, int) { sum = splat(0); });
    size_t at = columnAt(kType, 0);
    for (int start = 0; start < block.keyDim; start += kQuantBlock, at += kBlockBytes<kType>) {
      PAGEWISE_UNROLL_LINES
      for (int column = 0; column < kQuantBlock; column += kLanes) {
        Floats values[kKeys];
        PAGEWISE_UNROLL
        for (int i = 0; i < kKeys; ++i) {
          const std::byte* from = keys[lesser(first + i, count - 1)];
          values[i] = readColumns<kType>(from + at, column, readScales<kType>(from, at));
        }
        forEachVector(sums, [&](Floats& sum, int row, int lane) {
          sum = mulAdd(loadFloats(block.queries + row * stride + start + column), values[lane / kLanes], sum);
        });
      }
    }
    PAGEWISE_UNROLL
    for (int row = 0; row < kRows; row += 4) {
      PAGEWISE_UNROLL
      for (int i = 0; i < kKeys; ++i) {
        const Floats four[] = {sums[row][i], sums[row + 1][i], sums[row + 2][i], sums[row + 3][i]};
        float totals[kLanes];
        store(totals, mul(reduceFour<add>(four), splat(block.scale)));
        PAGEWISE_UNROLL
        for (int j = 0; j < 4; ++j) block.scores[(row + j) * kBlockKeys + first + i] = totals[j];
      }
    }
  }
}

template <KvType kType, int kRows>
void accumulateScattered(const Block& block, const std::byte* const* values) {
  constexpr int kVectors = kSumsPerRow<kRows>;
  const int count = block.writtenKeys;
  const size_t stride = block.outputStride;
  Prefetcher prefetcher(block.ranges, block.valueDim / kLanes);
  BlockScales scales[kBlockKeys];
  for (int first = 0; first < block.valueDim; first += kVectors * kLanes) {
    prefetcher.advance(kVectors);
    float* outputs = block.outputs + first;
    Floats sums[kRows][kVectors];
    forEachVector(sums, [&](Floats& sum, int row, int column) {
      sum = mul(loadFloats(outputs + row * stride + column), splat(block.rescales[row]));
    });
    const size_t at = columnAt(kType, 0) + first / kQuantBlock * kBlockBytes<kType>;
    if (hasBlocks(kType) ? first % kQuantBlock == 0 : hasRowScale(kType) && first == 0) {
      for (int key = 0; key < count; ++key) scales[key] = readScales<kType>(values[key], at);
    }
    for (int key = 0; key < count; ++key) {
      multiplyStep<FloatDot>(sums, block.scores + key, kBlockKeys, [&](int vector) {
        return readColumns<kType>(values[key] + at, first % kQuantBlock + vector * kLanes, scales[key]);
      });
    }
    forEachVector(sums,
                  [&](Floats sum, int row, int column) { store(outputs + row * stride + column, sum); });
  }
}

template <KvType kType>
constexpr ScatteredKernel kScattered{
    [](const Block& block, const std::byte* const* keys) {
      block.rows == kScatteredRows ? scoreScattered<kType, kScatteredRows>(block, keys)
                                   : scoreScattered<kType, kScatteredRows / 2>(block, keys);
    },
    [](const Block& block, const std::byte* const* values) {
      block.rows == kScatteredRows ? accumulateScattered<kType, kScatteredRows>(block, values)
                                   : accumulateScattered<kType, kScatteredRows / 2>(block, values);
    },
};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
