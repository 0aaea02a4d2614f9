// Puts together the kernels of i16 or i8 on one instruction.
#pragma once

#include "cpu/kernel/scaled_keys.h"
#include "cpu/kernel/scaled_values.h"
#include "cpu/kernel/scaled_weights.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

template <class Dot, KvType kType>
constexpr bool kReadsInPlace = !kWidensBytes<Dot, kType> && !Dot::kSignedCodes;

template <class Dot, KvType kType>
constexpr void addScaledValues(Target& target) {
  constexpr int kIndex = static_cast<int>(kType);
  target.values[kIndex] = {instructionOf<Dot>(), weighScaled<Dot, kType, false>, accumulateScaled<Dot, kType>,
                           kReadsInPlace<Dot, kType>};
  target.valuesInKeys[kIndex] = {instructionOf<Dot>(), weighScaled<Dot, kType, true>,
                                 accumulateScaledInKeys<Dot, kType>};
}

template <class Dot, KvType kType>
constexpr void addScaledType(Target& target) {
  target.keys[static_cast<int>(kType)] = {instructionOf<Dot>(), packScaledQuery<Dot, kType>,
                                          scoreScaledKeys<Dot, kType>, kReadsInPlace<Dot, kType>};
  if constexpr (Dot::kDepth == 4) {
    addScaledValues<WeightDot<Dot>, kType>(target);
  } else {
    addScaledValues<Dot, kType>(target);
  }
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
