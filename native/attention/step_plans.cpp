#include "attention/step_plans.h"

#include <algorithm>
#include <tuple>

#include "attention/backend.h"
#include "error.h"

namespace pagewise {
namespace {

// Whether the two layers get the same plan for any runs.
bool planAlike(const Layer& a, const Layer& b) {
  const auto shapeOf = [](const Layer& layer) {
    return std::tuple(layer.queryHeads, layer.kv.kvHeads, layer.kv.keyDim, layer.kv.valueDim,
                      layer.kv.headBytes(), layer.window, layer.attentionChunk, layer.bidirectionalMedia,
                      layer.isSparse(), layer.kv.valueInKey, layer.backend);
  };
  return shapeOf(a) == shapeOf(b);
}

std::vector<Run> lastOf(std::span<const Run> all, const std::vector<int>& lastTokens) {
  if (lastTokens.size() != all.size())
    fail(ErrorCode::kRange, "lastTokens must have one count per row (", all.size(), "), got ",
         lastTokens.size());
  std::vector<Run> runs;
  for (size_t row = 0; row < all.size(); ++row) {
    const Run& run = all[row];
    const int count = lastTokens[row];
    if (count < 0 || count > run.count)
      fail(ErrorCode::kRange, "lastTokens[", row, "] must be from 0 to ", run.count, ", got ", count);
    if (count > 0) runs.push_back({run.pages, run.end() - count, count, run.media});
  }
  return runs;
}

}  // namespace

std::shared_ptr<const StepPlans::Entry> StepPlans::get(const Layer& layer, std::span<const Run> stepRuns,
                                                       const std::optional<std::vector<int>>& lastTokens,
                                                       int threads) {
  const auto found = std::ranges::find_if(entries_, [&](const std::shared_ptr<const Entry>& entry) {
    return entry->stepRuns == stepRuns.data() && planAlike(*entry->layer, layer);
  });
  if (found != entries_.end() && (*found)->lastTokens == lastTokens && (*found)->threads == threads)
    return *found;

  auto entry = std::make_shared<Entry>(Entry{&layer, stepRuns.data(), lastTokens, threads});
  if (lastTokens) entry->lastRuns = lastOf(stepRuns, *lastTokens);
  entry->runs = lastTokens ? std::span<const Run>(entry->lastRuns) : stepRuns;
  for (const Run& run : entry->runs) entry->tokens += run.count;
  if (entry->tokens > 0 && !layer.isSparse()) {
    entry->plan = layer.backend->plan(layer, entry->runs, true, threads);
    // The plan has only the tokens that attend, so it cannot tell which tiles read the step's other new keys.
    // All tiles must therefore wait for the write.
    if (lastTokens) entry->plan->earlyTiles = 0;
  }
  (found == entries_.end() ? entries_.emplace_back() : *found) = entry;
  return entry;
}

}  // namespace pagewise
