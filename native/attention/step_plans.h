#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "attention/plan.h"

namespace pagewise {

// The plans of one step, so that layers of one shape share theirs.
class StepPlans {
 public:
  struct Entry {
    const Layer* layer;
    const Run* stepRuns;
    std::optional<std::vector<int>> lastTokens;
    int threads;

    std::vector<Run> lastRuns = {};
    std::span<const Run> runs = {};  // the tokens that attend
    size_t tokens = 0;
    std::optional<Plan> plan = {};  // none for a sparse layer
  };

  // `stepRuns` has a run for each row, and stays where it is, like the layer. Throws unless `lastTokens` is
  // absent or has a count within each run.
  std::shared_ptr<const Entry> get(const Layer& layer, std::span<const Run> stepRuns,
                                   const std::optional<std::vector<int>>& lastTokens, int threads);

 private:
  // The latest for each shape and set of runs.
  std::vector<std::shared_ptr<const Entry>> entries_;
};

}  // namespace pagewise
