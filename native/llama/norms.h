// A quicker version of ggml's RMS norm, which adds a row's squares one at a time.
#pragma once

#include "cpu/kernels.h"
#include "llama/nodes.h"

namespace pagewise::llama {

// Replaces the node if it is such a norm. If it is the product of `before`, the node that computed last, with
// weights, that norm may take it over. Either way gives the same bits.
void replaceNorm(Node& node, Node* before, const cpu::Target& target);

}  // namespace pagewise::llama
