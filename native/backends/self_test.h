#pragma once

#include "attention/backend.h"

namespace pagewise {

// Why the GPU's kernel for this layer cannot be trusted, or empty if it can. The first time that a kernel is
// asked about, it is compared with the CPU on a small problem. After one mismatch, every layer fails.
std::string selfTestFailure(const Backend& gpu, const LayerSpec& spec, const cpu::Isa& isa);

// Lets the tests of the self-test start afresh.
void forgetSelfTests();

}  // namespace pagewise
