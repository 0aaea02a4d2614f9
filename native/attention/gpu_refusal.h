#pragma once

#include "attention/layer.h"

namespace pagewise {

// Why the GPU cannot run this layer, or empty if it can. The first time that a kernel is asked about, it is
// compared with the CPU on a small problem. After one mismatch, every layer is refused.
std::string gpuRefusal(const LayerSpec& spec, const cpu::Isa& isa);

// Lets the tests of the self-test start afresh.
void forgetSelfTests();

}  // namespace pagewise
