// Assertions that several test files make.
#pragma once

#include <doctest/doctest.h>

#include <functional>

#include "error.h"
#include "test/support/options.h"
#include "test/support/reference.h"
#include "test/support/rig.h"

namespace pagewise::test {

// Runs `check` on each instruction set under test, and names the set if it fails.
void forEachIsa(const std::function<void(const cpu::Isa&)>& check);

// The same, but skips an extension that leaves the layer's kernels as they are in a set that was just
// checked.
void forEachKernel(const LayerSpec& spec, const std::function<void(const cpu::Isa&, const Layer&)>& check);

// On every set, the first feeding matches float64 on the stored values, and the others give the same bits.
void checkAttention(const LayerSpec& spec, const Tensors& tensors, const std::vector<Feeding>& feedings);

// `action` throws an Error with this code, whose message contains `text`.
void checkFails(ErrorCode code, const std::string& text, const std::function<void()>& action);

}  // namespace pagewise::test
