// Every kernel but those for quantised values, for an instruction set that is not an extension of another.
#pragma once

#include "cpu/kernel/encode.h"
#include "cpu/kernel/gather.h"
#include "cpu/kernel/probes.h"
#include "cpu/kernel/quant_keys.h"
#include "cpu/kernel/scattered.h"
#include "cpu/kernel/softmax.h"
#include "cpu/kernel/values_in_keys.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

template <int kIndex = 0>
constexpr void addTypes(Target& target) {
  constexpr auto kType = static_cast<KvType>(kIndex);
  if constexpr (!infoOf(kType).quantised) {
    target.keys[kIndex] = floatKeyKernel<FloatPanel<kType>>();
    target.values[kIndex] = {kFloatInstruction, weigh, accumulateValues<FloatPanel<kType>>};
    target.valuesInKeys[kIndex] = {kFloatInstruction, weigh, accumulateValuesInKeys<kType>};
  }
  target.encoders[kIndex] = encode<kType>;
  if constexpr (infoOf(kType).bits == 16) target.wideners[kIndex] = widen<kType>;
  target.sparse.gather[kIndex] = gatherRows<kType>;
  target.sparse.scattered[kIndex] = kScattered<kType>;
  if constexpr (kIndex + 1 < kKvTypeCount) addTypes<kIndex + 1>(target);
}

constexpr Target baseTarget() {
  Target target = quantKeyTarget<PairDot>();
  addTypes(target);
  target.softmax = {total, merge, finish};
  target.sparse.turn = turnStrips;
  target.sparse.sumHeads = sumHeads;
  target.allWithin = allWithin;
  target.probes = kProbes;
  return target;
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
