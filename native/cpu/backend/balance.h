// Fits a plan to the CPU's threads. Tiles are only reordered, and cut between heads or rows, which changes no
// sum.
#pragma once

#include "attention/plan.h"

namespace pagewise {

Plan planForCpu(const Layer& layer, std::span<const Run> runs, bool causal, int threads);

}  // namespace pagewise
