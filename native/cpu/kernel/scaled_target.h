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
  target.values[kIndex] = {instructionOf<Dot>(), softmaxScaled<Dot, kType, false>,
                           accumulateScaled<Dot, kType>, kReadsInPlace<Dot, kType>};
  target.valuesInKeys[kIndex] = {instructionOf<Dot>(), softmaxScaled<Dot, kType, true>,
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

// Adds the kernels of every type that has this element.
template <class Dot, Element kElement, int kIndex = 0>
constexpr void addScaledTypes(Target& target) {
  constexpr auto kType = static_cast<KvType>(kIndex);
  if constexpr (elementOf(kType) == kElement) addScaledType<Dot, kType>(target);
  if constexpr (kIndex + 1 < kKvTypeCount) addScaledTypes<Dot, kElement, kIndex + 1>(target);
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
