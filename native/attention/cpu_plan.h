// Fits a plan to the CPU's threads. Tiles are only reordered, and cut between heads or rows, which changes no
// sum.
#pragma once

#include "attention/plan.h"

namespace pagewise {

struct CpuPlan : Plan {
  // The leading tiles that neither read the runs' own keys nor write output, and so need not wait for the KV
  // write.
  size_t earlyTiles = 0;
  // Otherwise the later tiles are so little work that the caller runs them, once its helpers have left.
  bool sharesLaterTiles = false;
};

CpuPlan planForCpu(const Layer& layer, std::span<const Run> runs, bool causal, int threads);

// Whether the two layers get the same plan for any runs.
bool planAlike(const Layer& a, const Layer& b);

}  // namespace pagewise
