#include "attention/call.h"

#include <algorithm>
#include <numbers>
#include <optional>

#include "attention/backend.h"
#include "error.h"

namespace pagewise {
namespace {

bool hasNoTokens(std::span<const Run> runs) {
  return std::ranges::all_of(runs, [](const Run& run) { return run.count == 0; });
}

}  // namespace

void writeKv(const WriteCall& call, const Workers& workers) {
  if (!hasNoTokens(call.runs)) call.layer->backend->write(call, workers);
}

void attend(AttendCall call, const Workers& workers) {
  if (hasNoTokens(call.runs)) return;
  const Layer& layer = *call.layer;
  call.q = call.q.shaped(layer.queryHeads, layer.kv.keyDim);
  call.out = call.out.shaped(layer.queryHeads, layer.kv.valueDim);
  std::optional<Plan> plan;
  if (call.plan == nullptr && !layer.isSparse())
    call.plan = &plan.emplace(layer.backend->plan(layer, call.runs, call.causal, workers.threads));
  layer.backend->attend(call, workers);
}

float toBase2(double logit) {
  const double limit = -cpu::kNoMaximum;
  return static_cast<float>(std::clamp(logit * std::numbers::log2e, -limit, limit));
}

// A cap of 1e-30 already gives all keys the same weight, and the reciprocal of a smaller one would overflow.
float softcapInBase2(const Layer& layer) {
  return layer.softcap == 0 ? 0 : toBase2(std::max(layer.softcap, 1e-30));
}

void failOverflow(int token, int head) {
  fail(ErrorCode::kRange, "q, k and v must be small enough for f32, but the result for token ", token,
       ", head ", head, " overflows");
}

void checkCancelled(const std::atomic<bool>* cancelled) {
  if (cancelled != nullptr && cancelled->load(std::memory_order_relaxed))
    fail(ErrorCode::kAborted, "the step was aborted");
}

}  // namespace pagewise
