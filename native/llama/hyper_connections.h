// Qwen4-exp's hyper-connections, which mix several residual streams. ggml computes them one value at a time.
#pragma once

#include "cpu/kernels.h"
#include "llama/nodes.h"

namespace pagewise::llama {

// Call this with each node that computes.
void replaceHyperConnection(Node& node, const cpu::Target& target);

}  // namespace pagewise::llama
