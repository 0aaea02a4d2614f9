// Every kernel but those for values of ggml's types, for an instruction set that is not an extension of
// another.
#pragma once

#include "cpu/kernel/encode.h"
#include "cpu/kernel/gather.h"
#include "cpu/kernel/probes.h"
#include "cpu/kernel/quant_keys.h"
#include "cpu/kernel/rotate.h"
#include "cpu/kernel/scaled_target.h"
#include "cpu/kernel/scattered.h"
#include "cpu/kernel/softmax.h"
#include "cpu/kernel/values_in_keys.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

template <int kIndex = 0>
constexpr void addTypes(Target& target) {
  constexpr auto kType = static_cast<KvType>(kIndex);
  static_assert(hasKernels(kType), "no kernel takes this KV type's element with its scaling");
  if constexpr (!isQuantised(kType)) {
    target.keys[kIndex] = floatKeyKernel<FloatPanel<kType>>();
    target.values[kIndex] = {instructionOf<FloatDot>(), softmaxBlock, accumulateValues<FloatPanel<kType>>};
    target.valuesInKeys[kIndex] = {instructionOf<FloatDot>(), softmaxBlock, accumulateValuesInKeys<kType>};
  }
  target.encoders[kIndex] = encode<kType>;
  if constexpr (kType == KvType::kF16 || kType == KvType::kBf16) target.wideners[kIndex] = widen<kType>;
  target.sparse.gather[kIndex] = gatherRows<kType>;
  target.sparse.scattered[kIndex] = kScattered<kType>;
  if constexpr (kIndex + 1 < kKvTypeCount) addTypes<kIndex + 1>(target);
}

constexpr Target baseTarget() {
  Target target = quantKeyTarget<PairDot>();
  addTypes(target);
  addScaledTypes<PairDot, Element::kInt16>(target);
  addScaledTypes<PairDot, Element::kInt8>(target);
  target.softmax = {total, merge, finish};
  target.sparse.transpose = transposeStrips;
  target.sparse.sumHeads = sumHeads;
  target.rotate = rotate;
  target.allWithin = allWithin;
  target.readBytes = readBytes;
  return target;
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
