// Quicker versions of ggml's gated delta rule and short convolution.
#pragma once

#include <span>

#include "cpu/kernels.h"
#include "llama/nodes.h"

namespace pagewise::llama {

// Replaces a node that computes, if it is one of those, in a form that they take.
void replaceRecurrent(Node& node, const cpu::Target& target);

// Where the states of a replaced delta rule are, by sequence.
struct DeltaStates {
  std::span<const std::byte* const> previous;
  std::span<std::byte* const> next;
};

// The target that a node was given as a delta rule, or null if it is none.
const cpu::Target* deltaRuleTarget(const Node& node);
// The old states that such a node reads, and the offset of the new ones in its result.
const Node& oldStatesOf(const Node& rule);
size_t newStatesOffset(const Node& rule);

// One thread's share. Without `states`, they are in the graph's tensors.
void runDeltaRule(const Node& node, const cpu::Target& target, const DeltaStates* states, int thread,
                  int threads);

}  // namespace pagewise::llama
