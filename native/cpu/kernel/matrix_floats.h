// Products with weights in f32, f16 and bf16. Each slice is summed from zero, and then added to its row.
#pragma once

#include "cpu/kernel/matrix_bands.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

struct F32Weights : StripBlock {
  static constexpr WeightFormat kFormat{.type = 0, .blockColumns = 32, .blockBytes = 128};
  PAGEWISE_INLINE Floats operand(int i) const { return asFloats(word(i)); }
};

struct F16Weights : StripBlock {
  static constexpr WeightFormat kFormat{.type = 1, .blockColumns = 32, .blockBytes = 64, .fields = 32};
  PAGEWISE_INLINE Floats operand(int i) const { return half(i); }
};

struct Bf16Weights : StripBlock {
  static constexpr WeightFormat kFormat{.type = 30, .blockColumns = 32, .blockBytes = 64};
  PAGEWISE_INLINE Floats operand(int i) const {
    return asFloats(i % 2 == 0 ? shiftLeft(word(i / 2), 16) : bitAnd(word(i / 2), splatWord(0xffff0000)));
  }
};

template <class Dot>
void packInputs(const float* values, int slices, std::byte* to, size_t stride) {
  for (int i = 0; i < slices; ++i)
    Dot::pack(values + i * kSliceColumns, kSliceColumns, reinterpret_cast<float*>(to + i * stride));
}

template <class Type, class Dot>
void addFloatBlock(Floats* sums, const std::byte* block, const std::byte* inputs, int tokens, bool streams) {
  constexpr int kSteps = kSliceColumns / Dot::kDepth;
  constexpr int kStepsAtOnce = 4;
  overTokens<kTileTokens>(tokens, [&](auto count, int first) __attribute__((always_inline)) {
    const float* words = reinterpret_cast<const float*>(inputs) + first * kSteps;
    for (int strip = 0; strip < stripsBound(); strip += kTileStrips) {
      Floats tile[decltype(count)::value][kTileStrips] = {};
#pragma GCC unroll 1
      for (int step = 0; step < kSteps; step += kStepsAtOnce) {
        prefetchPart<Type, kBandStrips / kTileStrips * kSteps / kStepsAtOnce>(
            block, (strip / kTileStrips * kSteps + step) / kStepsAtOnce, streams);
        PAGEWISE_UNROLL
        for (int i = step; i < step + kStepsAtOnce; ++i) {
          multiplyStep<Dot>(tile, words + i, kSteps,
                            [&](int which) { return stripOf<Type>(block, strip + which).operand(i); });
        }
      }
      forEachVector(tile, [&](Floats slice, int token, int row) {
        Floats& sum = sums[(first + token) * kBandStrips + strip + row / kLanes];
        sum = add(sum, slice);
      });
    }
  });
}

template <class Type, class Dot>
constexpr size_t kFloatInputBytes = kSliceColumns / Dot::kDepth * sizeof(float);

template <class Type, class Dot = FloatDot>
constexpr void addFloatWeights(Target& target) {
  target.weights[Type::kFormat.type] = {
      Type::kFormat, kFloatInputBytes<Type, Dot>, packInputs<Dot>, [](const MatrixTile& tile) {
        multiplyBands(tile, Type::kFormat, kFloatInputBytes<Type, Dot>, addFloatBlock<Type, Dot>);
      }};
}

constexpr void addFloatWeights(Target& target) {
  addFloatWeights<F32Weights>(target);
  addFloatWeights<F16Weights>(target);
  addFloatWeights<Bf16Weights>(target);
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
